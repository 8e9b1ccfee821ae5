"""Opens what each release wrote, in each of the five stored formats."""

import json
import pickle
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import embank
import embank.keras
import embank.torch
from embank._command import BINARY

from .samples import tables, torch_job
from .samples.writer import CHECKPOINT_EXTRA, KERAS_KERNEL
from .shard import Shard


@pytest.fixture
def samples(release):
    return release / "samples"


@pytest.fixture
def client():
    with embank.LocalCluster(3) as cluster, embank.connect(cluster.addresses) as connected:
        yield connected


@pytest.fixture
def shard(samples, tmp_path):
    """Has the tables that the pickles and the Keras files name."""
    copy = shutil.copytree(samples / "data-directory", tmp_path / "data")
    with Shard(BINARY, "--data-dir", copy) as started:
        yield started


@pytest.fixture
def pointed_at_shard(samples, shard):
    """Reads a sample, with the address of `shard` in place of the one that it was written with."""
    old, new = (samples / "address").read_bytes().strip(), shard.address.encode()
    assert len(old) == len(new), "a pickle holds the length of each string"

    def read(name):
        written = (samples / name).read_bytes()
        assert old in written
        return written.replace(old, new)

    return read


@pytest.fixture
def plain_rows(samples):
    """The rows of the table that the modules and the layers are over."""
    (spec,) = (
        one for one in tables.described(samples / "tables.jsonl") if one.name == tables.PLAIN
    )
    return tables.expected_rows(spec)


def test_a_checkpoint_restores_whole(samples, client):
    assert client.restore(samples / "checkpoint") == CHECKPOINT_EXTRA
    tables.check_whole(client, samples / "tables.jsonl")


def test_a_checkpoint_is_served(samples):
    cluster = embank.LocalCluster(2, checkpoint=samples / "checkpoint")
    with cluster, embank.connect(cluster.addresses) as client:
        for spec, bits in tables.described(samples / "tables.jsonl").items():
            tables.check_rows(client.table(spec.name), spec, bits)


def test_a_data_directory_loads_whole(samples, shard):
    with embank.connect(shard.address) as client:
        tables.check_whole(client, samples / "tables.jsonl")


def test_a_pickled_client_and_its_tables_connect(samples, shard, pointed_at_shard):
    client, handles = pickle.loads(pointed_at_shard("client.pickle"))
    described = tables.described(samples / "tables.jsonl")
    with client:
        assert {table.spec for table in handles} == set(described)
        for table in handles:
            assert table.client is client
            tables.check_rows(table, table.spec, described[table.spec])
        assert (client.addresses, client.transports) == ([shard.address], ["grpc"])


def test_a_pickled_client_keeps_its_wire_dtype(pointed_at_shard):
    with pickle.loads(pointed_at_shard("bfloat16-client.pickle")) as client:
        table = client.table(tables.PLAIN)
        table[0] = 1 + 2**-10
        assert table[0].tolist() == [1, 1, 1]
        assert client.transports == ["shm"]


def test_pickled_torch_modules_look_up_and_train(pointed_at_shard, plain_rows):
    model = pickle.loads(pointed_at_shard("modules.pickle"))
    with model["rows"].table.client:
        ids = torch.tensor([1, 5, 7])
        rows = model["rows"](ids)
        bags = model["bags"](ids, torch.tensor([0, 3]))
        features = model["features"]({"user.id": ids[None]})["user.id"]
        assert rows.tolist() == plain_rows[[1, 5, 7]].tolist()
        assert bags.tolist() == [plain_rows[[1, 5, 7]].max(0).tolist()]
        assert features.tolist() == [plain_rows[[1, 5, 7]].sum(0).tolist()]

        (rows.sum() + bags.sum() + features.sum()).backward()
        embank.torch.Optimizer(model).step()
        # The rate is 0.25. "bags" is frozen, and row 5 is the padding of "rows".
        plain_rows[[1, 5, 7]] -= [[0.5], [0.25], [0.5]]
        assert model["rows"].table[:].tolist() == plain_rows.tolist()


def test_a_keras_config_gives_the_layer_back(pointed_at_shard, plain_rows):
    layer = keras.saving.deserialize_keras_object(json.loads(pointed_at_shard("keras-layer.json")))
    with layer.table.client:
        assert isinstance(layer, embank.keras.Embedding)
        assert (layer.name, layer.learning_rate) == ("frozen", 0.125)
        assert layer.mask_zero and not layer.trainable
        assert layer(np.array([1, 5])).numpy().tolist() == plain_rows[[1, 5]].tolist()


def test_a_saved_keras_model_predicts_and_trains(samples, shard, plain_rows, monkeypatch):
    monkeypatch.setenv("EMBANK_CLUSTER", shard.address)
    model = keras.saving.load_model(samples / "model.keras")
    table = model.layers[0].table
    with table.client:
        with tf.GradientTape() as tape:
            output = model(np.array([[1, 5]]))
        assert output.numpy().tolist() == [(plain_rows[[1, 5]] @ KERAS_KERNEL).tolist()]

        variables = model.trainable_variables
        keras.optimizers.SGD().apply(tape.gradient(output, variables), variables)
        # The schedule starts at 2 and halves with each of the table's two steps.
        plain_rows[[1, 5]] -= 0.5 * np.transpose(KERAS_KERNEL)
        assert table[:].tolist() == plain_rows.tolist()


def test_a_torch_job_resumes_as_pytorch_goes_on(samples, client):
    job = torch_job.on_embank(client, torch.zeros(6, 2))
    extra = embank.torch.restore(samples / "torch-checkpoint", *job.parts)
    torch.testing.assert_close(extra, torch_job.EXTRA)
    job.train(torch_job.BATCHES[2:])

    twin = torch_job.on_pytorch()
    twin.train(torch_job.BATCHES)
    for name in ("words", "tags"):
        rows = torch.from_numpy(job.model[name].table[:])
        torch.testing.assert_close(rows, twin.model[name].weight.detach())
    torch.testing.assert_close(job.model["head"].state_dict(), twin.model["head"].state_dict())

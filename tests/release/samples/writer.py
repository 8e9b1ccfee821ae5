"""Writes the samples, with whichever embank is imported."""

import json
import pickle

import keras
import torch

import embank
import embank.keras
import embank.torch
from embank._command import BINARY

from ..shard import Shard
from . import tables, torch_job

CHECKPOINT_EXTRA = bytes(range(256))
KERAS_KERNEL = [[1.0], [-2.0], [0.5]]


def write_all(folder):
    specs = tables.specs()
    with Shard(BINARY, "--partitions", "2", "--data-dir", folder / "data-directory") as shard:
        options = {"timeout": 45, "transport": "grpc", "pool_on_shards": False}
        with embank.connect(shard.address, **options) as client:
            tables.create(client, specs)
            client.save(folder / "checkpoint", CHECKPOINT_EXTRA)
            _write_pickles(client, folder)
            _write_keras(client.table(tables.PLAIN), folder)
        shard.stop()
    # The pickles and the Keras files name this address, which a test replaces with its shard's.
    (folder / "address").write_text(f"{shard.address}\n")

    with embank.LocalCluster(2) as cluster, embank.connect(cluster.addresses) as client:
        tables.create(client, specs)
        tables.describe(client, specs, folder / "tables.jsonl")

    with embank.LocalCluster(2) as cluster, embank.connect(cluster.addresses) as client:
        job = torch_job.on_embank(client, torch_job.first_weights())
        job.train(torch_job.BATCHES[:2])
        embank.torch.save(folder / "torch-checkpoint", *job.parts, extra=torch_job.EXTRA)


def _write_pickles(client, folder):
    (folder / "client.pickle").write_bytes(pickle.dumps((client, client.tables())))
    with embank.connect(client.addresses, wire_dtype="bfloat16") as rounding:
        (folder / "bfloat16-client.pickle").write_bytes(pickle.dumps(rounding))
    table = client.table(tables.PLAIN)
    modules = {
        "rows": embank.torch.Embedding(table, padding_idx=5),
        "bags": embank.torch.EmbeddingBag(table, "max", include_last_offset=True, freeze=True),
        "features": embank.torch.EmbeddingBagCollection({"user.id": table}, "sum"),
    }
    (folder / "modules.pickle").write_bytes(pickle.dumps(torch.nn.ModuleDict(modules)))


def _write_keras(table, folder):
    frozen = embank.keras.Embedding(table, True, False, learning_rate=0.125, name="frozen")
    config = keras.saving.serialize_keras_object(frozen)
    (folder / "keras-layer.json").write_text(json.dumps(config, indent=2) + "\n")

    halving = keras.optimizers.schedules.ExponentialDecay(2.0, decay_steps=1, decay_rate=0.5)
    layers = [
        keras.Input((2,), dtype="int64"),
        embank.keras.Embedding(table, learning_rate=halving),
        keras.layers.Dense(1, use_bias=False),
    ]
    model = keras.Sequential(layers)
    model.layers[-1].kernel.assign(KERAS_KERNEL)
    model.save(folder / "model.keras")

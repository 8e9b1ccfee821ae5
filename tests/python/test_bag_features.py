"""`BagFeatures`, and the short way that small lookups of frozen tables take."""

import pickle

import numpy as np
import pytest
import torch

import embank
from quantized import DTYPES


def expected(tables, modes, ids, lengths, weights):
    columns, ends = [], lengths.sum(axis=1).cumsum()
    for table, mode, own, end in zip(tables, modes, lengths, ends, strict=True):
        part = slice(end - own.sum(), end)
        arrays = map(torch.from_numpy, [ids[part], table[range(2000)], own.cumsum() - own])
        factors = None if weights is None else torch.from_numpy(weights[part])
        bag = torch.nn.functional.embedding_bag(*arrays, mode=mode, per_sample_weights=factors)
        columns.append(bag)
    return torch.cat(columns, dim=1)


@pytest.mark.parametrize("transport", ["auto", "tcp", "grpc"])
@pytest.mark.parametrize("seed", range(6))
def test_features_pool_as_pytorch_does(cluster, client, transport, seed):
    client = embank.connect(cluster.addresses, transport=transport, pool_on_shards=seed != 4)
    random = np.random.default_rng(seed)
    settings = {"optimizer": embank.Frozen(), "init": embank.Normal(1)}
    tables = [
        client.create_table(dtype, 2000, 3 + 7 * i, dtype=dtype, grow=i == 3, **settings)
        for i, dtype in enumerate(DTYPES)
    ]
    tables += [tables[2], *[client.create_table("trained", 2000, 2)] * (seed == 5)]
    modes = random.choice(["sum", "mean"] if seed % 2 else ["sum"], len(tables)).tolist()
    features = pickle.loads(pickle.dumps(embank.BagFeatures(tables, modes)))
    for samples in [1, 2, 9, 300]:
        lengths = random.integers(6, size=(len(tables), samples))
        lengths[3] = 1
        ids = random.integers(random.choice([3, 2000]), size=lengths.sum())
        weights = random.random(len(ids), np.float32) if seed in (0, 4) else None
        rows = features.lookup(ids, lengths.ravel() if samples == 2 else lengths, weights)
        np.testing.assert_allclose(rows, expected(tables, modes, ids, lengths, weights), atol=1e-5)
    assert features.lookup([], []).shape == (0, features.width)
    assert not features.lookup([], [0] * len(tables)).any()


@pytest.mark.parametrize(
    ("ids", "lengths", "problem"),
    [
        ([1, 2], [1, 2], "more than the 2 IDs"),
        ([1, 2], [2**63 - 1, 2**63 - 1], "more than the 2 IDs"),
        ([1, 2], [1, 0], "add up to 1, but there are 2"),
        ([1, 2], [-1, 3], "length -1"),
        ([1, 2], [1, 1, 0], "2 features"),
        ([1, 2], [[1, 1]], "2 features"),
        ([[1, 2]], [1, 1], "1-D"),
        ([1, 100], [1, 1], "ID 100"),
        ([1, 2], [1.0, 1.0], "integers"),
    ],
)
def test_bad_batches_are_refused(table, ids, lengths, problem):
    with pytest.raises(embank.Error, match=problem):
        embank.BagFeatures([table, table]).lookup(ids, lengths)


def test_a_small_lookup_finds_rows_that_have_moved(shards):
    addresses = [shards.start()]
    table = embank.connect(addresses).create_table("t", 100, 1, optimizer=embank.Frozen())
    table[:] = np.arange(100)[:, None]
    embank.connect(addresses).add_shards([shards.start()])
    assert embank.BagFeatures([table], "mean").lookup(range(100), [100]).tolist() == [[49.5]]

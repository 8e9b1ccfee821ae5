"""Tables that grow, in NumPy and in the frameworks."""

import pickle

import numpy as np
import pytest
import torch

import embank
import embank.torch

EDGES = [0, -1, -(2**63), 2**63 - 1, 1, 2**32, 2**62]


@pytest.fixture
def counter(client):
    return client.create_table("c", None, 2, init=embank.Constant(0), optimizer=embank.SGD(lr=1))


def test_every_64_bit_value_has_a_row_of_its_own(counter):
    counter.assign(EDGES, [[i + 1] * 2 for i in range(len(EDGES))])
    assert counter[EDGES][:, 0].tolist() == [1, 2, 3, 4, 5, 6, 7]
    assert counter[-1].tolist() == [2, 2]
    assert counter.keys().tolist() == sorted(EDGES)
    assert (counter.rows, counter.shape, counter.stored_rows) == (None, (None, 2), len(EDGES))
    assert pickle.loads(pickle.dumps(counter)).spec == counter.client.table("c").spec


@pytest.mark.parametrize(
    "keys",
    [
        np.array([2**64 - 1, 2**63], np.uint64),
        np.array([2**64 - 1, 0, 2**63], ">u8")[::2],
        [2**64 - 1, -(2**63)],
        [np.uint64(2**64 - 1), np.int64(-(2**63))],
        torch.tensor([2**64 - 1, 2**63], dtype=torch.uint64),
    ],
)
def test_unsigned_and_signed_keys_with_equal_bits_are_one(counter, keys):
    counter.update(keys, [[-1, -1], [-2, -2]])
    assert counter[[-1, -(2**63)]][:, 0].tolist() == [1, 2]
    assert counter.delete(keys) == 2


def test_what_cannot_be_a_key_is_refused(counter):
    with pytest.raises(IndexError, match="position 1 does not fit in 64 bits"):
        counter[[0, 2**64]]
    for wrong in (lambda: counter[:5], lambda: len(counter), lambda: counter.evict(1.5)):
        with pytest.raises(TypeError):
            wrong()
    assert counter


def test_lookups_store_nothing_and_removed_rows_start_again(client):
    table = client.create_table("big", 10**9, 20, grow=True, seed=3)
    first = client.create_table("dense", 100, 20, seed=3)[:]
    assert np.array_equal(table[:100], first) and table.stored_rows == 0
    for row in range(100):
        table.update([row], np.ones((1, 20)))
    assert table.evict(idle_steps=30) == 70
    assert table.delete([70, 70, 71, 5]) == 2
    batches = list(table.items(batch_size=5))
    assert max(len(ids) for ids, _ in batches) == 5
    ids, rows = (np.concatenate(arrays) for arrays in zip(*batches, strict=True))
    assert sorted(ids) == list(range(72, 100))
    np.testing.assert_allclose(rows, first[ids] - 0.01, atol=1e-7)
    assert np.array_equal(table[:72], first[:72])


def test_admission_and_a_full_shard():
    with embank.LocalCluster(1, memory_limit="2MiB") as cluster:
        table = embank.connect(cluster.addresses).create_table("t", None, 8, admit_probability=0.25)
        table.update(np.arange(10_000), np.ones((10_000, 8)))
        stored = table.stored_rows
        assert 2300 < stored < 2700
        with pytest.raises(MemoryError, match="evict or delete") as raised:
            table.update(np.arange(200_000), np.ones((200_000, 8)))
        assert not raised.value.maybe_applied and (table.stored_rows, table.step) == (stored, 1)


def test_hash_keys_is_xxh64_in_any_shape():
    empty, abc = 0xEF46DB3751D8E999 - 2**64, 0x44BC2CF5AD770999
    assert embank.hash_keys("abc").tolist() == abc
    for texts in (
        [["", "abc"]],
        [[b"", b"abc"]],
        np.array([["", "abc"]]),
        np.array([[b"", b"abc"]]),
    ):
        assert embank.hash_keys(texts).tolist() == [[empty, abc]]
    as_text, as_bytes = ["é", "\udcff", "a\0"], ["é".encode(), b"\xff", b"a\0"]
    assert embank.hash_keys(as_text).tolist() == embank.hash_keys(as_bytes).tolist()
    assert embank.hash_keys("a\0") != embank.hash_keys("a")
    assert embank.hash_keys([]).dtype == np.int64
    with pytest.raises(TypeError, match="item 1 is None"):
        embank.hash_keys(["a", None])


@pytest.mark.parametrize("mode", [None, "sum", "mean", "max"])
@pytest.mark.parametrize("padding", [None, 1])
def test_a_pytorch_module_on_keys_trains_like_one_on_row_numbers(client, mode, padding):
    torch.manual_seed(0)
    table = client.create_table("t", None, 4, init=embank.Normal(1), optimizer=embank.SGD(lr=0.1))
    keys, first = torch.tensor(EDGES), torch.from_numpy(table[EDGES])
    kind, options = ("EmbeddingBag", {"mode": mode}) if mode else ("Embedding", {})
    key = None if padding is None else EDGES[padding]
    ours = getattr(embank.torch, kind)(table, padding_idx=key, **options)
    theirs = getattr(torch.nn, kind).from_pretrained(first, False, padding_idx=padding, **options)
    optimizers = embank.torch.Optimizer(ours), torch.optim.SGD(theirs.parameters(), lr=0.1)
    for _ in range(10):
        numbers = torch.randint(len(EDGES), (5, 3))
        for rows, optimizer in zip((ours(keys[numbers]), theirs(numbers)), optimizers, strict=True):
            rows.sin().sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    np.testing.assert_allclose(table[EDGES], theirs.weight.detach(), atol=1e-5)
    assert table.stored_rows == len(EDGES) - (padding is not None)


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_a_keras_layer_trains_on_keys(counter, dtype):
    import keras

    layer = embank.keras.Embedding(counter)
    model = keras.Sequential([keras.Input((), dtype=dtype), layer])
    model.compile("sgd", lambda _, rows: -keras.ops.sum(rows))
    model.fit(np.array(EDGES).view(dtype), np.zeros((len(EDGES), 2)), verbose=0)
    assert counter.keys().tolist() == sorted(EDGES)
    assert counter[EDGES].tolist() == [[1, 1]] * len(EDGES)

"""`Table.copy`."""

import threading

import numpy as np
import pytest

import embank
from quantized import DTYPES, assert_same_bits, assert_same_rows, rounded, varied

OPTIMIZERS = [embank.SGD(), embank.Adagrad(), embank.RowWiseAdagrad(), embank.SparseAdam()]


def train(table, seed):
    random = np.random.default_rng(seed)
    for _ in range(3):
        table.update(random.integers(50, size=30), random.normal(size=(30, table.dim)))


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize(("before", "after"), [(50, 50), (50, 80), (50, None), (None, None)])
def test_a_copy_trains_on_as_the_table_does(client, shards, optimizer, before, after):
    table = client.create_table("t", before, 3, optimizer=optimizer)
    train(table, 0)
    copy = table.copy("copy", to=embank.connect([shards.start()]), rows=after)
    assert (copy.step, copy.rows) == (3, after)
    train(table, 1)
    train(copy, 1)
    assert_same_bits(copy[range(50)], table[range(50)])
    if after != 50:
        untouched = client.create_table("untouched", None, 3, seed=table.spec.seed)
        assert_same_bits(copy[range(50, 80)], untouched[range(50, 80)])


def test_new_settings_keep_the_state_and_another_kind_starts_afresh(client):
    table = client.create_table("t", 1, 1, optimizer=embank.Adagrad(1), init=embank.Constant(0))
    table.update([0], [[3]])
    faster = table.copy("faster", optimizer=embank.Adagrad(10))
    other = table.copy("other", optimizer=embank.RowWiseAdagrad(10))
    assert (faster.step, other.step) == (1, 0)
    faster.update([0], [[4]])
    other.update([0], [[4]])
    assert [faster[[0]].item(), other[[0]].item()] == pytest.approx([-1 - 10 * 4 / 5, -1 - 10])


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_growing_table_keeps_its_keys_and_first_values(client, dtype):
    table = client.create_table("t", None, 6)
    table[range(-20, 20)] = varied(40, 6)
    copy = table.copy("copy", dtype=dtype, optimizer=embank.Frozen())
    assert copy.keys().tolist() == list(range(-20, 20))
    assert_same_bits(copy[range(-30, 30)], rounded(table[range(-30, 30)], dtype))


def test_a_copy_keeps_the_rows_ages(client):
    table = client.create_table("t", None, 1)
    for key in range(10):
        table.update([key], [[1]])
    copy = table.copy("copy")
    assert copy.evict(4) == table.evict(4) > 0
    assert_same_rows(copy, table)


def test_a_table_replaces_itself_only_when_told_to(client, table):
    with pytest.raises(embank.AlreadyExistsError):
        table.copy("t", rows=200)
    with pytest.raises(ValueError, match="cannot have rows=99"):
        table.copy("t", rows=99, replace=True)
    larger = table.copy("t", rows=200, replace=True)
    assert larger[[99]].tolist() == [[99] * 4]
    assert [(one.name, one.rows) for one in client.tables()] == [("t", 200)]


def test_a_copy_beside_a_trainer_is_a_snapshot(shards):
    addresses = [shards.start()]
    table = embank.connect(addresses).create_table(
        "t", 300_000, 16, optimizer=embank.SGD(1), init=embank.Constant(0)
    )
    ids, stop = np.arange(0, 300_000, 997), threading.Event()

    def keep_training():
        while not stop.is_set():
            table.update(ids, -np.ones((len(ids), 16)))

    trainer = threading.Thread(target=keep_training)
    trainer.start()
    try:
        copy = embank.connect(addresses).table("t").copy("copy")
    finally:
        stop.set()
        trainer.join()
    assert (copy[ids] == copy.step).all()
    assert table.step > copy.step

"""The NumPy client's calls."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import embank


def test_a_table_keeps_its_settings(client):
    settings = {
        "dtype": "bfloat16",
        "init": embank.Uniform(-1, 2),
        "optimizer": embank.SparseAdam(lr=0.5, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.25),
        "seed": 2**64 - 1,
    }
    client.create_table("wörter 词", rows=2e3, dim=np.int32(8), **settings)
    (table,) = client.tables()
    assert table == client.table("wörter 词")
    assert table.spec == embank.TableSpec("wörter 词", 2000, 8, **settings)
    assert (table.shape, len(table), table.step, table.stored_rows) == ((2000, 8), 2000, 0, 2000)
    assert -1 <= table[:].min() < -0.99 and 1.99 < table[:].max() <= 2


def test_the_defaults_are_adagrad_and_a_small_normal(client):
    table = client.create_table("t", 10_000, 16)
    assert table.optimizer == embank.Adagrad(lr=0.01, eps=1e-10, initial_accumulator_value=0)
    assert table[:].std() == pytest.approx(0.01, rel=0.02)


def test_a_taken_name_is_refused_opened_or_replaced(client, table):
    with pytest.raises(ValueError, match='"t"'):
        client.create_table("t", 100, 4, optimizer=embank.SGD(lr=1))
    with pytest.raises(ValueError, match="dim 4, not 5"):
        client.create_table("t", 100, 5, optimizer=embank.SGD(lr=1), exist_ok=True)
    assert client.create_table("t", 100, 4, optimizer=embank.SGD(lr=1), exist_ok=True)[7][0] == 7
    assert client.create_table("t", 3, 2, replace=True).shape == (3, 2)
    with pytest.raises(KeyError, match="dropped or replaced"):
        table[1]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"rows": 1.5}, "rows must be a whole number, not 1.5"),
        ({"rows": 0}, "rows"),
        ({"rows": 2**70}, f"rows {2**70} is out of range"),
        ({"dim": "8"}, "dim must be a whole number"),
        ({"seed": -1}, "seed -1 is out of range"),
        ({"dtype": "float64"}, "not 'float64'"),
        ({"optimizer": "adam"}, r"embank.SGD\(...\)"),
        ({"optimizer": embank.SGD}, r"embank.SGD\(...\)"),
        ({"optimizer": embank.SGD(lr="1")}, "SGD cannot have lr='1'"),
        ({"optimizer": embank.SGD(lr=-1)}, "-1"),
        ({"init": embank.Normal(std=float("nan"))}, "std"),
        ({"name": 5}, "name is a str"),
        ({"name": "\udc80"}, "not valid text"),
    ],
)
def test_a_bad_setting_is_named(client, setting, message):
    with pytest.raises(embank.InvalidArgumentError, match=message):
        client.create_table(**{"name": "t", "rows": 10, "dim": 2, **setting})
    assert client.tables() == []


def test_adagrad_sees_the_sum_of_a_repeated_id(client):
    table = client.create_table("t", 5, 1, init=embank.Constant(0), optimizer=embank.Adagrad(lr=1))
    table.update([3, 3], [[1], [1]])
    assert table[3] == -1


def test_lr_replaces_the_rate_and_another_client_sees_the_step(cluster, table):
    watcher = embank.connect(cluster.addresses).table("t")
    table.update(8, np.ones(4), lr=0.25)
    table.update([], [])
    assert (watcher[8][0], watcher.step) == (7.75, 2)


def test_indexing(table):
    assert table[5].tolist() == [5] * 4
    assert table[10:20][:, 0].tolist() == list(range(10, 20))
    assert table[95:1000:2][:, 0].tolist() == [95, 97, 99]
    assert table[3::-1][:, 0].tolist() == [3, 2, 1, 0]
    assert table[7:7].shape == (0, 4)
    table[2] = 0
    table[3:5] = np.full((2, 4), 0.5)
    assert table[1:6][:, 3].tolist() == [1, 0, 0.5, 0.5, 5]
    for outside in (-1, 100, slice(-5, None), slice(None, -1), [0, 100]):
        with pytest.raises(IndexError, match="out of range"):
            table[outside]
    for unclear in ((1, 2), slice(0.5, 2)):
        with pytest.raises(TypeError):
            table[unclear]
    with pytest.raises(TypeError, match="take slices"):
        list(table)


def test_bags(table):
    sums = table.lookup_bags([10, 20, 40], [0, 1, 1, 3], mode="sum")
    means = table.lookup_bags([10, 20, 40], [0, 1, 1, 3, 3], "mean", include_last_offset=True)
    weighted = table.lookup_bags([[10, 20]], None, "sum", per_sample_weights=[[2, 0.5]])
    assert sums[:, 0].tolist() == [10, 0, 60, 0]
    assert means[:, 0].tolist() == [10, 0, 30, 0]
    assert weighted.tolist() == [[30] * 4]
    table.update_bags([10, 20, 40], [0, 1], np.ones((2, 4)), mode="mean", lr=2)
    assert table[[10, 20, 40]][:, 0].tolist() == [8, 19, 39]


@pytest.mark.parametrize(
    ("ids", "offsets", "options", "message"),
    [
        ([1, 2], [0], {"mode": "max"}, "not 'max'"),
        ([1, 2], None, {"mode": "sum"}, "no offsets"),
        ([[1, 2]], [0], {"mode": "sum"}, r"IDs of shape \(1, 2\)"),
        ([1, 2], [0.0], {"mode": "sum"}, "offsets must be integers"),
        ([1, 2], [0, 3], {"mode": "sum"}, "offset 3 at position 1"),
        ([1, 2], [0], {"mode": "sum", "per_sample_weights": []}, r"of shape \(2,\)"),
    ],
)
def test_bad_bags_are_named(table, ids, offsets, options, message):
    with pytest.raises(ValueError, match=message):
        table.lookup_bags(ids, offsets, **options)


def test_many_tables_in_one_call(client, table):
    other = client.create_table("u", 9, 2, init=embank.Constant(1), optimizer=embank.SGD(lr=1))
    bags = embank.Bags([1, 2, 3], [0, 2], "sum")
    client.update_many(
        [(table, bags, np.ones((2, 4))), (other, [0], [[1, 2]], 0.5), (table, [1], np.ones((1, 4)))]
    )
    pooled, rows = client.lookup_many([(table, bags), (other, [[0], [1]])])
    assert pooled[:, 0].tolist() == [0, 2]
    assert rows.tolist() == [[[0.5, 0]], [[1, 1]]]
    assert (table.step, other.step) == (1, 1)

    with pytest.raises(ValueError, match=r'"u".*NaN at position 0, column 1') as raised:
        client.update_many([(table, [9], np.ones((1, 4))), (other, [0], [[1, np.nan]])])
    assert not raised.value.maybe_applied
    assert table[9][0] == 9
    with pytest.raises(TypeError, match=r"list of \(table, ids\)"):
        client.lookup_many({table: [1]})


def test_background_calls_keep_their_order_and_their_arguments(table):
    ids, gradients = np.array([1]), np.ones((1, 4), np.float32)
    table.assign_async(ids, gradients * 50)
    writes = [table.update_async(ids, gradients) for _ in range(20)]
    ids[:], gradients[:] = 2, np.nan
    assert writes[-1].result() is None
    assert all(write.done() for write in writes)
    assert table.lookup_async([1, 2]).result()[:, 0].tolist() == [30, 2]
    assert table.client.lookup_many_async([(table, 1)]).wait()[0][0] == 30


def test_a_background_failure_is_raised_by_its_handle_or_else_by_a_later_call(table):
    kept = table.update_async([100], np.ones((1, 4)))
    table.update_async([], []).result()
    assert table[1][0] == 1
    with pytest.raises(IndexError, match="ID 100"):
        kept.result()

    table.update_async([101], np.ones((1, 4)))
    with pytest.raises(IndexError, match=r"earlier background write failed.*ID 101"):
        table.update_async([], []).result()
        table[1]
    assert table[1][0] == 1


def test_a_closed_client_says_so(client, table):
    client.close()
    client.close()
    with pytest.raises(embank.Error, match="closed"):
        table[0]


def test_random_calls_match_numpy(client):
    table = client.create_table("t", 50, 3, optimizer=embank.SGD(lr=0.5))
    model = table[:].astype(np.float64)

    @settings(derandomize=True, database=None, deadline=None, max_examples=150)
    @given(st.lists(st.integers(0, 49), max_size=30), st.sampled_from("uab"), st.integers(0, 999))
    def check(ids, call, seed):
        rng = np.random.default_rng(seed)
        values = rng.standard_normal((len(ids), 3)).astype(np.float32)
        if call == "u":
            table.update(ids, values)
            np.subtract.at(model, ids, 0.5 * values)
        elif call == "a":
            table.assign(ids, values)
            for id, row in zip(ids, values, strict=True):
                model[id] = row
            assert_array_equal(table[ids], model[ids])
        else:
            offsets = [0, *sorted(rng.integers(0, len(ids) + 1, 3))]
            expected = [rows.sum(0) for rows in np.split(model[ids], offsets[1:])]
            assert_allclose(table.lookup_bags(ids, offsets, "sum"), expected, atol=1e-4)
        assert_allclose(table[:], model, atol=1e-5)

    check()

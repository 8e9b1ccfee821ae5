"""Searches and statistics, against NumPy."""

import json
import subprocess
import threading

import numpy as np
import pytest

import embank
from conftest import BINARY
from quantized import DTYPES, assert_same_bits


def dots(a, b):
    """The manual's formula: in float64, from the first column to the last."""
    return np.cumsum(a.astype(np.float64) * b.astype(np.float64), axis=-1)[..., -1]


def expected(table, queries, k, metric, exclude=None):
    keys = table.keys()
    rows = table[keys]
    ids, best = np.full((len(queries), k), -1), np.full((len(queries), k), -np.inf, np.float32)
    for q, query in enumerate(queries):
        scores = dots(rows, query)
        if metric == "cosine":
            norms = np.sqrt(dots(query, query)) * np.sqrt(dots(rows, rows))
            scores = np.divide(scores, norms, out=np.zeros_like(scores), where=norms > 0)
        largest = np.finfo(np.float32).max
        scores = scores.clip(-largest, largest).astype(np.float32) + 0
        order = np.lexsort([keys, -scores])
        order = order[~np.isin(keys[order], exclude[q] if exclude else [])][:k]
        ids[q, : len(order)], best[q, : len(order)] = keys[order], scores[order]
    return ids, best


def check(table, queries, k, metric, exclude=None):
    ids, scores = table.nearest(queries, k, metric, exclude=exclude)
    right_ids, right_scores = expected(table, queries, k, metric, exclude)
    np.testing.assert_array_equal(ids, right_ids)
    assert_same_bits(scores, right_scores)


def awkward(random, count, dim, kind):
    rows = random.normal(size=(count, dim))
    if kind == "ties":
        return random.integers(-1, 2, (count, dim))
    if kind == "close":  # Float32 sums cannot tell these apart.
        return rows[0] + 3e-7 * rows
    if kind == "sizes":
        return rows * 10 ** random.uniform(-44, 37, (count, 1))
    return rows


@pytest.mark.parametrize("seed", range(40))
def test_a_search_is_exact(client, seed):
    random = np.random.default_rng(seed)
    kind = ["plain", "ties", "close", "sizes"][seed % 4]
    dtype = "float32" if kind == "sizes" else DTYPES[seed // 4 % 5]
    count, dim = random.choice([3, 400, 3000]), int(random.choice([1, 3, 16, 50, 64, 129]))
    is_keyed = random.random() < 0.5
    table = client.create_table(
        "t", None if is_keyed else count, dim, dtype=dtype, optimizer=embank.Frozen()
    )
    keys = random.integers(-(2**63), 2**63, count) if is_keyed else np.arange(count)
    table[keys] = awkward(random, count, dim, kind)
    for metric in ["dot", "cosine"]:
        queries = awkward(random, random.choice([1, 4, 5, 70]), dim, kind).astype(np.float32)
        k = int(random.choice([1, 10, 500]))
        check(table, queries, k, metric)
        found = table.nearest(queries, 3, metric)[0]
        check(table, queries, k, metric, [own[: random.integers(4)] for own in found])


@pytest.mark.parametrize("transport", ["auto", "tcp", "grpc"])
def test_the_answer_is_the_same_on_any_shards(shards, transport):
    client = embank.connect([shards.start()], transport=transport)
    table = client.create_table("t", 200_000, 8)
    queries = table[[5, 6, 7]]
    for _ in range(2):
        check(table, queries, 10_000, "cosine")
        client.add_shards([shards.start()])
    many = table[:3000]  # More than go in one request.
    np.testing.assert_array_equal(table.nearest(many, 1, "cosine")[0][:, 0], range(3000))


def test_shapes_follow_the_queries(table):
    assert table.nearest([1, 0, 0, 0], 2)[0].tolist() == [99, 98]
    assert table.nearest([1, 0, 0, 0], 2, exclude={99})[1].tolist() == [98, 97]
    assert table.nearest(np.ones((2, 4)), 1, exclude=[99, 5])[0].tolist() == [[98], [99]]
    assert table.nearest(np.ones((2, 3, 4)), 5)[0].shape == (2, 3, 5)
    assert table.nearest(np.ones((0, 4)), 5)[1].shape == (0, 5)


def test_a_growing_table_is_searched_for_its_stored_rows(client):
    table = client.create_table("t", 1000, 2, grow=True)
    assert table.nearest([1, 1], 1)[0].tolist() == [-1]
    table[[3]] = [[-5, -5]]
    assert [a.tolist() for a in table.nearest([1, 1], 2)] == [[3, -1], [-10, -np.inf]]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"k": 0}, "from 1 to 10000"),
        ({"k": 10_001}, "from 1 to 10000"),
        ({"k": 10_000, "queries": np.ones((7000, 4))}, "at most 67108864"),
        ({"queries": np.ones((2, 5))}, "shape"),
        ({"queries": [[1, 2, 3, 4], [1, np.nan, 1, 1]]}, "NaN in query 1"),
        ({"metric": "l2"}, "dot"),
        ({"exclude": {0: [1], 1: [2]}}, "a list"),
        ({"exclude": [[1]]}, "for 1 queries"),
        ({"exclude": [[1], [100]]}, "100"),
    ],
)
def test_bad_searches_are_refused(table, arguments, problem):
    with pytest.raises(embank.Error, match=problem):
        table.nearest(**{"queries": np.ones((2, 4)), "k": 3, **arguments})


def test_the_read_only_token_may_search_and_count_but_not_copy(shards, client, tmp_path):
    (tmp_path / "all").write_text("w" * 32)
    (tmp_path / "read").write_text("r" * 32)
    flags = ["--token-file", tmp_path / "all", "--read-token-file", tmp_path / "read"]
    address = shards.start("127.0.0.1:0", *flags)
    embank.connect([address], token="w" * 32).create_table("t", 9, 1)[:] = np.arange(9)[:, None]
    table = embank.connect([address], token="r" * 32).table("t")
    assert table.nearest([1], 1)[0] == 8
    assert table.stats().norms.max == 8
    with pytest.raises(PermissionError):
        table.copy("another", to=client)


def test_lookups_are_answered_during_long_searches(shards):
    addresses = [shards.start()]
    table = embank.connect(addresses).create_table("t", 500_000, 64)
    queries = table[:1024]

    def search():
        embank.connect(addresses).table("t").nearest(queries, 10)

    searches = [threading.Thread(target=search) for _ in range(3)]
    for thread in searches:
        thread.start()
    lookups = 0
    while all(thread.is_alive() for thread in searches):
        assert_same_bits(table[:256], queries[:256])
        lookups += 1
    for thread in searches:
        thread.join()
    assert lookups > 100


def overflow(table, row):
    table[[row]] = [[3e38] * table.dim]
    table.update([row], [[-3e38] * table.dim])


@pytest.mark.parametrize("optimizer", [embank.SGD(1), embank.Adagrad(), embank.SparseAdam()])
def test_stats_agree_with_numpy(client, optimizer):
    table = client.create_table("t", 20_000, 8, optimizer=optimizer)
    assert table.stats().trained_rows == 0
    table.update(range(100, 400), np.ones((300, 8)))
    table[[5, 6]] = [[0] * 8, [50] * 8]
    stats, norms = table.stats(), np.linalg.norm(table[:].astype(np.float64), axis=1)
    assert (stats.step, stats.stored_rows, stats.changed_rows) == (1, 20_000, 302)
    assert stats.trained_rows == (302 if optimizer == embank.SGD(1) else 300)
    assert [row for row, _ in stats.largest] == np.argsort(-norms)[:10].tolist()
    spread = [0, np.median(norms), norms.mean(), np.quantile(norms, 0.99), norms.max()]
    np.testing.assert_allclose(stats.norms[:5], spread, rtol=0.02)
    for low, high, rows in stats.norms.histogram:
        assert rows == ((norms >= low) & (norms < high) if high else norms == 0).sum()
    assert sum(one.rows for one in stats.norms.histogram) == 20_000


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_copy_has_as_many_trained_rows(client, dtype):
    table = client.create_table("t", 1000, 8, dtype=dtype)
    table.update([4, 5], np.ones((2, 8)))
    copies = [table.copy(own, dtype=own, optimizer=embank.Frozen()) for own in DTYPES]
    copies.append(table.copy("other", optimizer=embank.Adagrad(initial_accumulator_value=0.5)))
    assert [copy.stats().trained_rows for copy in copies] == [2] * 6


def test_rows_that_are_not_finite_are_named_and_never_found(table):
    overflow(table, 17)
    stats = table.stats()
    assert (stats.non_finite_rows, stats.non_finite_ids, stats.norms.max) == (1, [17], 198)
    assert table.nearest([1] * 4, 1)[0] == 99


def test_ages_count_the_steps_since_a_write(client):
    table = client.create_table("t", None, 2)
    assert table.stats().norms is None
    for key in range(40):
        table.update([key], [[1, 1]])
    ages = table.stats().ages
    assert sum(one.rows for one in ages) == 40
    assert all(rows == min(high, 40) - low for low, high, rows in ages)


def test_a_notebook_shows_names_as_text(client):
    table = client.create_table("<b>&", 10, 2)
    assert "&lt;b&gt;&amp;" in table._repr_html_()
    assert "stored rows</th>" in table.stats()._repr_html_()


def test_the_commands(client, table, tmp_path):
    def run(*words):
        where = ["--table", "t", "--cluster", ",".join(client.addresses)]
        return subprocess.check_output([BINARY, *words, *where], text=True)

    assert "####" in run("stats")
    assert json.loads(run("stats", "--json"))["largest"][0] == {"id": 99, "norm": 198}
    assert json.loads(run("nearest", "--id", "99", "-k", "2", "--json"))[0]["ids"] == [98, 97]
    np.save(tmp_path / "queries.npy", np.float32([[-1, 0, 0, 0], [0.5, 0, 0, 0]]))
    lines = run("nearest", "--queries", tmp_path / "queries.npy", "-k", "1").splitlines()
    assert [line.split() for line in lines[1:]] == [["0", "0", "0"], ["1", "99", "49.5"]]
    run("copy", "--name", "wider", "--rows", "200", "--optimizer", "adagrad", "--lr", "0.5")
    assert (client.table("wider").rows, client.table("wider").optimizer.lr) == (200, 0.5)

"""Tables with max_rows, and growing tables that are small."""

import numpy as np
import pytest

import embank
from watched import memory_of

COUNTER = {"init": embank.Constant(), "optimizer": embank.SGD(1)}


def count(table, keys):
    """Adds 1 to each of these rows."""
    table.update(keys, np.full((len(keys), table.dim), -1, np.float32))


def stream(steps, seed=0):
    """New keys, and some that come back."""
    random = np.random.default_rng(seed)
    for _ in range(steps):
        yield np.unique([random.integers(-(2**63), 2**63, 300), random.integers(0, 4000, 300)])


def contents(table):
    keys = table.keys()
    return keys.tolist(), table[keys].tolist()


def removed_rows(client):
    return {one["name"]: one["removed_rows"] for one in embank.status(client.addresses)["tables"]}


def test_it_stays_full_and_keeps_the_newest(client):
    table = client.create_table("t", None, 1, max_rows=100_000, **COUNTER)
    batches = np.random.default_rng(0).integers(-(2**63), 2**63, (60, 5000))
    for number, keys in enumerate(batches, 1):
        count(table, keys)
        assert table.stored_rows <= 100_000
        assert number < 20 or table.stored_rows > 90_000
    assert (table[batches[-14:]] == 1).all() and (table[batches[:-26]] == 0).all()
    assert removed_rows(client)["t"] == batches.size - table.stored_rows == 200_000


def test_the_same_rows_go_across_a_checkpoint_and_a_reshard(client, tmp_path):
    table = client.create_table("t", None, 1, max_rows=5000, **COUNTER)
    for keys in stream(30):
        count(table, keys)
    client.save(tmp_path / "saved")
    before = removed_rows(client)["t"]
    with embank.LocalCluster(3) as cluster:
        other = embank.connect(cluster.addresses[:1])
        other.restore(tmp_path / "saved")
        for step, keys in enumerate(stream(30, 1)):
            count(table, keys)
            count(other.table("t"), keys)
            if step == 10:
                other.add_shards(cluster.addresses[1:])
        assert contents(other.table("t")) == contents(table)
        assert removed_rows(other)["t"] == removed_rows(client)["t"] - before > 0


def test_saves_and_mirrors_follow_the_removals(client, tmp_path):
    table = client.create_table("t", None, 1, max_rows=5000, **COUNTER)
    with embank.LocalCluster(1) as cluster:
        other = embank.connect(cluster.addresses)
        mirror = table.mirror(to=other)
        for number in range(3):
            for keys in stream(3 if number else 30, number):
                count(table, keys)
            expected = contents(table)
            mirror.sync()
            assert contents(other.table("t")) == expected
            saving = client.save_async(tmp_path / str(number), incremental=True)
            for keys in stream(2, 10 + number):
                count(table, keys)
            saving.result()
    assert embank.inspect_checkpoint(tmp_path / "2").tables[0].incremental
    client.restore(tmp_path / "2")
    assert contents(table) == expected


def test_a_write_over_a_share_changes_nothing(client):
    table = client.create_table("t", None, 1, max_rows=2560, **COUNTER)
    count(table, np.arange(2560))  # Consecutive keys fill the partitions evenly.
    with pytest.raises(ValueError, match=r"names 11 rows .* share of max_rows=2560 is 10"):
        count(table, np.arange(2561))
    assert table.step == 1 and contents(table) == (list(range(2560)), [[1]] * 2560)
    group = client.group("g", rank=0, world_size=1)
    with pytest.raises(ValueError, match="max_rows"):
        group.update(table, np.arange(2561), np.ones((2561, 1)))


def test_a_write_of_several_requests_removes_none_of_its_own_rows(client):
    rows = 256 * 1200
    table = client.create_table("t", None, 1, max_rows=rows, **COUNTER)
    count(table, np.arange(rows))
    keys = np.concatenate([np.arange(rows, 2 * rows - 2560), np.arange(2560)])  # The oldest last.
    count(table, keys)
    assert table.keys().tolist() == sorted(keys) and (table[np.arange(2560)] == 2).all()


def test_a_copy_under_a_lower_bound_keeps_the_newest(client):
    table = client.create_table("t", None, 1, **COUNTER)
    for step in range(10):
        count(table, np.arange(256) + 256 * (9 - step))
    copy = table.copy("small", max_rows=512)
    assert copy.keys().tolist() == list(range(512)) and copy.stored_rows == 512
    assert copy.copy("free", max_rows=None).spec.max_rows is None


@pytest.mark.parametrize("how", ["float16", "optimizer", "weights_only"])
def test_rows_stay_as_old_when_the_step_starts_afresh(client, tmp_path, how):
    table = client.create_table("t", None, 1, max_rows=2560, **COUNTER)
    for step in range(10):
        count(table, np.arange(256) + 256 * (9 - step))
    if how == "weights_only":
        client.save(tmp_path / "old")
        client.restore(tmp_path / "old", weights_only=True)
    else:
        other = {"dtype": "float16"} if how == "float16" else {"optimizer": embank.Adagrad()}
        table = table.copy("c", max_rows=1024, **other)
        assert table.keys().tolist() == list(range(1024))
    assert table.step == 0
    client.save(tmp_path / "new")  # With steps before 0.
    client.restore(tmp_path / "new")
    kept = table.stored_rows
    if how != "float16":
        count(table, np.arange(5120, 5376))
        assert table.keys().tolist() == [*range(kept - 256), *range(5120, 5376)]
        table.evict(idle_steps=2)
        assert table.keys().tolist() == [*range(256), *range(5120, 5376)]
    assert table.copy("last", max_rows=256).keys()[0] == (0 if how == "float16" else 5120)


def test_a_bounded_copy_of_a_dense_table_needs_any_key(client):
    dense = client.create_table("t", 1000, 1)
    with pytest.raises(ValueError, match=r"max_rows.*rows=None"):
        dense.copy("e", max_rows=512)
    assert dense.copy("e", max_rows=512, rows=None).stored_rows == 512


def test_a_restore_or_copy_onto_other_partitions_says_what_it_leaves_out(client, tmp_path):
    with embank.LocalCluster(1, partitions=4) as cluster:
        source = embank.connect(cluster.addresses)
        table = source.create_table("t", None, 1, max_rows=5000, **COUNTER)
        for keys in stream(30):
            count(table, keys)
        source.save(tmp_path / "saved")
        saved = set(table.keys().tolist())
        with pytest.warns(match="oldest rows") as warned:
            copy = table.copy("copy", to=client)
        assert f"its {len(saved) - len(copy.keys())} oldest" in str(warned[0].message)
    with pytest.warns(match="oldest rows"):
        client.restore(tmp_path / "saved")
    assert set(keys.tolist()) < set(client.table("t").keys().tolist()) < saved


@pytest.mark.parametrize(
    ("rows", "max_rows", "words"),
    [(10, 1000, "set grow"), (None, 0, "out of range"), (None, 255, "at least 256")],
)
def test_a_bound_that_cannot_work_is_refused(client, rows, max_rows, words):
    with pytest.raises(ValueError, match=f"max_rows.*{words}"):
        client.create_table("t", rows, 1, max_rows=max_rows)


@pytest.mark.parametrize("rows", [1, 100, 3000, 40_000])
def test_the_plan_is_right_for_a_small_table(rows):
    with embank.LocalCluster(1) as cluster:
        table = embank.connect(cluster.addresses).create_table("t", None, 16)
        count(table, np.arange(rows))
        used = embank.status(cluster.addresses)["tables"][0]["memory_used"]
    assert used == pytest.approx(embank.plan(None, 16, stored_rows=rows)["table_bytes"], rel=0.15)


def test_a_thousand_nearly_empty_tables_fit_in_50_mb():
    with embank.LocalCluster(1, memory_limit="50MB") as cluster:
        client = embank.connect(cluster.addresses)
        count(client.create_table("first", None, 2), [7])
        before = memory_of(cluster.pids[0], "RssAnon")
        for number in range(1000):
            count(client.create_table(f"t{number}", None, 2), [7])
        grown = memory_of(cluster.pids[0], "RssAnon") - before
    planned = 1000 * embank.plan(None, 2, stored_rows=1)["table_bytes"]
    assert grown < 50e6 and grown == pytest.approx(planned, rel=0.25)

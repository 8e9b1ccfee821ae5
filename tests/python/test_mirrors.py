"""Mirrors, in Python and as a service."""

import re
import signal
import subprocess
import threading
from contextlib import contextmanager

import numpy as np
import pytest

import embank
from conftest import BINARY
from polling import eventually, page_at
from quantized import DTYPES, assert_same_bits, assert_same_rows, rounded


@pytest.fixture
def serving(shards):
    return embank.connect([shards.start(), shards.start()])


def assert_mirrors(serving, table, dtype):
    keys, copy = table.keys(), serving.table(table.name)
    np.testing.assert_array_equal(copy.keys(), keys)
    ids = np.append(keys, 1)  # Perhaps it is not stored.
    assert_same_bits(copy[ids], rounded(table[ids], dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_sync_sends_what_has_changed(table, serving, dtype):
    mirror = table.mirror(to=serving, dtype=dtype)
    assert serving.tables() == []
    assert [mirror.sync(), mirror.sync()] == [100, 0]
    table.update([3, 3, 9], np.random.default_rng(0).normal(size=(3, 4)))
    table.assign_async([4], [[1, 2, 3, 5]])
    assert [mirror.sync(), mirror.sync()] == [3, 0]
    assert serving.table("t").optimizer == embank.Frozen()
    assert_mirrors(serving, table, dtype)


def test_removals_are_sent_too(client, serving):
    table = client.create_table("t", None, 2)
    table[range(10)] = np.ones((10, 2))
    mirror = table.mirror(serving)
    mirror.sync()
    table.delete([1, 2, 3])
    table[[3]] = [[7, 7]]
    assert mirror.sync() == 3
    assert_mirrors(serving, table, "float32")
    table.delete([4])
    assert table.mirror(serving).sync() == 7 + 1
    assert_mirrors(serving, table, "float32")


def test_the_newest_mirror_takes_over(table, serving):
    older, newer = table.mirror(serving), table.mirror(serving, "float16")
    older.sync()
    newer.sync()
    table[[1]] = [[5] * 4]
    with pytest.raises(embank.FailedPreconditionError, match="newer mirror"):
        older.sync()
    assert (older.was_taken_over, newer.was_taken_over, newer.sync()) == (True, False, 1)


def test_nobody_else_writes_to_a_mirror_and_it_takes_no_table_of_theirs(client, table, serving):
    serving.create_table("t", 100, 4)
    with pytest.raises(embank.Error, match="no mirror made it"):
        table.mirror(serving).sync()
    serving.drop_table("t")
    table.mirror(serving).sync()
    with pytest.raises(PermissionError, match="mirror"):
        serving.table("t")[[1]] = [[0] * 4]
    with pytest.raises(ValueError, match="another cluster"):
        table.mirror(client)


def test_a_table_of_another_shape_replaces_the_copy(client, table, serving):
    mirror = table.mirror(serving)
    mirror.sync()
    wider = client.create_table("t", 30, 5, replace=True)
    assert mirror.sync() == 30
    assert_mirrors(serving, wider, "float32")


def test_a_value_that_does_not_fit_fails_syncs_until_it_is_mended(table, serving):
    mirror = table.mirror(serving, "float16")
    mirror.sync()
    table[[5, 6]] = [[1e6] * 4, [0.5] * 4]
    with pytest.raises(ValueError, match="ID 5 is beyond float16"):
        mirror.sync()
    table[[5]] = [[1] * 4]
    assert mirror.sync() == 2
    assert_mirrors(serving, table, "float16")


def test_a_restored_copy_is_still_the_newest_mirrors(client, table, serving, shards, tmp_path):
    older, newer = table.mirror(serving), table.mirror(serving, "int8")
    older.sync()
    serving.save(tmp_path / "saved")
    newer.sync()
    fresh = embank.connect([shards.start()])
    for side in serving, fresh:
        side.restore(tmp_path / "saved")
        with pytest.raises(PermissionError, match="mirror"):
            side.table("t")[[1]] = [[0] * 4]
    with pytest.raises(embank.FailedPreconditionError, match="newer mirror"):
        older.sync()
    assert newer.sync() == table.mirror(fresh, "int8").sync() == 100
    assert_mirrors(serving, table, "int8")


def test_a_restore_gives_no_other_table_to_a_mirror(client, table, serving, tmp_path):
    mirrors = [client.create_table("u", 10, 4).mirror(serving), table.mirror(serving)]
    for mirror in mirrors:
        mirror.sync()
    trained = serving.create_table("a", 10, 4)
    serving.save(tmp_path)
    serving.restore(tmp_path)
    trained[:] = 1
    assert (trained[:] == 1).all()
    assert [mirror.sync() for mirror in mirrors] == [10, 100]


def test_a_mirror_outlives_the_shards_that_its_clients_began_with(shards, serving):
    client = embank.connect([first := shards.start()])
    table = client.create_table("t", 10, 2)
    client.add_shards([shards.start()])
    before = table.mirror(serving)
    client.remove_shards([first])
    shards.kill(first)
    assert before.sync() == table.mirror(serving).sync() == 10


class Side:
    """A cluster whose shards come, go and restart."""

    def __init__(self, shards, folder):
        self.shards, self.folder, self.folders = shards, folder, {}
        self.client = embank.connect([self.start()])

    def start(self, address="127.0.0.1:0"):
        folder = self.folders.get(address, self.folder / str(len(self.folders)))
        address = self.shards.start(address, "--data-dir", folder)
        self.folders[address] = folder
        return address

    def reshard(self):
        if len(members := self.client.addresses) < 3:
            self.client.add_shards([self.start()])
        else:
            self.client.remove_shards(members[1:])

    def restart(self):
        process = self.shards.processes[address := self.client.addresses[-1]]
        process.terminate()
        process.wait()
        self.start(address)


@pytest.mark.parametrize("seed", range(4))
def test_after_anything_a_sync_gives_a_fresh_copy(shards, tmp_path, seed):
    random, dtype = np.random.default_rng(seed), DTYPES[-1 - seed]
    source, target = Side(shards, tmp_path / "source"), Side(shards, tmp_path / "target")
    source.client.create_table("t", None if seed % 2 == 0 else 600, 3)
    mirror = source.client.table("t").mirror(target.client, dtype)
    mirror.sync()
    source.client.save(tmp_path / "source-saved")
    target.client.save(tmp_path / "target-saved")

    def new_mirror():
        nonlocal mirror
        mirror = source.client.table("t").mirror(target.client, dtype)

    events = [
        source.reshard,
        target.reshard,
        source.restart,
        target.restart,
        lambda: source.client.restore(tmp_path / "source-saved"),
        lambda: target.client.restore(tmp_path / "target-saved"),
        lambda: source.client.save(tmp_path / str(random.random()), incremental=True),
        new_mirror,
    ]
    for event in random.permutation(events * 2):
        for step in [event, lambda: None]:
            table = source.client.table("t")
            table.update(random.integers(600, size=50), random.normal(size=(50, 3)))
            if table.rows is None:
                table.delete(random.integers(600, size=50))
            step()
        mirror.sync()
        table = source.client.table("t")
        assert_mirrors(target.client, table, dtype)
    assert_same_rows(target.client.table("t"), table.copy("fresh", dtype=dtype))


@contextmanager
def service(source, target, *flags):
    sides = ["--cluster", ",".join(source), "--to", ",".join(target)]
    words = [BINARY, "mirror", "--table", "t", *sides, "--metrics-listen", "127.0.0.1:0", *flags]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.metrics = process.stdout.readline().split()[-1]
            yield process
        finally:
            process.kill()


def metric(process, name):
    page = page_at(process.metrics, "/metrics")
    return float(re.search(rf'^embank_mirror_{name}{{table="t"}} (.*)$', page, re.M)[1])


@pytest.mark.parametrize("grow", [False, True])
def test_readers_see_whole_rows_that_never_go_back(shards, tmp_path, grow):
    source, target = Side(shards, tmp_path / "source"), Side(shards, tmp_path / "target")
    settings = {"optimizer": embank.SGD(1), "init": embank.Constant(0), "grow": grow}
    table = source.client.create_table("t", 4000, 64, **settings)
    table.mirror(target.client, "int8").sync()
    sides = source.client.addresses, target.client.addresses
    stop, failures = threading.Event(), []

    def train():
        random, own = np.random.default_rng(0), embank.connect(sides[0]).table("t")
        while not stop.wait(0.001):
            own.update(random.integers(4000, size=500), -np.ones((500, 64)))

    def read():
        own, last = embank.connect(sides[1]).table("t"), 0
        while not stop.wait(0.001):
            rows = np.concatenate([own[range(100)], own[range(100, 4000)]])  # Small and large.
            assert (rows == rows[:, :1]).all()
            assert (rows >= last).all()
            last = rows

    def noting_failures(work):
        try:
            work()
        except BaseException as failure:
            failures.append(failure)

    threads = [threading.Thread(target=noting_failures, args=[work]) for work in [train, read]]
    for thread in threads:
        thread.start()
    try:
        for event in [source.reshard, target.reshard, source.restart, target.restart]:
            with service(*sides, "--dtype", "int8", "--every", "10ms") as mirror:  # Then killed.
                eventually(lambda: metric(mirror, "syncs_total") > 2)
                event()
                syncs = metric(mirror, "syncs_total")
                eventually(lambda: metric(mirror, "syncs_total") > syncs + 2)  # noqa: B023
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert failures == []
    table.mirror(target.client, "int8").sync()
    assert_mirrors(target.client, table, "int8")


def test_the_service_has_a_token_for_each_side_and_tells_its_lag(shards, tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name * 32)
    source, target = ([shards.start("127.0.0.1:0", "--token-file", tmp_path / n)] for n in "ab")
    client, serving = embank.connect(source, token="a" * 32), embank.connect(target, token="b" * 32)
    flags = ["--token-file", tmp_path / "a", "--to-token-file", tmp_path / "b", "--every", "20ms"]
    with service(source, target, *flags) as mirror:
        eventually(lambda: metric(mirror, "failures_total") and metric(mirror, "lag_seconds") > 0.5)
        assert page_at(mirror.metrics, "/readyz") is None
        table = client.create_table("t", 50, 2)
        eventually(lambda: page_at(mirror.metrics, "/readyz"))
        eventually(lambda: metric(mirror, "lag_seconds") < 0.5)
        assert metric(mirror, "rows_total") == 50
        assert_mirrors(serving, table, "float32")

        table.mirror(serving).sync()
        eventually(lambda: metric(mirror, "taken_over"))
        mirror.send_signal(signal.SIGTERM)
        assert mirror.wait() == 0

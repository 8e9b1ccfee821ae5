"""Two copies, under a real etcd. tests/simulation tries the protocol's corners."""

import os
import shutil
import signal
import struct
import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import pytest

import embank
from conftest import ROOT, frozen
from embank._command import BINARY
from polling import eventually
from replicated import Etcd, Replicated

IDS = np.arange(600)


@pytest.fixture(scope="module")
def etcd(tmp_path_factory):
    store = Etcd(tmp_path_factory.mktemp("etcd"))
    yield store
    store.kill()


@pytest.fixture
def start(etcd):
    with ExitStack() as stack:

        def cluster_of(shards, *flags, **options):
            cluster = stack.enter_context(Replicated(etcd, uuid.uuid4().hex, *flags, **options))
            for _ in range(shards):
                cluster.add()
            return cluster

        yield cluster_of


def create_counters(client):
    settings = {"init": embank.Constant(0), "optimizer": embank.SGD(1)}
    client.create_table("dense", 1000, 4, **settings)
    client.create_table("growing", None, 4, **settings)
    client.create_table("frozen", 1000, 4, dtype="float16", optimizer=embank.Frozen())


class Counting:
    """One trainer and a group of two. Each adds 1 to its column of every row, and reads it back."""

    def __init__(self, addresses, transport="auto"):
        self.clients = [embank.connect(addresses, transport=transport) for _ in range(3)]
        create_counters(self.clients[0])
        self.steps, self.last = [0, 0, 0], [np.inf] * 3
        self.pool = ThreadPoolExecutor(3)
        self.futures = [self.pool.submit(self._count, number) for number in range(3)]

    def _count(self, number):
        client, column = self.clients[number], min(number, 1)
        writer = client.group("g", rank=number - 1, world_size=2) if number else client
        tables, assigned = [client.table("dense"), client.table("growing")], client.table("frozen")
        gradients = np.zeros((len(IDS), 4))
        gradients[:, column] = [-1, -0.5, -1.5][number]
        while self.steps[number] < self.last[number]:
            step = self.steps[number] + 1
            writer.update_many([(table, IDS, gradients) for table in tables])
            for rows in client.lookup_many([(table, IDS) for table in tables]):
                assert (rows[:, column] == step).all()
            if number == 0:
                assigned[IDS] = step % 1000
                assert (assigned[IDS] == step % 1000).all()
            self.steps[number] = step
            time.sleep(0.005)

    def advance(self):
        goal = np.array(self.steps) + 3

        def has_advanced():
            for future in self.futures:
                assert not future.done(), future.result()
            return (self.steps >= goal).all()

        eventually(has_advanced)

    def __enter__(self):
        self.advance()
        return self

    def __exit__(self, *failure):
        self.last = [0, *[max(self.steps[1:]) + 10] * 2]
        for future in self.futures:
            future.result()
        self.pool.shutdown()
        for name in ("dense", "growing"):
            assert (self.clients[0].table(name)[IDS] == [*self.steps[:2], 0, 0]).all()
        assert self.clients[0].table("growing").stored_rows == len(IDS)
        for client in self.clients:
            client.close()


@pytest.mark.parametrize("transport", ["auto", "tcp", "grpc"])
def test_every_original_shard_is_killed_in_turn(start, transport):
    cluster = start(3, together=transport == "auto")
    with Counting(cluster.addresses, transport) as counting:
        for number, address in enumerate(cluster.addresses):
            cluster.kill(address)
            if number == 0:
                counting.advance()
                assert cluster.wait()["unprotected_partitions"] == 0
            cluster.start(address)
            cluster.await_protection(3)
            counting.advance()
    status = cluster.status()
    assert (status["replicas"], sum(one["backups"] for one in status["shards"])) == (2, 16)
    assert status["failovers"] >= 3


@pytest.mark.parametrize("transport", ["auto", "tcp", "grpc"])
def test_a_frozen_primary_that_thaws_gives_nothing_stale_and_joins_again(start, transport):
    cluster = start(2 if transport == "tcp" else 3, together=transport == "auto")
    with Counting(cluster.addresses, transport) as counting:
        sleepers = [embank.connect(cluster.addresses, transport=transport) for _ in range(2)]
        read, written = (sleeper.table("dense") for sleeper in sleepers)
        spare = np.arange(900, 1000)
        with frozen(cluster.processes[cluster.addresses[0]].pid):
            counting.advance()
            least = counting.steps[0]
        with ThreadPoolExecutor(1) as pool:
            update = pool.submit(written.update, spare, -np.ones((100, 4)))
            assert read[IDS][:, 0].min() >= least
            update.result()
        cluster.await_protection(len(cluster.addresses))
        assert (read[spare] == 1).all()


@pytest.mark.parametrize("reconnects", [False, True])
def test_an_idle_trainer_finds_a_shard_that_had_left(start, reconnects):
    cluster = start(2)
    first, second = cluster.addresses
    embank.connect(cluster.addresses).create_table("t", 600, 1)
    client = embank.connect(second)
    table = client.table("t")
    cluster.kill(first)
    table[IDS] = 3
    cluster.start(first)
    cluster.await_protection(2)
    cluster.kill(second)
    if reconnects:
        eventually(lambda: cluster.members() == [first])
        client.reconnect()
    assert (table[IDS] == 3).all()


def test_a_shard_that_is_being_removed_stays_while_it_has_the_only_backups(start):
    cluster = start(3)
    first, second, _ = cluster.addresses
    client = embank.connect(cluster.addresses, timeout=3)
    client.create_table("t", 600, 1)[IDS] = 3
    cluster.processes[second].send_signal(signal.SIGSTOP)
    with suppress(embank.Error):
        client.remove_shards(first)
    cluster.kill(second)
    cluster.wait()
    cluster.kill(cluster.addresses[2])
    assert (embank.connect(first).table("t")[IDS] == 3).all()


def test_a_shard_that_nobody_can_reach_is_dropped(start):
    cluster = start(0)
    doors = [cluster.add(behind_a_door=True) for _ in range(3)]
    with Counting(cluster.addresses, "tcp") as counting:
        for door in doors:
            door.is_open.clear()
            eventually(lambda door=door: door.address not in cluster.members())
            counting.advance()
            door.is_open.set()
            cluster.await_protection(3)


def train(client, disturb):
    """Uses each kind of write, and returns all that the tables then hold."""
    rng = np.random.default_rng(0)
    dense = client.create_table(
        "d", 500, 8, seed=1, dtype="bfloat16", optimizer=embank.SparseAdam()
    )
    grown = client.create_table("g", None, 8, seed=2, admit_probability=0.5)
    bounded = client.create_table("b", None, 8, seed=3, max_rows=640, optimizer=embank.FTRL())
    removed = []
    for step in range(30):
        disturb(step)
        dense.update(rng.integers(0, 500, 300), rng.normal(size=(300, 8)), lr=0.01 * (step + 1))
        grown.update(rng.integers(0, 3000, 300), rng.normal(size=(300, 8)))
        bounded.update(rng.integers(0, 3000, 150), rng.normal(size=(150, 8)))
        bags, weights = rng.integers(0, 500, (20, 30)), rng.random((20, 30))
        dense.update_bags(bags, None, rng.normal(size=(20, 8)), "sum", per_sample_weights=weights)
        dense.update_bags(rng.permutation(500).reshape(5, 100), None, np.eye(5, 8), "sum")
        dense.update([], np.empty((0, 8)))
        grown[rng.integers(0, 3000, 5)] = step
        removed += [grown.delete(rng.integers(0, 3000, 20)), grown.evict(8)]
    tables = [dense, grown, bounded]
    keys = [np.sort(table.keys()) for table in tables]
    return removed, [
        (t.step, k.tobytes(), t[k].tobytes()) for t, k in zip(tables, keys, strict=True)
    ]


@pytest.fixture(scope="module")
def undisturbed():
    with (
        embank.LocalCluster(3, partitions=16) as single,
        embank.connect(single.addresses) as client,
    ):
        return train(client, lambda _: None)


def test_one_trainer_gets_the_bits_of_an_undisturbed_run(start, undisturbed):
    cluster = start(3)

    def disturb(step):
        if step in (8, 16, 24):
            cluster.await_protection(3)
            cluster.kill(cluster.addresses[step // 8 - 1])
            cluster.start(cluster.addresses[step // 8 - 1])

    with embank.connect(cluster.addresses) as client:
        assert train(client, disturb) == undisturbed


def test_shards_whose_gpus_fail_in_turn_cost_not_one_bit(start, undisturbed, tmp_path, monkeypatch):
    cluster = start(0, "--device", "cuda:0", program=BINARY.with_name("embank_standin"))
    for number in range(3):
        monkeypatch.setenv("EMBANK_STANDIN", str(tmp_path / f"gpu{number}"))
        cluster.add()

    def disturb(step):
        if step in (10, 20):
            cluster.await_protection(4 - step // 10)
            (tmp_path / f"gpu{step // 10}").write_text("fail")

    with embank.connect(cluster.addresses) as client:
        assert train(client, disturb) == undisturbed
    assert cluster.members() == cluster.addresses[:1]


def test_a_scan_that_fails_over_meets_each_row_once(start):
    cluster = start(3)
    table = embank.connect(cluster.addresses).create_table("t", None, 1)
    table[np.arange(20_000)] = 1
    batches = table.items(100)
    found = [next(batches)[0] for _ in range(3)]
    for address in cluster.addresses:
        cluster.kill(address)
        cluster.start(address)
        found += [next(batches)[0] for _ in range(3)]
        cluster.await_protection(3)
    found += [ids for ids, _ in batches]
    assert np.array_equal(np.sort(np.concatenate(found)), np.arange(20_000))


def test_training_outlasts_etcd_and_failover_outlasts_its_leader(start, etcd):
    cluster = start(3)
    with Counting(cluster.addresses) as counting:
        try:
            etcd.kill()
            with pytest.raises(ConnectionError, match="etcd at"):
                embank.connect(cluster.addresses, timeout=4).drop_table("dense")
            assert "nothing can fail over" in cluster.status()["problems"][0]
            counting.advance()
            etcd.start()
            etcd.kill(*eventually(lambda: {etcd.leader()} - {None}))
            cluster.kill(cluster.addresses[0])
            counting.advance()
            cluster.await_protection(2)
        finally:
            etcd.start()


@pytest.mark.parametrize("lost_only", [False, True])
def test_losing_both_copies_is_data_loss_and_a_restore_heals_it(start, tmp_path, lost_only):
    cluster = start(3)
    client = embank.connect(cluster.addresses)
    create_counters(client)
    tables = [client.table("dense"), client.table("growing")]
    for value in (1, 2):
        for table in tables:
            table[IDS] = value
        if value == 1:
            client.save(tmp_path)
    cluster.kill(*cluster.addresses[:2])
    for address in cluster.addresses[:2]:
        cluster.start(address)
    with pytest.raises(embank.DataLossError):
        tables[0][IDS]

    with pytest.warns(UserWarning):
        client.restore(tmp_path, lost_only=lost_only)
    healed = [table[IDS] for table in tables]
    assert np.array_equal(*healed)
    assert set(healed[0].flat) == ({1, 2} if lost_only else {1})
    cluster.await_protection(3)
    cluster.kill(cluster.addresses[2])
    assert np.array_equal([table[IDS] for table in tables], healed)


def test_a_shard_that_a_restore_left_out_joins_again(start, tmp_path):
    cluster = start(4)
    client = embank.connect(cluster.addresses)
    table = client.create_table("t", 1000, 4)
    table[IDS] = 1
    client.save(tmp_path)
    away, *lost, _ = cluster.addresses
    cluster.kill(away)
    cluster.await_protection(3)
    table[IDS] = 2  # From here on the client knows only three shards.
    cluster.kill(*lost)
    for address in lost:
        cluster.start(address)
    with pytest.warns(UserWarning):
        client.restore(tmp_path)
    cluster.start(away)
    cluster.await_protection(4)
    assert (table[IDS] == 1).all()


def test_losing_a_zone_with_half_of_the_shards_is_explained_and_loses_no_table(start, tmp_path):
    cluster = start(0, together=True)
    gone = [cluster.add("--zone", zone) for zone in "aabb"][:2]
    rest = cluster.addresses[2:]
    client = embank.connect(cluster.addresses)
    client.create_table("saved", 600, 1)
    client.save(tmp_path)
    client.create_table("dense", 600, 1)
    client.create_table("growing", None, 1)
    for table in client.tables():
        table[IDS] = 2
    assert 'zone "a" has 2 of the 4' in cluster.command("status", "--cluster", rest[0]).stdout
    cluster.kill(*gone)
    assert "2 of the 4 shards answer" in cluster.status()["problems"][0]

    client = embank.connect(rest, timeout=4)
    with pytest.raises(embank.FailedPreconditionError, match="keep every row with lost_only"):
        client.restore(tmp_path)
    with pytest.warns(UserWarning) as warned:
        client.restore(tmp_path, lost_only=True)
    assert not any("other tables" in str(one.message) for one in warned)
    cluster.await_protection(2)
    cluster.kill(rest[0])
    client = embank.connect(rest[1])
    for name in ("saved", "dense", "growing"):
        assert (client.table(name)[IDS] == 2).all()


def test_a_shard_that_has_gone_is_listed_until_it_is_removed(start):
    cluster = start(3)
    first, second, third = cluster.addresses
    embank.connect(cluster.addresses)

    def missing():
        return [one["address"] for one in embank.status(first)["shards"] if one["missing"]]

    def remove(address):
        return cluster.command("shards", "remove", address, "--cluster", first)

    cluster.kill(third)
    cluster.wait()
    assert missing() == [third]
    alias = third.replace("127.0.0.1", "localhost")
    assert cluster.command("status", "--wait", f"--cluster={first},{alias}").returncode == 0
    assert "not all of those were members" not in remove(third).stderr
    assert missing() == []
    assert "not all of those were members" in remove(third).stderr
    waited = cluster.command("status", "--wait", "--timeout=1", f"--cluster={first},{third}")
    assert "not every shard is ready" in waited.stderr

    cluster.kill(second)
    eventually(lambda: missing() == [second])
    assert "two copies need two shards" in embank.status(first)["problems"][0]
    assert "two copies need two shards" in remove(second).stderr


def test_new_shards_with_a_name_that_is_in_use_do_not_lead_to_its_cluster(start):
    cluster = start(2)
    embank.connect(cluster.addresses)
    new = [cluster.add(), cluster.add()]
    cluster.kill(new[1])
    with pytest.raises(embank.FailedPreconditionError, match="another --name"):
        embank.connect(new)
    assert len(embank.connect(cluster.addresses).addresses) == 2


def test_tables_are_created_saved_and_restored_while_a_shard_has_just_gone(start, tmp_path):
    cluster = start(3)
    client = embank.connect(cluster.addresses)
    values = np.random.default_rng(0).random((600, 4), np.float32)

    def create():
        client.create_table("t", None, 4, optimizer=embank.RowWiseAdam())[IDS] = values

    def restore():
        client.table("t")[IDS] = 0
        client.restore(tmp_path)

    for address, work in zip(
        cluster.addresses, [create, lambda: client.save(tmp_path), restore], strict=True
    ):
        cluster.kill(address)
        work()
        cluster.start(address)
        cluster.await_protection(3)
    cluster.kill(cluster.addresses[0])
    assert np.array_equal(client.table("t")[IDS], values)


@contextmanager
def killing_at(cluster, address):
    """Gives a function that kills the shard, and starts it again at the end."""
    yield lambda: cluster.kill(address)
    cluster.start(address)
    cluster.await_protection(len(cluster.addresses))


def test_incremental_saves_and_mirrors_miss_nothing_across_a_failover(start, tmp_path):
    cluster, serving = start(3), start(2)
    client, reader = embank.connect(cluster.addresses), embank.connect(serving.addresses)
    table = client.create_table("t", None, 4)
    mirror = table.mirror(to=reader)
    for step, address in enumerate(cluster.addresses):
        table[IDS[step::3]] = step + 1
        client.save(tmp_path / f"{step}-before", incremental=True)
        mirror.sync()
        table[IDS[step::7]] = 10 + step
        table.delete(IDS[step::11])
        with killing_at(cluster, address) as kill:
            kill()
            client.save(tmp_path / f"{step}-after", incremental=True)
            mirror.sync()
    keys = np.sort(table.keys())
    expected = table[keys]
    serving.kill(serving.addresses[0])
    client.restore(tmp_path / "2-after")
    for copy in (table, reader.table("t")):
        assert np.array_equal(np.sort(copy.keys()), keys)
        assert np.array_equal(copy[keys], expected)


def test_a_background_save_that_loses_a_shard_is_whole_or_says_to_save_again(start, tmp_path):
    cluster = start(3)
    client = embank.connect(cluster.addresses)
    table = client.create_table("t", 400_000, 64, init=embank.Constant(1))
    pending = client.save_async(tmp_path / "c")
    cluster.kill(cluster.addresses[1])
    try:
        pending.result()
    except embank.Error as error:
        assert "save again" in str(error)
        client.save(tmp_path / "c")
    table[IDS] = 0
    client.restore(tmp_path / "c")
    assert (table[:] == 1).all()


def test_resharding_survives_a_kill_in_its_middle(start):
    cluster = start(3)
    with Counting(cluster.addresses) as counting:
        client = embank.connect(cluster.addresses)
        client.create_table("ballast", 300_000, 64)
        first, second, _ = cluster.addresses
        killer = threading.Timer(0.1, cluster.kill, [second])
        added = [cluster.add(), cluster.add()]
        killer.start()
        assert client.add_shards(added) > 0
        killer.join()
        cluster.await_protection(4)
        client.remove_shards([first, second])
        cluster.start(second)
        counting.advance()
        assert cluster.members() == cluster.addresses[2:]
        assert cluster.status()["unprotected_partitions"] == 0
        with pytest.raises(embank.FailedPreconditionError, match="two copies need two shards"):
            client.remove_shards(added)


def stop_all_and_start(cluster):
    assert set(cluster.kill(*cluster.addresses, how=signal.SIGTERM)) == {0}
    for address in cluster.addresses:
        cluster.start(address)


def test_a_rolling_restart_needs_no_failover_and_stopping_all_keeps_the_rows(start, tmp_path):
    cluster = start(0, "--lease", "3s")
    for number in range(3):
        cluster.add("--data-dir", tmp_path / str(number))
    with Counting(cluster.addresses) as counting:
        for address in cluster.addresses:
            assert cluster.kill(address, how=signal.SIGTERM) == [0]
            cluster.start(address)
            cluster.await_protection(3)
        assert cluster.status()["failovers"] == 0
        stop_all_and_start(cluster)
        counting.advance()
        cluster.await_protection(3)
        cluster.kill(cluster.addresses[0])
        counting.advance()


@pytest.mark.parametrize("killed", range(3))
def test_a_planned_stop_just_after_a_kill_keeps_the_last_copies(start, tmp_path, killed):
    cluster = start(0)
    for number in range(3):
        cluster.add("--data-dir", tmp_path / str(number))
    table = embank.connect(cluster.addresses).create_table("t", 600, 1)
    table[IDS] = 3
    both = cluster.addresses[killed], cluster.addresses[killed - 1]
    cluster.kill(both[0])
    assert cluster.kill(both[1], how=signal.SIGTERM) == [0]
    for address in both:
        cluster.start(address)
    assert (table[IDS] == 3).all()


def test_without_room_a_partition_stays_unprotected_and_status_says_so(start):
    cluster = start(3, "--memory-limit", "30MB")
    client = embank.connect(cluster.addresses)
    table = client.create_table("t", 140_000, 64, optimizer=embank.SGD(1))
    assert sum(one["memory_used"] for one in cluster.status()["shards"]) == 2 * 140_000 * 256
    table[IDS] = 7
    cluster.kill(cluster.addresses[0])
    eventually(lambda: any("no shard has room" in one for one in cluster.status()["problems"]))
    assert cluster.status()["unprotected_partitions"] > 0
    assert (table[IDS] == 7).all()
    cluster.start(cluster.addresses[0])
    cluster.await_protection(3)


def test_a_full_cluster_refuses_new_rows_and_keeps_both_copies(start, tmp_path):
    cluster = start(0, "--memory-limit", "20MB")
    for number in range(2):
        cluster.add("--data-dir", tmp_path / str(number))
    table = embank.connect(cluster.addresses).create_table("t", None, 64, optimizer=embank.SGD(1))
    with pytest.raises(MemoryError, match="evict or delete rows"):
        for step in range(100):
            table[np.arange(2000) + 2000 * step] = 1
    table[np.arange(2000 * step)] = 2
    stop_all_and_start(cluster)
    cluster.await_protection(2)
    cluster.kill(cluster.addresses[0])
    assert (table[np.arange(2000 * step)] == 2).all()


def test_a_data_directory_of_format_3_serves_without_its_store(shards, tmp_path):
    # The only member of the cluster "sample". Its catalog, of format 1, is in the file too.
    folder = shutil.copytree(ROOT / "tests/golden/data-directory-3", tmp_path / "data")
    assert (folder / "rows").read_bytes()[12:16] == struct.pack("<I", 3)
    refused = subprocess.run(
        [BINARY, "serve", "--listen=127.0.0.1:0", "--data-dir", folder],
        capture_output=True,
        text=True,
    )
    assert 'saved by a shard with --replicas 2 and --name "sample"' in refused.stderr
    flags = ["--replicas=2", "--name=sample", f"--etcd=unix:{tmp_path}/none", "--data-dir", folder]
    client = embank.connect(shards.start("127.0.0.1:0", *flags))
    assert client.table("dense")[:].tolist() == [[i, -i] for i in range(8)]
    assert client.table("growing")[[-5, 2**40]].tolist() == [[1], [2]]
    assert (client.table("growing").stored_rows, client.table("growing").step) == (2, 1)


def test_reset_forgets_a_cluster_only_once_its_members_are_gone(start):
    cluster = start(2)
    embank.connect(cluster.addresses).create_table("t", 10, 1)
    assert "still answers" in cluster.command("reset", *cluster.store, "--yes").stderr
    cluster.kill(*cluster.addresses)
    for address in cluster.addresses:
        cluster.start(address)
    with pytest.raises(embank.DataLossError, match="embank reset"):
        embank.connect(cluster.addresses).tables()
    assert "add --yes" in cluster.command("reset", *cluster.store).stderr
    assert cluster.command("reset", *cluster.store, "--yes").returncode == 0
    eventually(lambda: {one["state"] for one in cluster.status()["shards"]} == {"blank"})
    assert embank.connect(cluster.addresses).tables() == []


def test_shards_of_one_copy_and_of_two_do_not_mix(start, shards):
    cluster, single = start(2), shards.start()
    with pytest.raises(embank.FailedPreconditionError, match="same --replicas and --name"):
        embank.connect([*cluster.addresses, single])
    with pytest.raises(embank.FailedPreconditionError, match="not started with --replicas 2"):
        embank.connect(cluster.addresses).add_shards(single)
    with pytest.raises(embank.FailedPreconditionError, match="was started with --replicas 2"):
        embank.connect(single).add_shards(start(1).addresses)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("serve --replicas 2", "need --etcd"),
        ("serve --replicas 3", "not from 1 to 2"),
        ("serve --etcd 127.0.0.1:1 --name a", "need --replicas 2"),
        ("serve --replicas 2 --etcd http://127.0.0.1:1 --name a", "as HOST:PORT"),
        ("serve --replicas 2 --etcd 127.0.0.1:1 --name a/b", "--name"),
        ("serve --replicas 2 --etcd 127.0.0.1:1 --name a --lease 2", "such as 2s"),
        ("local --shards 1 --replicas 2", "at least two shards"),
    ],
)
def test_wrong_flags_are_refused_by_name(start, words, cause):
    done = start(0).command(*words.split())
    assert done.returncode == 2
    assert cause in done.stderr


def test_a_local_cluster_needs_no_etcd_and_outlives_a_shard():
    with (
        embank.LocalCluster(3, replicas=2, lease=1) as cluster,
        Counting(cluster.addresses) as counting,
    ):
        os.kill(cluster.pids[0], signal.SIGKILL)
        counting.advance()


def test_the_plan_counts_both_copies_and_a_spare():
    plan = embank.plan(1_000_000, 64, optimizer="sgd", shard_memory="140MB", replicas=2)
    assert (plan["table_bytes"], plan["shards"], plan["shards_with_a_spare"]) == (512_000_000, 4, 5)

"""Saves and restores on shards that have little or no memory to spare."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import embank
from checkpoints import counter, status_of
from stores import Gate, url


def start(shards, *limits):
    return [shards.start("127.0.0.1:0", "--memory-limit", limit) for limit in limits]


@contextlib.contextmanager
def meanwhile(*jobs):
    """Repeats each job on a thread of its own."""
    stop = threading.Event()

    def repeat(job):
        while not stop.is_set():
            job()

    with ThreadPoolExecutor(len(jobs)) as pool:
        running = [pool.submit(repeat, job) for job in jobs]
        try:
            yield
        finally:
            stop.set()
        for one in running:
            one.result()


def fill_up(table, first=0):
    """Adds keys until not even a few more fit, and returns them all."""
    for batch in (4096, 64, 1):
        with contextlib.suppress(MemoryError):
            while True:
                ids = np.arange(first, first + batch)
                first += batch
                table[ids] = np.repeat(ids[:, None] % 1000, table.dim, 1)
    return np.sort(table.keys())


def test_a_restore_under_live_trainers_never_runs_out_of_memory(shards, tmp_path):
    addresses = start(shards, "25MB")
    client = embank.connect(addresses)
    counter(client, rows=250_000, dim=16)  # 16 MB.
    client.save(tmp_path)
    ids = np.arange(50_000)
    ones = np.ones((len(ids), 16), np.float32)

    def trainer(rank):
        own = embank.connect(addresses, timeout=60)
        handle = own.table("t")
        # The third waits for a rank that never comes.
        writer = own.group("late", rank=0, world_size=2) if rank == 2 else own

        def step():
            try:
                writer.update_many([(handle, ids, ones)])
            except embank.StaleClientError:
                own.reconnect()
            except embank.NotFoundError:
                assert dropping.is_set()

        return step

    dropping = threading.Event()
    with meanwhile(*map(trainer, range(3))):
        for _ in range(20):
            client.restore(tmp_path)
        dropping.set()
        client.drop_table("t")
        # The waiting part has let go of the table, or this would not fit.
        assert not counter(client, "next", rows=250_000, dim=16)[:100].any()


@pytest.mark.parametrize(
    ("limits", "dim", "optimizer"),
    [
        (["4MB"], 1, embank.SGD(1)),
        (["8MB"] * 2, 16, embank.Adagrad()),
        (["3MB"] * 3, 300, embank.SparseAdam()),
        (["3MB", "9MB"], 8, embank.RowWiseAdagrad()),
    ],
)
@pytest.mark.parametrize("lost", [False, True])
def test_a_full_cluster_restores_its_own_checkpoint(shards, tmp_path, limits, dim, optimizer, lost):
    addresses = start(shards, *limits)
    client = embank.connect(addresses[0])
    client.add_shards(addresses)
    dense = [client.create_table(f"dense {i}", 300, 4, seed=i) for i in range(20)]
    first_rows = dense[7][:]
    growing = client.create_table("growing", None, dim, optimizer=optimizer)
    keys = fill_up(growing)
    for table in dense:  # The marks take the shards past their limits.
        table[[0]] = table[[0]]
    client.save(tmp_path)
    if lost:
        shards.kill(addresses[-1])
        shards.start(addresses[-1], "--memory-limit", limits[-1])
        client = embank.connect(addresses)
    healing = lost and len(limits) > 1
    with pytest.warns(match="lost a shard") if healing else contextlib.nullcontext():
        client.restore(tmp_path)
    growing = client.table("growing")
    assert np.array_equal(np.sort(growing.keys()), keys)
    assert np.array_equal(growing[keys][:, -1], keys % 1000)
    assert np.array_equal(client.table("dense 7")[:], first_rows)


def test_dense_tables_that_fill_a_shard_to_the_byte_are_restored(shards, tmp_path):
    client = embank.connect(start(shards, "2000000"))
    tables = [counter(client, f"t{i}", rows=1250, dim=4) for i in range(100)]
    client.update_many([(table, [1], np.ones((1, 4))) for table in tables])
    client.save(tmp_path)
    client.update_many([(table, [1], np.ones((1, 4))) for table in tables])
    client.restore(tmp_path)
    client.restore(tmp_path, tables=["t5"])
    assert all(table[1][0] == -1 for table in tables)


def test_another_table_cannot_take_the_room_of_one_that_is_being_restored(shards, tmp_path):
    addresses = start(shards, "20MB")
    client, other = embank.connect(addresses), embank.connect(addresses)
    table = counter(client, rows=None, dim=16)
    ids = np.arange(100_000)
    table[ids] = 1
    client.save(tmp_path)
    greedy = counter(other, "greedy", rows=None, dim=16)
    first = len(fill_up(greedy)) + 10_000

    def grow():
        with pytest.raises(MemoryError):
            greedy[np.arange(first, first + 60_000)] = 1

    with meanwhile(grow):
        for _ in range(10):
            client.restore(tmp_path)
    assert (table[ids] == 1).all()


def test_shards_with_unequal_limits_get_shares_that_fit(client, shards, tmp_path):
    counter(client, rows=100_000, dim=16)[:] = 3  # 6.4 MB.
    client.save(tmp_path)
    addresses = start(shards, "2MB", "6MB")
    with pytest.warns(match="memory limits"), embank.connect(addresses) as fresh:
        fresh.restore(tmp_path)
        assert (fresh.table("t")[:] == 3).all()
    assert [shard["partitions"] for shard in status_of(addresses)["shards"]] == [64, 192]


@pytest.mark.parametrize("grow", [False, True])
@pytest.mark.parametrize("together", [False, True])
def test_without_spare_memory_a_trainer_waits_for_the_save_beyond_its_timeout(
    shards, tmp_path, grow, together
):
    addresses = start(shards, "2000000")
    client = embank.connect(addresses, timeout=0.5)
    table = counter(client, rows=None if grow else 125_000)
    ids = fill_up(table) if grow else np.arange(125_000)
    before = table[ids]
    writer = client.group("one", rank=0, world_size=1) if together else client

    gate = Gate()
    saving = client.save_async(url(tmp_path / "saved"), storage_options={"gate": gate})
    threading.Timer(1.5, gate.opened.set).start()
    writer.update_many([(table, ids, np.ones((len(ids), 4)))])
    assert gate.opened.is_set()
    saving.result()
    assert np.array_equal(table[ids], before - 1)
    client.restore(tmp_path / "saved")
    assert np.array_equal(table[ids], before)

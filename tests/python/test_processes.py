"""Threads, signals, pickles, forks and exits."""

import multiprocessing
import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import embank
from conftest import frozen, output_of, python
from polling import eventually


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def test_other_threads_run_while_a_call_waits(cluster, table):
    with ThreadPoolExecutor(1) as pool:
        with frozen(cluster.pids[0]):
            call = pool.submit(table.lookup, np.arange(100))
            time.sleep(0.2)
            assert call.running()
        assert call.result()[99, 0] == 99


def test_threads_lose_no_update(table):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: table.update([0, 50], -np.ones((2, 4))), range(400)))
    assert table[[0, 50]][:, 0].tolist() == [400, 450]


CALLS = {
    "lookup": lambda table: table[:],
    "update": lambda table: table.update(np.arange(100), np.zeros((100, 4))),
    "result": lambda table: table.update_async(np.arange(100), np.zeros((100, 4))).result(),
    "create": lambda table: table.client.create_table("new", 1000, 2),
    "open": lambda table: table.client.table("t"),
}


@pytest.mark.parametrize("shard", range(3))
@pytest.mark.parametrize("call", [*CALLS, "connect"])
def test_ctrl_c_interrupts_a_waiting_call_within_a_second(cluster, table, call, shard):
    waiting = CALLS.get(call, lambda _: embank.connect(cluster.addresses[shard]))
    with frozen(cluster.pids[shard]):
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        start = time.monotonic()
        with pytest.raises(KeyboardInterrupt) as raised:
            waiting(table)
        assert time.monotonic() - start < 1.1
    if call in ("lookup", "update"):
        assert raised.value.maybe_applied == (call == "update")
    assert table[:][99, 0] == 99


def test_a_signal_handler_that_does_not_raise_lets_the_call_finish(cluster, table):
    os.kill(cluster.pids[0], signal.SIGSTOP)
    before = signal.signal(signal.SIGUSR1, lambda *_: os.kill(cluster.pids[0], signal.SIGCONT))
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGUSR1)).start()
    assert table[:][99, 0] == 99
    signal.signal(signal.SIGUSR1, before)


def test_handles_pickle_into_another_process(cluster, client, table):
    code = """
        import pickle, sys
        client, table = pickle.loads(bytes.fromhex(sys.argv[1]))
        client.update_many([(table, [5], [[1, 2, 3, 4]])])
    """
    pickled = pickle.dumps((client, table))
    assert len(pickled) < 1000
    output_of(python(code, pickled.hex()))
    assert table[5].tolist() == [4, 3, 2, 1]

    client.create_table("t", 100, 4, replace=True)
    with pytest.raises(KeyError, match="replaced"):
        pickle.loads(pickled)[1][5]


def test_a_pickle_shares_its_client_until_that_is_closed(client, table):
    pickled = pickle.dumps(table)
    assert pickle.loads(pickled).client is client
    client.close()
    first, second = pickle.loads(pickled), pickle.loads(pickled)
    assert first.client is second.client is not client
    assert first[5].tolist() == [5] * 4


def test_a_spawned_pool_takes_a_table(table):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert [rows[0] for rows in pool.map(table.lookup, [3, 4])] == [3, 4]


class Rows(torch.utils.data.Dataset):
    def __init__(self, table, calls):
        self.table, self.calls = table, calls

    def __len__(self):
        return 20

    def __getitem__(self, index):
        return self.table[index] if self.calls else index


def test_a_forking_data_loader_does_no_harm(cluster, table):
    pending = table.lookup_async([1])
    loader = torch.utils.data.DataLoader(
        Rows(table, calls=False), batch_size=5, num_workers=2, multiprocessing_context="fork"
    )
    for _ in range(3):
        for ids in loader:
            table.update(ids, np.ones((5, 4)))
    assert table[19][0] == 16 and pending.result().shape == (1, 4)
    assert all(map(is_running, cluster.pids))


def test_a_call_in_a_forked_worker_fails_at_once_with_advice(table):
    loader = torch.utils.data.DataLoader(
        Rows(table, calls=True), num_workers=1, multiprocessing_context="fork", timeout=5
    )
    with pytest.raises(embank.Error, match=r"forked.*spawn"):
        next(iter(loader))
    assert table[3][0] == 3


def test_a_forked_child_that_exits_normally_leaves_the_parent_whole():
    code = """
        import os, sys, embank
        with embank.LocalCluster(2) as cluster, embank.connect(cluster.addresses) as client:
            table = client.create_table("t", 99, 1, init=embank.Constant(7))
            table.assign_async([1], [[7]])
            pending = table.lookup_async(range(99))
            if os.fork() == 0:
                sys.exit()
            print(os.wait()[1], table[:].sum(), pending.result().sum())
    """
    assert output_of(python(code)) == "0 693.0 693.0\n"


def test_exiting_finishes_background_writes_and_survives_daemon_threads(cluster, table):
    code = """
        import sys, threading, embank
        table = embank.connect(sys.argv[1]).table("t")
        def read():
            while True:
                table[:]
        for _ in range(3):
            threading.Thread(target=read, daemon=True).start()
        for _ in range(50):
            table.update_async([60], [[1] * 4])
    """
    output_of(python(code, cluster.addresses[0]))
    assert table[60][0] == 10


@pytest.mark.parametrize("ending", ["os.kill(os.getpid(), 9)", "sys.exit()"])
def test_local_shards_die_with_their_parent_though_its_child_lives(ending):
    code = f"""
        import os, sys, embank
        pids = embank.LocalCluster(2).pids
        if os.fork() == 0:
            sys.stdin.read()
            os._exit(0)
        print(*pids, flush=True)
        {ending}
    """
    with python(code, stdin=-1) as parent:
        pids = parent.stdout.readline().split()
        assert len(pids) == 2
        eventually(lambda: not any(map(is_running, pids)), seconds=10)


def test_local_shards_outlive_the_thread_that_started_them_and_end_when_closed():
    with ThreadPoolExecutor(1) as pool:
        cluster = pool.submit(embank.LocalCluster, 2).result()
    time.sleep(0.2)
    assert embank.connect(cluster.addresses, timeout=2).tables() == []
    with frozen(cluster.pids[1]):
        assert embank.connect(cluster.addresses[0], timeout=2)
        with pytest.raises(TimeoutError):
            embank.connect(cluster.addresses[1], timeout=0.2)
    cluster.close()
    assert not any(map(is_running, cluster.pids))

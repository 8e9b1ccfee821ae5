"""What background calls and shared outputs do when a shard or the program is in trouble."""

import os
import resource
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import embank
from conftest import frozen, python


@pytest.fixture
def shard():
    with embank.LocalCluster(1) as cluster:
        yield cluster


def numbered(cluster, timeout):
    table = embank.connect(cluster.addresses, timeout=timeout).create_table("t", 4096, 64)
    table[:] = np.arange(1, 4097)[:, None].repeat(64, axis=1)
    return table


def test_a_shard_out_of_descriptors_does_not_write_into_an_earlier_result(shard):
    table, pid = numbered(shard, 10), shard.pids[0]
    kept = table[:1000]
    if (child := os.fork()) == 0:  # After a fork, outputs go to a new file.
        os._exit(0)
    os.waitpid(child, 0)
    lowest_free = min(set(range(999)) - {int(fd.name) for fd in Path(f"/proc/{pid}/fd").iterdir()})
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (lowest_free, limits[1]))
    assert table[2000:3000][:, 0].tolist() == list(range(2001, 3001))
    assert kept[:, 0].tolist() == list(range(1, 1001))
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)


def test_a_failed_lookup_into_a_view_leaves_the_rest_of_the_array(shard):
    table = numbered(shard, 1)
    rows = table[:]
    with frozen(shard.pids[0]), pytest.raises(TimeoutError):
        table.lookup([1, 2], out=rows[:2])
    assert rows[2:, 0].tolist() == list(range(3, 4097))


@pytest.mark.parametrize("call", ["flush", "prefetch", "write", "close"])
def test_ctrl_c_ends_a_wait_behind_a_background_write(shard, call):
    table = numbered(shard, 20)
    wait = {
        "flush": table.client.flush,
        "prefetch": lambda: table.prefetch([1]).result(),
        "write": lambda: table.assign([1], np.ones((1, 64))),
        "close": table.client.close,
    }[call]
    with frozen(shard.pids[0]):
        write = table.update_async([1], np.ones((1, 64)))
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        start = time.monotonic()
        with pytest.raises(KeyboardInterrupt):
            wait()
        assert time.monotonic() - start < 10
    write.result()


def test_a_failed_write_whose_handle_lives_until_exit_is_reported(shard):
    process = python(
        """
        import sys, embank
        table = embank.connect(sys.argv[1]).create_table("t", 9, 1)
        handle = table.update_async([1], [[float("nan")]])
        sys.stderr = sys.stdout
        """,
        shard.addresses[0],
    )
    assert "background write failed" in process.communicate(timeout=60)[0]

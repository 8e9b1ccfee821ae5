"""`save_async`: what it holds, what waits for it, and who hears of its failure."""

import gc
from pathlib import Path

import numpy as np
import pytest

import embank
from checkpoints import COUNTED, IDS, ONES, counter
from conftest import output_of, python
from stores import Gate, url


@pytest.fixture
def gate():
    held = Gate()
    yield held
    held.opened.set()


def fail(client, folder):
    """Starts a save to a store that is full."""
    gate = Gate(OSError(28, "the store is full"), opened=True)
    return client.save_async(url(folder), storage_options={"gate": gate})


def test_it_holds_exactly_its_step_while_training_goes_on(client, gate, tmp_path):
    dense, keys = counter(client, "dense"), counter(client, "keys", None)
    for table in (dense, keys):
        table.update(IDS, ONES)
        table.update_async(IDS, ONES)
    extra = bytearray(b"step 2")
    saving = client.save_async(url(tmp_path), extra, storage_options={"gate": gate})
    extra[:] = b"later!"
    for table in (dense, keys):
        table.update_async(IDS, ONES)
    keys.update([500], ONES[:1])
    assert keys.delete(IDS[:10]) == 10
    client.flush()
    assert (dense[:] == -3).all() and not saving.done()
    with pytest.raises(TimeoutError):
        saving.result(timeout=0)

    gate.opened.set()
    assert isinstance(saving, embank.Pending) and saving.result() is None
    assert client.restore(tmp_path) == b"step 2"
    assert (dense[:] == -2).all() and (keys[IDS] == -2).all()
    assert keys.keys().tolist() == IDS.tolist() and (dense.step, keys.step) == (2, 2)


def test_each_of_many_saves_holds_its_own_step(client, tmp_path):
    table, ids, ones = counter(client, rows=4000, dim=256), np.arange(4000), np.ones((4000, 256))
    for step in range(1, 13):
        table.update(ids, ones)
        if step % 3 == 0:
            client.save_async(tmp_path / str(step), incremental=step > 3)
    for step in (12, 9, 6, 3):  # The first restore waits for the last save.
        client.restore(tmp_path / str(step))
        assert (table[:] == -step).all() and table.step == step


def test_close_waits_for_a_save_that_was_dropped(client, table, tmp_path):
    with embank.connect(client.addresses) as saver:
        saver.save_async(url(tmp_path), b"whole")
    assert embank.read_extra(tmp_path) == b"whole"


def test_a_save_outlives_its_client(client, table, gate, tmp_path):
    saving = embank.connect(client.addresses).save_async(
        url(tmp_path), storage_options={"gate": gate}
    )
    gc.collect()
    gate.opened.set()
    saving.result()
    embank.inspect_checkpoint(tmp_path, verify=True)


def test_result_raises_the_failure_with_its_cause_and_then_nobody_else_does(
    client, table, tmp_path
):
    saving = fail(client, tmp_path / "a")
    for _ in range(2):
        with pytest.raises(OSError, match="the store is full") as raised:
            saving.result()
        assert raised.value.errno == 28 and raised.value.__cause__.errno == 28
    client.save(tmp_path / "b")


@pytest.mark.parametrize("call", ["save", "save_async", "close"])
def test_an_unseen_failure_is_raised_once_and_never_by_training(client, table, tmp_path, call):
    client.save(tmp_path / "good")
    saver = embank.connect(client.addresses)
    fail(saver, tmp_path / "bad")
    saver._connection.saves.wait()
    saver.table("t").update(IDS, ONES)
    saver.flush()
    saver.reconnect()
    with pytest.raises(OSError, match=r"earlier background save failed.*the store is full"):
        getattr(saver, call)(*([] if call == "close" else [tmp_path / "good"]))
    saver.close()
    assert np.array_equal(table[:], np.array(COUNTED) - 1)


def test_a_restore_warns_of_an_unseen_failure_and_goes_on(client, table, tmp_path):
    client.save(tmp_path / "good")
    table.update(IDS, ONES)
    fail(client, tmp_path / "bad")
    with pytest.warns(UserWarning, match=r"earlier background save failed.*the store is full"):
        client.restore(tmp_path / "good")
    assert table[:].tolist() == COUNTED
    client.save(tmp_path / "next")


LATE = """
    import atexit, sys, threading, time

    def save(name, gate):
        client.save_async(url(f"{sys.argv[1]}/{name}"), storage_options={"gate": gate})

    if sys.argv[2] == "handler":  # It runs after embank's, which is registered later.
        atexit.register(lambda: save("late", Slow(opened=True)))

    import embank
    from stores import Gate, url

    class Slow(Gate):
        def enter(self):
            time.sleep(0.1)
            super().enter()

    def save_during_the_wait():
        time.sleep(0.3)
        save("late", Slow(opened=True))
        first.opened.set()

    client, first = embank.connect(sys.argv[3]), Gate()
    if sys.argv[2] == "thread":
        save("first", first)
        threading.Thread(target=save_during_the_wait).start()
"""


@pytest.mark.parametrize("starter", ["thread", "handler"])
def test_the_exit_waits_for_a_save_that_starts_during_it(client, table, tmp_path, starter):
    process = python(LATE, tmp_path, starter, client.addresses[0], cwd=Path(__file__).parent)
    try:
        assert process.communicate(timeout=60) == ("", "") and process.returncode == 0
    finally:
        process.kill()
    embank.inspect_checkpoint(tmp_path / "late", verify=True)


EXITING = """
    import concurrent.futures, sys, threading, time
    import embank
    from stores import Gate, url

    class Late(Gate):
        def enter(self):
            while not exiting.is_set():
                time.sleep(0.01)
            time.sleep(0.1)
            pool.submit(int).result()  # As a store does to look up a host.
            super().enter()

    exiting, pool = threading.Event(), concurrent.futures.ThreadPoolExecutor(1)
    gate = Late(OSError("the store is full") if sys.argv[2] == "fails" else None, opened=True)
    client = embank.connect(embank.LocalCluster(1).addresses)
    client.create_table("t", 100, 4)
    saving = client.save_async(url(sys.argv[1]), b"whole", storage_options={"gate": gate})
    exiting.set()
"""


def test_the_interpreters_exit_waits_for_a_save_that_needs_python(tmp_path):
    output_of(python(EXITING, tmp_path, "works", cwd=Path(__file__).parent))
    assert embank.inspect_checkpoint(tmp_path, verify=True).extra_bytes == len(b"whole")


def test_a_failure_at_exit_is_printed(tmp_path):
    errors = python(EXITING, tmp_path, "fails", cwd=Path(__file__).parent).communicate()[1]
    assert "background save failed" in errors and "the store is full" in errors
    assert embank.latest_checkpoint(tmp_path) is None


@pytest.mark.parametrize("rows", [2000, None])
def test_a_save_fails_if_a_shard_forgets_the_moment_and_then_leaves(shards, tmp_path, gate, rows):
    flags = ("--data-dir", tmp_path / "data")
    addresses = [shards.start(), shards.start("127.0.0.1:0", *flags)]
    client = embank.connect(addresses)
    counter(client, "first")  # The save is held up while it writes this one.
    table = counter(client, rows=rows)
    table.update(np.arange(2000), np.ones((2000, 4)))
    saving = client.save_async(url(tmp_path / "saved"), storage_options={"gate": gate})
    gate.reached.wait()
    table.update(np.arange(2000), np.ones((2000, 4)))
    shards.processes[addresses[1]].terminate()
    shards.processes[addresses[1]].wait()
    shards.start(addresses[1], *flags)
    embank.connect(addresses).remove_shards([addresses[1]])
    gate.opened.set()
    with pytest.raises(TimeoutError, match="snapshot"):
        saving.result()

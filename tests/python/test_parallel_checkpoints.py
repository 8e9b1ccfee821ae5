"""Saves and restores that ranks share. The ranks are threads here."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import embank
from checkpoints import COUNTED, counter
from conftest import output_of, python
from stores import Gate, url

RANKS = 3


def on_all_ranks(addresses, work):
    """Runs `work(client, parallel)` on each rank, and returns their futures once all have ended."""
    messages, barrier = [b""] * RANKS, threading.Barrier(RANKS, timeout=120)

    def run(rank):
        def all_gather(message):
            messages[rank] = message
            barrier.wait()
            gathered = list(messages)
            barrier.wait()
            return gathered

        with embank.connect(addresses) as client:
            return work(client, embank.Parallel(rank, RANKS, all_gather))

    with ThreadPoolExecutor(RANKS) as pool:
        return [pool.submit(run, rank) for rank in range(RANKS)]


@pytest.mark.parametrize("background", [False, True])
def test_each_rank_writes_and_reads_a_share_of_the_files(client, tmp_path, background):
    rows = np.random.default_rng(0).standard_normal((3000, 64), np.float32)
    tables = [counter(client, str(i), None if i % 2 else 3000, 64) for i in range(6)]
    for number, table in enumerate(tables):
        table[np.arange(3000)] = rows + number

    def save(own, parallel):
        log = []
        options = {"parallel": parallel, "storage_options": {"log": log}}
        if background:
            own.save_async(url(tmp_path), b"rank %d" % parallel.rank, **options).result()
        else:
            own.save(url(tmp_path), b"rank %d" % parallel.rank, **options)
        return {name for name in log if name.endswith(".safetensors")}

    def restore(own, parallel):
        log = []
        extra = own.restore(url(tmp_path), parallel=parallel, storage_options={"log": log})
        assert extra == b"rank 0" and np.array_equal(own.table("0")[:], rows)
        return {name for name in log if name.endswith(".safetensors")}

    with embank.LocalCluster(2) as other:
        for addresses, work in ((client.addresses, save), (other.addresses, restore)):
            shares = [rank.result() for rank in on_all_ranks(addresses, work)]
            files = {str(path) for path in tmp_path.glob("*.safetensors")}
            assert set().union(*shares) == files and all(set() < one < files for one in shares)
        client.restore(tmp_path)  # One client alone can read it too.
        for restored in (client, embank.connect(other.addresses)):
            for number, table in enumerate(restored.tables()):
                assert np.array_equal(table[np.arange(3000)], rows + number)


def test_if_one_rank_cannot_write_all_fail_and_the_earlier_checkpoint_stays(client, tmp_path):
    for number in range(6):
        counter(client, str(number))
    client.save(tmp_path, b"earlier")

    def save(own, parallel):
        gate = Gate(OSError("the store is full") if parallel.rank == 1 else None, opened=True)
        own.save(url(tmp_path), b"later", parallel=parallel, storage_options={"gate": gate})

    for rank in on_all_ranks(client.addresses, save):
        with pytest.raises(embank.Error, match="the store is full"):
            rank.result()
    assert client.restore(tmp_path) == b"earlier"


def test_what_all_gather_raises_reaches_the_caller(client, table, tmp_path):
    client.save(tmp_path)

    def raising(error):
        def all_gather(message):
            raise error

        return embank.Parallel(0, 2, all_gather)

    def save_async(path, **options):
        client.save_async(path, **options).result()

    for call in (client.save, client.restore, save_async):
        foreign = ZeroDivisionError("rank 1 is gone")
        with pytest.raises(embank.Error, match="rank 1 is gone") as raised:
            call(tmp_path, parallel=raising(foreign))
        assert raised.value.__cause__ is foreign
        own = embank.DeadlineError("rank 1 is late")
        with pytest.raises(TimeoutError) as raised:
            call(tmp_path, parallel=raising(own))
        assert raised.value is own
        with pytest.raises(ValueError, match="the 2 ranks' bytes"):
            call(tmp_path, parallel=embank.Parallel(0, 2, lambda message: [message]))
    assert table[:].tolist() == COUNTED


def test_wrong_ranks_are_refused(client, tmp_path):
    with pytest.raises(ValueError, match=r"rank 2 is out of range \[0, 2\)"):
        embank.Parallel(2, 2, list)
    with pytest.raises(TypeError, match="all_gather"):
        embank.Parallel(0, 2, None)
    with pytest.raises(TypeError, match=r"embank\.Parallel"):
        client.save(tmp_path, parallel=4)


def test_true_needs_no_torch_alone_but_a_process_group_among_ranks(client, table, tmp_path):
    code = """
        import os, sys, embank
        client = embank.connect(sys.argv[1])
        os.environ.pop("WORLD_SIZE", None)
        client.save(sys.argv[2], b"alone", parallel=True)
        print(client.restore(sys.argv[2], parallel=True), "torch" in sys.modules)
        os.environ["WORLD_SIZE"] = "2"
        try:
            client.save(sys.argv[2], parallel=True)
        except RuntimeError as error:
            print(error)
    """
    first, second = output_of(python(code, client.addresses[0], tmp_path)).splitlines()
    assert first == "b'alone' False" and "init_process_group" in second

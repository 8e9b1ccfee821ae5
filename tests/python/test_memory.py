"""What many ranks and many clients leave on a shard."""

import os
import shutil
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
from google.protobuf import message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorSet

import embank
from conftest import ROOT
from polling import eventually
from watched import Watched, memory_of

MIB = 1 << 20
COUNTER = {"init": embank.Constant(0), "optimizer": embank.SGD(lr=1)}


class Stub:
    """Adds 1 to row 0 of the shard's first table, of dim 1, as a program in any language would."""

    def __init__(self, shard):
        # In a process of its own, because grpc_tools crashes one that has loaded TensorFlow.
        command = ["protoc", "--descriptor_set_out=/dev/stdout", "shard.proto"]
        described = subprocess.check_output(command, cwd=ROOT / "proto/embank/v1")
        classes = message_factory.GetMessages(FileDescriptorSet.FromString(described).file)
        self.pb = SimpleNamespace(**{one.__name__: one for one in classes.values()})
        self.shard = shard
        report = self.pb.DescribeReply.FromString(self.call("Describe", b""))
        self.generation, self.table = report.layout.generation, report.tables[0].entry.id

    def call(self, method, request):
        with self.shard.channel() as channel:
            return channel.unary_unary(f"/embank.v1.Shard/{method}")(request, timeout=30)

    def add_one(self, **write):
        part = {"table_id": self.table, "id_count": 1, "step": 1}
        rows = {"parts": [part], "ids": bytes(8), "values": struct.pack("<f", -1)}
        request = self.pb.WriteRequest(generation=self.generation, sequence=1, **write, **rows)
        self.call("Update", request.SerializeToString())


@pytest.mark.parametrize("transport", ["tcp", "grpc"])
def test_ranks_that_resend_while_one_is_late_hold_one_part_each(shards, transport):
    shard, ranks, rows = Watched(shards, "--memory-limit", "100MB"), 4, 8192
    embank.connect(shard.address).create_table("t", rows, 64, **COUNTER)  # A part is 2 MiB.

    def step(rank):
        with embank.connect(shard.address, 4.8, transport) as client:  # It resends after 0.6 s.
            group = client.group("job", rank=rank, world_size=ranks, reduce="sum")
            group.update(client.table("t"), range(rows), -np.ones((rows, 64)))

    with ThreadPoolExecutor(ranks) as pool:
        early = [pool.submit(step, rank) for rank in range(ranks - 1)]
        eventually(lambda: shard.metric("waiting_bytes") > 3 * 2 * MIB)
        time.sleep(1)
        assert (
            3 * 2 * MIB < embank.status(shard.address)["shards"][0]["waiting_bytes"] < 4 * 2 * MIB
        )
        step(ranks - 1)
        assert [one.result() for one in early] == [None] * 3
    eventually(lambda: shard.metric("calls_total", method="UpdateTogether") > ranks)
    assert shard.metric("waiting_bytes") == 0
    assert (embank.connect(shard.address).table("t")[:] == ranks).all()


def test_closed_clients_marks_expire_and_a_stubs_stay_and_no_late_write_applies_twice(shards):
    shard = Watched(shards, "--forget-writers-after", "1")
    table = embank.connect(shard.address).create_table("t", 1000, 1, **COUNTER)
    stub, empty, now = Stub(shard), shard.metric("memory_used_bytes"), int(time.time())
    stub.add_one(writer=1)
    stub.add_one(writer=2, begun=now)
    for _ in range(20):
        with embank.connect(shard.address) as client:
            client.table("t").update(range(1000), -np.ones((1000, 1)))
    assert shard.metric("table_marks") >= 2
    eventually(lambda: shard.metric("table_marks") == 1)
    assert shard.metric("memory_used_bytes") - empty == shard.metric("table_mark_bytes") < 100

    stub.add_one(writer=1)
    with pytest.raises(grpc.RpcError, match="no longer knows"):
        stub.add_one(writer=2, begun=now)
    table.update([0], [[-1]])
    assert table[0].tolist() == [2 + 20 + 1]


def test_a_data_directory_of_format_2_remembers_and_has_forgotten_what_it_did(shards, tmp_path):
    # Writers 1, 2 and 3 each added 1. Only 2 has expired, whose write began at 1000.
    folder = shutil.copytree(ROOT / "tests/golden/data-directory-2", tmp_path / "data")
    assert (folder / "rows").read_bytes()[12:16] == struct.pack("<I", 2)
    shard = Watched(shards, "--data-dir", folder)
    stub = Stub(shard)
    stub.add_one(writer=1)
    stub.add_one(writer=3, begun=4_000_000_000)
    with pytest.raises(grpc.RpcError, match="no longer knows"):
        stub.add_one(writer=2, begun=1000)
    assert embank.connect(shard.address).table("t")[0].tolist() == [3]


def test_a_full_shard_whose_marks_passed_its_limit_starts_again(shards, tmp_path):
    flags = ("--memory-limit", "2MiB", "--partitions", "4", "--data-dir", tmp_path)
    shard = Watched(shards, *flags)
    table, rows = embank.connect(shard.address).create_table("t", None, 16, **COUNTER), 0
    for size in (1000, 10):
        with pytest.raises(MemoryError):
            while True:
                table.update(range(rows, rows + size), -np.ones((size, 16)))
                rows += size
    writers = 0
    while shard.metric("memory_used_bytes") <= 2 * MIB + 4096:
        for _ in range(50):
            with embank.connect(shard.address) as client:
                client.table("t").update([0], -np.ones((1, 16)))
        writers += 50
    shard.process.terminate()
    assert shard.process.wait() == 0
    restarted = Watched(shards, *flags, address=shard.address)
    assert restarted.metric("table_marks") == writers + 1
    assert restarted.metric("memory_used_bytes") > 2 * MIB
    assert table[0][0] == 1 + writers and (table[range(1, rows)] == 1).all()


def test_idle_clients_on_this_host_give_their_pages_back(shards):
    shard, rows = Watched(shards), 16_384
    embank.connect(shard.address).create_table("t", rows, 64, **COUNTER)
    pids = (shard.process.pid, os.getpid())
    own = memory_of(os.getpid(), "RssShmem")
    with ExitStack() as stack:
        clients = [stack.enter_context(embank.connect(shard.address)) for _ in range(8)]
        kept = clients[0].table("t")[:1024]
        for client in clients:
            client.table("t").update(range(rows), client.table("t")[:] - 1)
        assert memory_of(shard.process.pid, "RssShmem") > 8 * MIB
        eventually(lambda: sum(memory_of(pid, "RssShmem") for pid in pids) < own + 2 * MIB)
        assert (kept == 0).all()
        assert all(
            (client.table("t")[:] == 1).all() and client.transports == ["shm"] for client in clients
        )


def test_shards_and_groups_use_the_fastest_transport(shards):
    old, new = Watched(shards, "--partitions", "4"), Watched(shards)
    client = embank.connect(old.address)
    table = client.create_table("t", 1000, 1, **COUNTER)
    client.group("job", rank=0, world_size=1).update(table, [1], [[1]])
    client.add_shards(new.address)
    eventually(lambda: old.metric("calls_total", method="UpdateTogether", transport="shm") == 1)
    assert new.metric("calls_total", method="Ship", transport="tcp") > 0
    assert (
        old.metric("calls_total", transport="grpc")
        == new.metric("calls_total", transport="grpc")
        == 0
    )

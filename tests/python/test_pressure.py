"""A shard under floods, and beside clients that stall."""

import resource
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import numpy as np
import pytest

import embank
from polling import eventually
from watched import Watched

MIB = 1 << 20
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


def dial(stack, address):
    host, port = address.split(":")
    return stack.enter_context(socket.create_connection((host, int(port))))


def frame(kind, flags, stream, payload):
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


def half_a_call(path):
    """HTTP/2 that announces a request of 60 MiB, and sends a kilobyte of it."""
    headers = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "a"}
    headers |= {"content-type": "application/grpc", "te": "trailers"}
    block = b"".join(
        b"\0" + bytes([len(key)]) + key.encode() + bytes([len(value)]) + value.encode()
        for key, value in headers.items()
    )
    start = struct.pack(">BI", 0, 60 * MIB) + bytes(1024)
    return PREFACE + frame(4, 0, 0, b"") + frame(1, 4, 1, block) + frame(0, 0, 1, start)


def half_a_tcp_call(path, size=60 * MIB):
    head = struct.pack("<IIHH", size, 0, len(path), 0)
    return b"EMBANK /1/plain-text\r\n\r\n" + head + path.encode() + bytes(1024)


def train(address, table_name, steps, transport="grpc"):
    """Steps of 2 MiB, on a new connection."""
    with embank.connect(address, transport=transport) as client:
        table = client.table(table_name)
        for _ in range(steps):
            table.update(range(8192), -np.ones_like(table[:8192]))
        return table[:8192]


@pytest.fixture
def shard(shards):
    watched = Watched(shards, "--memory-limit", "256MiB")
    with embank.connect(watched.address) as client:
        client.create_table("t", 100_000, 64, init=embank.Constant(0), optimizer=embank.SGD(lr=1))
    return watched


def test_a_flood_of_large_requests_waits_and_takes_bounded_memory(shard):
    before, request = shard.peak_bytes(), b"\x7a\x80\x80\x80\x0f" + bytes(30 * MIB)

    def send(_):
        with shard.channel() as channel, pytest.raises(grpc.RpcError) as error:
            channel.unary_unary("/embank.v1.Shard/Update")(request, timeout=120)
        return error.value.code().name

    with ThreadPoolExecutor(32) as pool:
        codes = pool.map(send, range(32))  # 960 MiB
        assert (train(shard.address, "t", 3) == 3).all()
        assert set(codes) <= {"DATA_LOSS", "INVALID_ARGUMENT", "CANCELLED"}
    assert shard.peak_bytes() - before < 200 * MIB
    eventually(lambda: shard.metric("in_flight_bytes") == shard.metric("waiting_calls") == 0)


@pytest.mark.parametrize("transport", ["tcp", "grpc"])
def test_a_flood_of_trainers_loses_no_update(shard, transport):
    before, gradients = shard.peak_bytes(), -np.ones((60_000, 64), np.float32)  # 15 MB

    def step(_):
        with embank.connect(shard.address, transport=transport, timeout=120) as client:
            table = client.table("t")
            table.update(range(60_000), gradients)
            table[:60_000]

    with ThreadPoolExecutor(24) as pool:
        list(pool.map(step, range(24)))
    assert shard.peak_bytes() - before < 200 * MIB
    assert (embank.connect(shard.address).table("t")[:60_000] == 24).all()


def test_idle_and_stalled_connections_starve_no_one(shard):
    with ExitStack() as stack:
        for _ in range(100):
            dial(stack, shard.address)
            dial(stack, shard.address).sendall(PREFACE[:10])
            dial(stack, shard.address).sendall(half_a_call("/embank.v1.Shard/Update"))
            dial(stack, shard.address).sendall(half_a_call("/grpc.health.v1.Health/Check"))
            dial(stack, shard.metrics_address).sendall(b"GET /metr")
        eventually(lambda: shard.metric("shed_calls_total", reason="busy") > 0)
        assert (train(shard.address, "t", 20) == 20).all()
        assert shard.metric("shed_calls_total", reason="slow") > 0
        with shard.channel() as channel:
            assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=30)
        assert shard.get("/readyz")[0] == 200
        shard.process.terminate()
        assert shard.process.wait() == 0


def test_stalled_tcp_connections_starve_no_one_and_hold_up_no_stop(shard):
    with ExitStack() as stack:
        for _ in range(100):
            dial(stack, shard.address).sendall(b"EMBANK")
            dial(stack, shard.address).sendall(half_a_tcp_call("/embank.v1.Shard/Update"))
            dial(stack, shard.address).sendall(half_a_tcp_call("/no/Such", 2**32 - 1))
        eventually(lambda: shard.metric("shed_calls_total", reason="busy") > 0)
        assert (train(shard.address, "t", 20, "tcp") == 20).all()
        assert shard.metric("shed_calls_total", reason="slow") > 0
        shard.process.terminate()
        assert shard.process.wait() == 0


@pytest.mark.parametrize("port", ["address", "metrics_address"])
def test_a_shard_outlives_running_out_of_descriptors(request, port, capfd):
    shard = request.getfixturevalue("shard")  # capfd hears only a process that starts in the test.
    resource.prlimit(shard.process.pid, resource.RLIMIT_NOFILE, (120, 120))
    with ExitStack() as stack:
        for _ in range(150):
            dial(stack, getattr(shard, port))
        eventually(lambda: dial(stack, shard.address).recv(1) == b"")  # It is turned away.
        if port == "address":
            assert shard.get("/healthz")[0] == 200
    assert (train(shard.address, "t", 2) == 2).all()
    assert shard.get("/readyz")[0] == 200
    assert len(capfd.readouterr().err) < 1000


def test_clients_that_never_read_their_replies_starve_no_one(shard):
    done = threading.Event()

    def questions():
        yield from [b"\x22\x0fembank.v1.Shard"] * 2000  # For that symbol's file.
        done.wait()

    with ExitStack() as stack:
        stack.callback(done.set)
        path = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
        unread = [
            stack.enter_context(shard.channel()).stream_stream(path)(questions()) for _ in range(8)
        ]
        assert (train(shard.address, "t", 3) == 3).all()
        assert all(b"shard.proto" in next(answers) for answers in unread)

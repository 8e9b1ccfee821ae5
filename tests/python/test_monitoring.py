"""Metrics and health. tests/deploy/ reads them with Prometheus and grpcurl."""

import struct

import grpc
import numpy as np
import pytest

import embank
from embank._command import BINARY
from polling import eventually
from watched import Watched

SERVING, NOT_SERVING = b"\x08\x01", b"\x08\x02"  # As HealthCheckResponse encodes them.


@pytest.mark.parametrize(
    ("transport", "label"), [("auto", "shm"), ("tcp", "tcp"), ("grpc", "grpc")]
)
def test_the_counts_are_those_of_the_calls(shards, transport, label):
    shard = Watched(shards, "--memory-limit", "100MB")
    client = embank.connect(shard.address, transport=transport)
    table = client.create_table("t", 1000, 8, optimizer=embank.SGD(lr=1))
    for _ in range(3):
        table.update(range(100), table[:100])
    eventually(lambda: shard.metric("calls_total", method="Update", transport=label) == 3)
    assert shard.metric("call_seconds_count", method="Lookup", transport=label) == 3
    assert shard.metric("rows_total", table="t", operation="read") == 300
    assert shard.metric("rows_total", table="t", operation="written") == 300
    assert 0 < shard.metric("reply_bytes_total", method="Lookup") - 300 * 32 < 300
    assert 0 < shard.metric("request_bytes_total", method="Update") - 300 * 40 < 300
    assert shard.metric("table_step", table="t") == 3
    assert shard.metric("memory_limit_bytes") == 100e6
    assert shard.metric("memory_used_bytes") >= 1000 * 32
    client.drop_table("t")
    assert 'table="t"' not in shard.get("/metrics")[1]


def test_moves_are_counted_on_both_sides(shards):
    old, new = Watched(shards), Watched(shards)
    client = embank.connect(old.address)
    client.create_table("t", 25_600, 4, optimizer=embank.SGD())
    client.add_shards([new.address])
    assert old.metric("moves_total", result="sent") == 128
    assert new.metric("moves_total", result="received") == new.metric("partitions") == 128
    assert old.metric("moved_bytes_total") >= 12_800 * 16


def test_a_name_stays_a_label_and_an_unknown_method_makes_none(shards):
    shard = Watched(shards)
    embank.connect(shard.address).create_table('é"} 7\\', 5, 1)
    assert shard.metric("table_stored_rows", table='é\\"} 7\\\\') == 5
    with shard.channel() as channel, pytest.raises(grpc.RpcError, match="UNIMPLEMENTED"):
        channel.unary_unary("/made/Up")(b"")
    assert "Up" not in shard.get("/metrics")[1].replace("Update", "")


def test_a_shard_whose_gpu_has_failed_is_not_alive(shards, tmp_path, monkeypatch):
    monkeypatch.setenv("EMBANK_STANDIN", str(tmp_path / "gpu"))
    shard = Watched(shards, "--device", "cuda:0", program=BINARY.with_name("embank_standin"))
    table = embank.connect(shard.address).create_table("t", 5, 1)
    assert shard.get("/healthz") == (200, "ok\n")
    (tmp_path / "gpu").write_text("fail")
    with pytest.raises(embank.DataLossError):
        table[:]
    code, reason = shard.get("/healthz")
    assert code == 503 and "uncorrectable ECC error" in reason


def test_a_shard_that_lost_its_rows_is_alive_but_not_ready_until_restored(shards, tmp_path):
    (tmp_path / "token").write_text("0123456789abcdef")
    flags = ["--data-dir", tmp_path / "data", "--token-file", tmp_path / "token"]
    shard = Watched(shards, *flags)
    assert shard.get("/readyz") == (200, "blank\n")
    client = embank.connect(shard.address, token_file=tmp_path / "token")
    table = client.create_table("t", 5, 1)
    client.save(tmp_path / "saved")
    shards.kill(shard.address)
    shard = Watched(shards, *flags, address=shard.address)
    assert (shard.get("/healthz")[0], shard.get("/readyz")) == (200, (503, "lost\n"))
    with pytest.raises(embank.DataLossError):
        table[np.arange(5)]
    eventually(lambda: shard.metric("calls_total", code="DATA_LOSS") > 0)
    with shard.channel() as channel:
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        watch = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", timeout=60)
        assert check(b"") == next(watch) == NOT_SERVING
        client.restore(tmp_path / "saved")
        assert next(watch) == check(b"") == SERVING
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            check(struct.pack("BB5s", 10, 5, b"other"))
        shard.process.terminate()
        assert shard.process.wait() == 0  # The open watch does not hold it up.

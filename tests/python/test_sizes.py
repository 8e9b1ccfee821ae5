"""Knowing what fits."""

import pytest

import embank
from conftest import ROOT


def test_devices_lists_the_visible_gpus_beside_the_host(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    none = embank.devices()
    assert none == [] and none.notes
    assert none.host["total"] == none.host["reserved"] + none.host["used"] + none.host["free"]

    monkeypatch.setenv("LD_LIBRARY_PATH", str(ROOT / "build/tests/standin/nvml"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert [(gpu["device"], gpu["free"]) for gpu in embank.devices()] == [("cuda:0", 1000 << 20)]
    assert embank.plan(10, 63, trainer_memory="cuda:0")["max_batch"] == 1000 << 10


def test_plan_gives_the_bytes_and_the_shards():
    plan = embank.plan(10**9, 20, optimizer=embank.SparseAdam(), shard_memory="60GB")
    assert (plan["table_bytes"], plan["shards"], plan["max_batch"]) == (240 * 10**9, 4, None)
    assert plan["bfloat16"]["saved_bytes"] == 40 * 10**9
    assert embank.plan(None, 1, stored_rows=1e6, optimizer="sgd")["table_bytes"] == 29 * 10**6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": None}, "stored-rows"),
        ({"dim": 0}, "dim"),
        ({"dtype": "int4"}, "int4"),
        ({"dtype": "int8", "optimizer": embank.SGD()}, "int8 cannot be trained"),
        ({"shard_memory": "plenty"}, "plenty"),
        ({"stored_rows": 11}, "rows must be at least 11"),
    ],
)
def test_a_plan_that_makes_no_sense_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        embank.plan(**{"rows": 10, "dim": 1, **options})


def test_a_local_cluster_says_why_it_has_no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(RuntimeError, match="cannot use cuda:1"):
        embank.LocalCluster(2, device=["cpu", "cuda:1"])

"""Run this folder in a process of its own, because the stand-in device changes PyTorch."""

import subprocess

import pytest

import embank
from accelerator import GPU_SHARD


@pytest.fixture(scope="session", params=["cpu", "cuda:0"], ids=["CPU shards", "GPU shards"])
def addresses(request):
    command = [GPU_SHARD, "serve", "--quiet", "--listen=127.0.0.1:0", "--memory-limit=2GiB"]
    command += ["--device", request.param]
    shards = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    try:
        yield [shard.stdout.readline().split()[-1] for shard in shards]
    finally:
        for shard in shards:
            shard.kill()
            shard.communicate()


@pytest.fixture
def client(addresses):
    with embank.connect(addresses) as connected:
        yield connected
        for table in connected.tables():
            connected.drop_table(table.name)

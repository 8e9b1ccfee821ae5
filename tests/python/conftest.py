import os
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import pytest

import embank

# A shell starts background jobs with SIGINT ignored, and the tests of Ctrl-C would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

ROOT = Path(__file__).parents[2]

os.environ.pop("EMBANK_CLUSTER", None)
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# PyTorch needs Triton only for GPUs, and importing it after TensorFlow crashes, with or without us.
sys.modules["triton"] = None


@pytest.fixture(scope="session")
def cluster():
    with embank.LocalCluster(shards=3) as shards:
        yield shards


@pytest.fixture
def client(cluster):
    """Of the shared cluster. Its tables are dropped afterwards."""
    with embank.connect(cluster.addresses) as connected:
        yield connected
    with embank.connect(cluster.addresses) as cleaner:
        for table in cleaner.tables():
            cleaner.drop_table(table.name)


@pytest.fixture
def table(client):
    """100 x 4 under SGD at rate 1. Row i starts as [i, i, i, i]."""
    created = client.create_table("t", 100, 4, optimizer=embank.SGD(lr=1))
    created[:] = [[i] * 4 for i in range(100)]
    return created


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        tasks = Path(f"/proc/{pid}/task")
        while any(") T " not in (task / "stat").read_text() for task in tasks.iterdir()):
            pass
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def python(code, *arguments, **options):
    """Starts `code` in an interpreter of its own."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, **pipes, **options)


def output_of(process):
    out, errors = process.communicate()
    assert process.returncode == 0, errors
    return out

import os
import signal
import subprocess
import sys
import textwrap
import warnings
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

import embank
from embank._command import BINARY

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


class Shards:
    """Processes that can be killed, and started blank at the same address."""

    def __init__(self, stack):
        self.stack, self.processes = stack, {}

    def start(self, address="127.0.0.1:0", *flags, program=BINARY):
        words = [program, "serve", "--quiet", "--listen", address, *flags]
        process = self.stack.enter_context(subprocess.Popen(words, stdout=subprocess.PIPE))
        self.stack.callback(process.kill)
        address = process.stdout.readline().decode().split()[-1]
        self.processes[address] = process
        return address

    def kill(self, address):
        self.processes[address].kill()
        self.processes[address].wait()

    def restart(self, address):
        self.kill(address)
        self.start(address)


@pytest.fixture
def shards():
    with ExitStack() as stack:
        yield Shards(stack)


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


@contextmanager
def no_warning_about_tables():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", 'table "')
        yield


def reuses(plan):
    """How often an `IdPlan` has spared a call, or a sum of gradients, its deduplication."""
    return plan._handle.reuses


def python(code, *arguments, **options):
    """Starts `code` in an interpreter of its own."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, **pipes, **options)


def output_of(process):
    out, errors = process.communicate()
    assert process.returncode == 0, errors
    return out

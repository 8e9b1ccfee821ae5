"""What the tests of checkpoints share."""

import json
import subprocess

import numpy as np

import embank
from conftest import output_of
from embank._command import BINARY

IDS = np.arange(100)
ONES = np.ones((100, 4), np.float32)
COUNTED = [[i] * 4 for i in range(100)]  # The rows of the fixture `table`.


def command(addresses, *arguments, **options):
    words = [BINARY, *arguments, *(["--cluster", ",".join(addresses)] if addresses else [])]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(words, **{**pipes, **options})


def status_of(addresses):
    return json.loads(output_of(command(addresses, "status", "--json")))


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def counter(client, name="t", rows=100, dim=4, **options):
    """Each row is minus the sum of its gradients."""
    settings = {"init": embank.Constant(0), "optimizer": embank.SGD(lr=1), **options}
    return client.create_table(name, rows, dim, **settings)


def flip(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 1
    path.write_bytes(data)

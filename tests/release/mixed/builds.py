"""Starts clients of either build."""

import json
import os
import subprocess
import sys
from pathlib import Path

from ..releases import ROOT


class Build:
    """A build directory that has the command and the Python package."""

    def __init__(self, directory):
        self.binary = Path(directory) / "bin/embank"
        self.package = Path(directory) / "python/embank"

    def start(self, job, shards, transport="auto", **arguments):
        """Starts a function of `jobs` with a client of this build."""
        addresses = [shard.address for shard in shards]
        arguments |= {"package": self.package, "addresses": addresses, "transport": transport}
        words = ["-m", "tests.release.mixed.jobs", job.__name__, json.dumps(arguments, default=str)]
        return subprocess.Popen(
            [sys.executable, *words],
            cwd=ROOT,
            env={**os.environ, "PYTHONPATH": str(self.package.parent)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def run(self, job, shards, transport="auto", **arguments):
        return result_of(self.start(job, shards, transport, **arguments))


def result_of(process):
    """Closes a job's input, and waits for it."""
    output, _ = process.communicate()
    assert process.returncode == 0, f"{process.args[3]} failed"
    return json.loads(output)

"""Where things are, and running them. scripts/deploy-tools.sh fetches the tools."""

import os
import re
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
TOOLS = ROOT / "build/deploy-tools/bin"
BINARY = Path(os.environ.get("EMBANK_TEST_BINARY", ROOT / "build/bin/embank")).resolve()


def attempt(*words, **options):
    """Runs a command to its end. What it wrote to either stream is in `.stdout`."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run([*map(str, words)], **{**streams, **options}, check=False)


def run(*words, **options):
    """The standard output of a command that must succeed."""
    done = attempt(*words, stderr=subprocess.PIPE, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def running(*words, **options):
    with subprocess.Popen([*map(str, words)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def start_etcd(stack, folder, url, *flags):
    """One member, which serves clients at `url`."""
    log = stack.enter_context((folder / "etcd.log").open("w"))
    flags += (f"--data-dir={folder}/etcd", "--unsafe-no-fsync")
    flags += (f"--listen-client-urls={url}", f"--advertise-client-urls={url}")
    flags += (f"--listen-peer-urls=http://127.0.0.1:{free_port()}",)
    return stack.enter_context(running(TOOLS / "etcd", *flags, stdout=log, stderr=log))


def assert_example_learned(output):
    """`output` is that of one or more copies of deploy/train.py."""
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert losses[-1] < max(losses) / 10, output

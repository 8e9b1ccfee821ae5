"""Runs commands as a container engine would, on a network that leads nowhere else."""

import ctypes
import itertools
import json
import os
import re
import signal
import socket
import socketserver
import struct
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from polling import eventually
from support import BINARY, DEPLOY, ROOT, run

GATEWAY = "10.78.0.1"
CLONE_NEWNET = 0x40000000

# What stands in for the image is this machine's files, with the Dockerfile's settings.
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
USER = int(re.search(r"^USER (\d+)", DOCKERFILE, re.MULTILINE)[1])
ENTRYPOINT = json.loads(re.search(r"^ENTRYPOINT (.*)", DOCKERFILE, re.MULTILINE)[1])
PYTHONPATH = os.environ.get("PYTHONPATH", "")
IMAGE = {
    **{path: path for path in ["/usr", "/bin", "/lib", "/lib64", "/sys", "/etc/ld.so.cache"]},
    **{path: path for path in [sys.base_prefix, str(ROOT), sys.prefix]},
    **{path: path for path in PYTHONPATH.split(":") if path},
    **{to: ROOT / name for name, to in re.findall(r" (deploy/\S+) (/\S+)", DOCKERFILE)},
    "/opt/bin/embank": BINARY,
}
IMAGE_ENVIRONMENT = {"PATH": f"/opt/bin:{sys.prefix}/bin:/usr/bin:/bin", "PYTHONPATH": PYTHONPATH}


def enter(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "setns")


@contextmanager
def network_namespace(suffix):
    name = f"embank-deploy-{os.getpid()}-{suffix}"
    run("ip", "netns", "add", name)
    try:
        run("ip", "-n", name, "link", "set", "lo", "up")
        yield name
    finally:
        run("ip", "netns", "delete", name)


class NameServer(socketserver.BaseRequestHandler):
    def handle(self):
        query, connection = self.request
        labels, end = [], 12
        while length := query[end]:
            labels.append(query[end + 1 : end + 1 + length].decode())
            end += 1 + length
        address = self.server.names.get(".".join(labels))
        answer = b""
        if address and query[end + 1 : end + 3] == b"\0\1":  # It asks for IPv4.
            answer = struct.pack("!3HIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(address)
        header = struct.pack("!5H", 0x8580 if address else 0x8583, 1, bool(answer), 0, 0)
        connection.sendto(query[:2] + header + query[12 : end + 5] + answer, self.client_address)


class Network:
    """A bridge with a name server. This thread, and all that it starts, is there until the end."""

    def __init__(self, stack, folder):
        self.folder, self.numbers, self.logs = folder, itertools.count(2), itertools.count()
        hub = stack.enter_context(network_namespace("hub"))
        stack.callback(enter, stack.enter_context(Path("/proc/thread-self/ns/net").open()))  # noqa: SIM115
        with Path("/run/netns", hub).open() as namespace:
            enter(namespace)
        # Without an address of its own, a bridge takes one from the ports that come and go.
        run("ip", "link", "add", "hub", "address", "02:00:00:00:00:01", "up", "type", "bridge")
        run("ip", "address", "add", f"{GATEWAY}/24", "dev", "hub")

        server = stack.enter_context(socketserver.UDPServer((GATEWAY, 53), NameServer))
        server.names = self.names = {}
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        stack.callback(server.shutdown)
        self.resolver = folder / "resolv.conf"
        self.resolver.write_text(f"nameserver {GATEWAY}\n")
        self.resolver.chmod(0o644)


class Host:
    """A network namespace, at an address that none had before."""

    def __init__(self, network, name):
        self.network, self.name, self.stack = network, name, ExitStack()
        number = next(network.numbers)
        self.address = f"{GATEWAY[:-1]}{number}"
        self.namespace = self.stack.enter_context(network_namespace(number))
        link = f"link add to{number} up master hub type veth peer uplink netns {self.namespace}"
        run("ip", *link.split())
        setup = f"address add {self.address}/24 dev uplink\nlink set uplink up\n"
        run("ip", "-n", self.namespace, "-batch", "-", input=setup)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stack.close()

    def start(self, command, environment=None, *, user=USER, files=None, volumes=None):
        """`files` and `volumes` map its paths to ours. Only volumes can be written."""
        read_only = {**IMAGE, "/etc/resolv.conf": self.network.resolver, **(files or {})}
        words = ["ip", "netns", "exec", self.namespace, "bwrap", "--die-with-parent", "--clearenv"]
        words += ["--unshare-pid", "--as-pid-1", "--unshare-uts", "--hostname", self.name]
        words += ["--proc", "/proc", "--dev", "/dev", "--chdir", "/"]
        for option, mounts in ("--ro-bind", read_only), ("--bind", volumes or {}):
            for inside, outside in mounts.items():
                words += ["--dir", Path(inside).parent, option, outside, inside]
        for name, value in {**IMAGE_ENVIRONMENT, **(environment or {})}.items():
            words += ["--setenv", name, value]
        words += ["--remount-ro", "/", "setpriv", f"--reuid={user}", f"--regid={user}"]
        words += ["--clear-groups", "--no-new-privs", "--pdeathsig=KILL", *command]
        log = self.network.folder / f"{next(self.network.logs)}-{self.name}.log"
        container = Container(words, log)
        self.stack.callback(container.kill)
        return container


class Container:
    def __init__(self, words, log):
        self.log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )

    def pid(self):
        """Of its process 1; or None, before that starts and after it ends."""
        outer = self.process.pid
        if self.process.poll() is not None:
            return None
        children = Path(f"/proc/{outer}/task/{outer}/children").read_text()
        return int(children) if children else None

    def signal(self, number):
        with suppress(ProcessLookupError):
            if pid := self.pid():
                os.kill(pid, number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.process.kill()
        self.process.wait()

    def output(self):
        """Waits for it to succeed."""
        assert self.process.wait(timeout=60) == 0, self.log.read_text()
        return self.log.read_text()


def volume(path, user=USER):
    path.mkdir(mode=0o700, exist_ok=True)
    os.chown(path, user, user)
    return path


class Counter:
    """A trainer that checks, when it is told to finish, that no update was lost or repeated."""

    COMMAND = ("python3", str(Path(__file__).with_name("counter.py")))

    def __init__(self, container):
        self.container = container
        self.await_a_step()

    def await_a_step(self):
        def steps():
            text = self.container.log.read_text()
            assert self.container.process.poll() is None, text
            return text.count("\n")

        before = steps()
        eventually(lambda: steps() > before + 1)

    def finish(self):
        self.await_a_step()
        self.container.signal(signal.SIGTERM)
        self.container.output()

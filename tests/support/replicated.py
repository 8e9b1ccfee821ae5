"""A real etcd, and shards that keep two copies under it."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import threading
import urllib.request
from pathlib import Path

import embank
from embank._command import BINARY
from polling import eventually

MAKE_SECRETS = Path(__file__).parents[2] / "deploy/make-secrets.sh"


def free_addresses(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [f"127.0.0.1:{one.getsockname()[1]}" for one in sockets]


class Etcd:
    """Three members, which want TLS and a client's certificate."""

    def __init__(self, folder):
        self.folder, self.processes = folder, {}
        subprocess.run([MAKE_SECRETS, folder / "tls", "127.0.0.1"], check=True)
        self.certificate, self.key = folder / "tls/tls.crt", folder / "tls/tls.key"
        addresses = free_addresses(9)
        self.endpoints, self.peers, self.monitors = addresses[:3], addresses[3:6], addresses[6:]
        self.flags = ["--etcd", ",".join(self.endpoints), "--etcd-ca", self.certificate]
        self.flags += ["--etcd-cert", self.certificate, "--etcd-key", self.key]
        self.start()

    def start(self):
        """Starts the members that are not running."""
        cluster = ",".join(f"m{i}=http://{peer}" for i, peer in enumerate(self.peers))
        for i in {0, 1, 2} - set(self.processes):
            flags = {
                "name": f"m{i}",
                "data-dir": self.folder / f"m{i}",
                "listen-client-urls": f"https://{self.endpoints[i]}",
                "advertise-client-urls": f"https://{self.endpoints[i]}",
                "listen-peer-urls": f"http://{self.peers[i]}",
                "initial-advertise-peer-urls": f"http://{self.peers[i]}",
                "listen-metrics-urls": f"http://{self.monitors[i]}",
                "initial-cluster": cluster,
                "cert-file": self.certificate,
                "key-file": self.key,
                "trusted-ca-file": self.certificate,
                "client-cert-auth": "true",
            }
            words = ["etcd", *(f"--{name}={value}" for name, value in flags.items())]
            self.processes[i] = subprocess.Popen(words, stderr=subprocess.DEVNULL)
        eventually(lambda: self.leader() is not None)

    def leader(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for i in self.processes:
            with (
                contextlib.suppress(OSError),
                opener.open(f"http://{self.monitors[i]}/metrics") as page,
            ):
                if b"\netcd_server_is_leader 1" in page.read():
                    return i
        return None

    def kill(self, *members):
        """By default all."""
        for i in members or list(self.processes):
            self.processes[i].kill()
            self.processes.pop(i).wait()


class Door:
    """The way to one shard. While it is shut, nothing gets through and nobody is told."""

    def __init__(self, target):
        self.target, self.is_open = target.rsplit(":", 1), threading.Event()
        self.is_open.set()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        self.is_open.set()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(
                    target=self._relay, args=self.listener.accept()[:1], daemon=True
                ).start()

    def _relay(self, caller):
        with contextlib.suppress(OSError), caller, socket.create_connection(self.target) as shard:
            back = threading.Thread(target=self._pump, args=(shard, caller), daemon=True)
            back.start()
            self._pump(caller, shard)
            back.join()

    def _pump(self, source, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                self.is_open.wait()
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


class Replicated(contextlib.ExitStack):
    """The shards of one cluster. Each has a zone of its own, unless they are `together`."""

    def __init__(self, etcd, name, *flags, together=False, program=BINARY):
        super().__init__()
        self.program = program
        self.store = [*etcd.flags, "--name", name]
        self.flags = ["--replicas", "2", "--partitions", "16", *flags]
        if "--lease" not in flags:
            self.flags += ["--lease", "1s"]
        if "--memory-limit" not in flags:
            self.flags += ["--memory-limit", "500MB"]
        self.together, self.addresses, self.processes, self.own_flags = together, [], {}, {}

    def add(self, *flags, behind_a_door=False):
        """Starts a blank shard. Returns its address, or its door."""
        (listen,) = free_addresses(1)
        door = self.enter_context(contextlib.closing(Door(listen))) if behind_a_door else None
        address = door.address if door else listen
        self.own_flags[address] = ["--listen", listen, "--advertise", address, *flags]
        self.own_flags[address] += [] if self.together else ["--zone", address]
        self.addresses.append(address)
        self.start(address)
        return door or address

    def start(self, address):
        words = [self.program, "serve", *self.store, *self.flags, *self.own_flags[address]]
        process = self.enter_context(subprocess.Popen(words, stdout=subprocess.PIPE))
        self.callback(process.kill)
        assert process.stdout.readline().startswith(b"listening on")
        self.processes[address] = process

    def kill(self, *addresses, how=signal.SIGKILL):
        """Returns their exit statuses."""
        for one in (signal.SIGSTOP, how, signal.SIGCONT):  # So that they get it together.
            for address in addresses:
                os.kill(self.processes[address].pid, one)
        return [self.processes[address].wait() for address in addresses]

    def status(self, timeout=5):
        return embank.status(self.addresses, timeout=timeout)

    def members(self):
        shards = self.status(0.5)["shards"]
        return [one["address"] for one in shards if one["partitions"] + one["backups"]]

    def await_protection(self, members):
        """Until so many shards have their shares, and each partition has two copies on them."""

        def is_protected():
            status = self.status(0.5)
            shares = [one["partitions"] for one in status["shards"] if one["partitions"]]
            is_even = len(shares) == members and max(shares) - min(shares) <= 1
            return is_even and status["unprotected_partitions"] == 0

        eventually(is_protected)

    def command(self, *words):
        return subprocess.run([BINARY, *map(str, words)], capture_output=True, text=True)

    def wait(self):
        """What `embank status --wait` prints."""
        done = self.command("status", "--wait", "--json", "--cluster", ",".join(self.addresses))
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

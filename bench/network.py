"""Network namespaces that reach each other only through a switch with a delay and a capped rate.

It needs root. The switch is a thread of this process, so its copying takes CPU from whatever is
measured. The namespaces have no names, and vanish with the process.
"""

import ctypes
import fcntl
import heapq
import itertools
import os
import select
import struct
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

DEVICE = "link0"
_NEW_NETWORK = 0x40000000  # CLONE_NEWNET
_SET_DEVICE, _BARE_PACKETS = 0x400454CA, 0x1001  # TUNSETIFF, and IFF_TUN | IFF_NO_PI
_MTU = 65_000
_LIBC = ctypes.CDLL(None, use_errno=True)


class Host(NamedTuple):
    ip: str
    namespace: str  # A path, for `enter`.
    link: int


def enter(namespace: str) -> None:
    """Moves this thread, and those that it starts, to a host."""
    with Path(namespace).open() as file:
        _check(_LIBC.setns(file.fileno(), _NEW_NETWORK))


class Network:
    """Each host sends and receives `gigabits` a second, and a packet takes `delay` seconds more."""

    def __init__(self, hosts: int, gigabits: float, delay: float) -> None:
        self.hosts = []
        for number in range(hosts):
            with ThreadPoolExecutor(1) as thread:  # Only that thread changes its namespace.
                self.hosts.append(thread.submit(_make_host, f"10.77.0.{number + 1}").result())
        threading.Thread(target=self._switch, args=(8e-9 / gigabits, delay), daemon=True).start()

    def _switch(self, byte_seconds: float, delay: float) -> None:
        links = [host.link for host in self.hosts]
        sent_by, received_by = dict.fromkeys(links, 0.0), dict.fromkeys(links, 0.0)
        under_way: list[tuple[float, int, int, bytes]] = []
        order = itertools.count()
        while True:
            wait = max(under_way[0][0] - time.monotonic(), 0) if under_way else None
            for source in select.select(links, [], [], wait)[0]:
                packet = os.read(source, _MTU)
                if packet[0] >> 4 != 4 or not 0 < packet[19] <= len(links):
                    continue
                target, seconds = links[packet[19] - 1], len(packet) * byte_seconds
                start = max(time.monotonic(), sent_by[source])
                sent_by[source] = start + seconds
                received_by[target] = max(start, received_by[target]) + seconds
                heapq.heappush(
                    under_way, (received_by[target] + delay, next(order), target, packet)
                )
            while under_way and under_way[0][0] <= time.monotonic():
                os.write(*heapq.heappop(under_way)[2:])


def _make_host(ip: str) -> Host:
    _check(_LIBC.unshare(_NEW_NETWORK))
    link = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(link, _SET_DEVICE, struct.pack("16sH22x", DEVICE.encode(), _BARE_PACKETS))
    commands = [
        "link set lo up",
        f"address add {ip}/24 dev {DEVICE}",
        f"link set {DEVICE} mtu {_MTU} txqueuelen 10000 up",
    ]
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)
    namespace = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    return Host(ip, f"/proc/{os.getpid()}/fd/{namespace}", link)


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), "cannot make or enter a network namespace; are you root?")

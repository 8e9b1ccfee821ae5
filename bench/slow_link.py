"""A TCP proxy on loopback that delays every byte, in both directions."""

import multiprocessing
import queue
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def _carry(source: socket.socket, target: socket.socket, delay: float) -> None:
    under_way: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

    def deliver() -> None:
        with suppress(OSError):
            while (item := under_way.get())[1]:
                if (early := item[0] - time.monotonic()) > 0:
                    time.sleep(early)
                target.sendall(item[1])
            target.shutdown(socket.SHUT_WR)

    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    threading.Thread(target=deliver).start()
    with suppress(OSError):
        while data := source.recv(1 << 17):
            under_way.put((time.monotonic() + delay, data))
    under_way.put((0, b""))


def _serve(listener: socket.socket, port: int, delay: float) -> None:
    while True:
        near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
        threading.Thread(target=_carry, args=(near, far, delay)).start()
        threading.Thread(target=_carry, args=(far, near, delay)).start()


@contextmanager
def slow_link(address: str, delay: float) -> Iterator[str]:
    """Another address for the local shard at `address`, which is `delay` seconds away."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = (listener, int(address.rpartition(":")[2]), delay)
        proxy = multiprocessing.get_context("spawn").Process(target=_serve, args=arguments)
        proxy.start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            proxy.kill()
            proxy.join()

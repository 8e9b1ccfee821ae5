"""Redis as a row store: MGET, Adagrad in the trainer, MSET.

Each shard is a server on a Unix socket, without persistence. A row's weights and state are one
value, so a step is one MGET and one MSET on each server, sent to all at once. Commands are built
and replies are read as NumPy records, which is several times faster than a client library.
"""

import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import workload
from workload import Ids

Address = str | tuple[str, int]


def _bulk(name: str, dtype: str, count: int) -> list[tuple[Any, ...]]:
    """The fields of one of the protocol's strings: its length, its bytes, and a line's end."""
    length = b"$%d\r\n" % (np.dtype(dtype).itemsize * count)
    return [(f"{name}_length", f"S{len(length)}"), (name, dtype, count), (f"{name}_end", "S2")]


def _records(fields: list[tuple[Any, ...]], count: int) -> NDArray[Any]:
    records = np.zeros(count, fields)
    for name, *_ in fields[1::3]:
        records[f"{name}_length"] = b"$%d\r\n" % records.dtype[name].itemsize
        records[f"{name}_end"] = b"\r\n"
    return records


def start(address: Address, stack: ExitStack) -> None:
    """A server at a Unix socket's path, or at a host and a port. It answers when this returns."""
    where = ["--port", "0", "--unixsocket", address]
    if isinstance(address, tuple):
        where = ["--bind", address[0], "--port", str(address[1])]
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    command = ["redis-server", *map(str, where), "--save", "", "--dir", folder]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    stack.callback(process.wait)
    stack.callback(process.kill)
    with _socket_for(address) as probe:
        while probe.connect_ex(address) != 0:
            assert process.poll() is None, "redis-server did not start"
            time.sleep(0.01)


def _socket_for(address: Address) -> socket.socket:
    if isinstance(address, str):
        return socket.socket(socket.AF_UNIX)
    made = socket.socket()
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return made


class Server:
    """A connection, for up to `most` keys at a time, whose values have so many `floats`."""

    def __init__(self, address: Address, floats: int, most: int, stack: ExitStack) -> None:
        self._socket = stack.enter_context(_socket_for(address))
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 24)
        self._socket.connect(address)
        self._more = socket.MSG_MORE if isinstance(address, tuple) else 0
        key, value = _bulk("key", "<i8", 1), _bulk("value", "<f4", floats)
        self._keys, self._values = _records(key, most), _records(value, most)
        self._pairs = _records(key + value, most)

    def ask(self, ids: Ids) -> None:
        self._keys["key"][: len(ids), 0] = ids
        self._send(b"MGET", len(ids), self._keys[: len(ids)])

    def answer(self, count: int) -> NDArray[np.float32]:
        self._expect(b"*%d\r\n" % count)
        self._socket.recv_into(self._values[:count].view(np.uint8).data, 0, socket.MSG_WAITALL)
        return self._values["value"][:count]

    def store(self, ids: Ids, records: NDArray[np.float32]) -> None:
        self._pairs["key"][: len(ids), 0] = ids
        self._pairs["value"][: len(ids)] = records
        self._send(b"MSET", 2 * len(ids), self._pairs[: len(ids)])

    def stored(self) -> None:
        self._expect(b"+OK\r\n")

    def _send(self, command: bytes, count: int, arguments: NDArray[Any]) -> None:
        self._socket.sendall(b"*%d\r\n$4\r\n%s\r\n" % (count + 1, command), self._more)
        self._socket.sendall(arguments.view(np.uint8).data)

    def _expect(self, reply: bytes) -> None:
        received = self._socket.recv(len(reply), socket.MSG_WAITALL)
        assert received == reply, received


class Store:
    """Each server holds a range of the IDs."""

    def __init__(self, servers: list[Server], rows: int, dim: int) -> None:
        self._servers, self._dim = servers, dim
        self._bounds = np.arange(len(servers) + 1) * -(-rows // len(servers))

    def read(self, ids: Ids) -> torch.Tensor:
        """The records of sorted IDs."""
        shares = self._shares(ids)
        for server, share in shares:
            server.ask(ids[share])
        records = np.empty((len(ids), 2 * self._dim), np.float32)
        for server, share in shares:
            records[share] = server.answer(share.stop - share.start)
        return torch.from_numpy(records)

    def write(self, ids: Ids, records: NDArray[np.float32]) -> None:
        shares = self._shares(ids)
        for server, share in shares:
            server.store(ids[share], records[share])
        for server, _ in shares:
            server.stored()

    def _shares(self, ids: Ids) -> list[tuple[Server, slice]]:
        cuts = np.searchsorted(ids, self._bounds).tolist()
        shares = zip(self._servers, cuts, cuts[1:], strict=False)
        return [(server, slice(begin, end)) for server, begin, end in shares if begin < end]


def main() -> None:
    args = workload.parse_args(__doc__)
    torch.set_num_threads(1)
    most = max(*args.batch, 4096)
    values = torch.from_numpy(workload.gradients(most, args.dim))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        paths = [str(folder / str(i)) for i in range(args.shards)]
        for path in paths:
            start(path, stack)
        servers = [Server(path, 2 * args.dim, most, stack) for path in paths]
        store = Store(servers, args.rows, args.dim)
        first = np.full((most, 2 * args.dim), 0.1, np.float32)
        stride = -(-args.rows // most)  # Each batch of the load reaches all the servers.
        for lowest in range(stride):
            store.write(np.arange(lowest, args.rows, stride), first)

        def lookup(batch: Ids) -> tuple[Ids, torch.Tensor, torch.Tensor]:
            ids, positions = np.unique(batch, return_inverse=True)
            records, inverse = store.read(ids), torch.from_numpy(positions)
            records[:, : args.dim].index_select(0, inverse)
            return ids, records, inverse

        def step(batch: Ids) -> None:
            ids, records, inverse = lookup(batch)
            sums = torch.zeros(len(ids), args.dim).index_add_(0, inverse, values[: len(batch)])
            state = records[:, args.dim :].addcmul_(sums, sums)
            scale = state.sqrt().add_(1e-10)
            records[:, : args.dim].addcdiv_(sums, scale, value=-workload.LEARNING_RATE)
            store.write(ids, records.numpy())

        workload.report("redis", args, {"lookup": lookup, "step": step})


if __name__ == "__main__":
    main()

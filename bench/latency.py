"""Serving requests over loopback TCP, from embank and from Redis, to 1 and to 16 clients.

A request is one sample's 26 bags, of the sizes in MLPerf's DLRM-DCNv2, or 256 single rows. Either
ends as float32 arrays in a Python client, which is a process of its own and waits for each answer.
"""

import argparse
import multiprocessing
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import redis
from numpy.typing import NDArray

import embank
import workload
from dlrm_job import BAG_SIZES, NAMES
from peers import redis_store
from workload import Ids

DIM, ROWS = 64, 100_000  # Of each of the 26 tables.
STARTS = np.cumsum([0, *BAG_SIZES[:-1]])
FIRST_KEYS = np.repeat(np.arange(len(NAMES)) * ROWS, BAG_SIZES)  # Redis has one space of keys.
SIZES = {"26 bags": sum(BAG_SIZES), "256 rows": 256}

Ask = Callable[[Ids], Any]
Rows = NDArray[np.float32]


def ask_embank(addresses: list[str], dtype: str, request: str, stack: ExitStack) -> Ask:
    client = stack.enter_context(embank.connect(addresses, transport="tcp"))
    tables = [client.table(f"{name}/{dtype}") for name in NAMES]
    if request == "256 rows":
        return tables[0].lookup
    return partial(embank.BagFeatures(tables).lookup, lengths=np.array(BAG_SIZES))


class Library:
    """redis-py over hiredis, at the level of a connection so that all servers work at once."""

    def __init__(self, port: int, stack: ExitStack) -> None:
        self._connection = redis.Connection(host="127.0.0.1", port=port)
        stack.callback(self._connection.disconnect)

    def ask(self, keys: Ids) -> None:
        self._connection.send_command("MGET", *keys.view("V8").tolist())

    def answer(self, count: int) -> Rows:
        joined = b"".join(self._connection.read_response())
        return np.frombuffer(joined, np.float32).reshape(count, DIM)


def by_hand(port: int, stack: ExitStack) -> redis_store.Server:
    return redis_store.Server(("127.0.0.1", port), DIM, 4096, stack)


def ask_redis(ports: list[int], connect: Any, request: str, stack: ExitStack) -> Ask:
    servers = [connect(port, stack) for port in ports]

    def rows_of(keys: Ids) -> Rows:
        owners = keys % len(servers)
        shares = [(server, np.flatnonzero(owners == i)) for i, server in enumerate(servers)]
        for server, share in shares:
            server.ask(keys[share])
        rows = np.empty((len(keys), DIM), np.float32)
        for server, share in shares:
            rows[share] = server.answer(len(share))
        return rows

    if request == "256 rows":
        return rows_of
    return lambda ids: np.add.reduceat(rows_of(ids + FIRST_KEYS), STARTS)


def load(client: embank.Client, ports: list[int], stack: ExitStack) -> None:
    servers = [by_hand(port, stack) for port in ports]
    for number, name in enumerate(NAMES):
        table = client.create_table(f"{name}/float32", ROWS, DIM, optimizer=embank.Frozen())
        table.copy(f"{name}/int8", dtype="int8")
        for ids in np.array_split(np.arange(ROWS), ROWS // 4000):
            for i, server in enumerate(servers):
                own = ids[(ids + number * ROWS) % len(servers) == i]
                server.store(own + number * ROWS, table[own])
                server.stored()


def client_turn(system: Any, request: str, seed: int, start: float, end: float) -> list[float]:
    """The microseconds of each request that it began between those times."""
    batches = np.random.default_rng(seed).integers(ROWS, size=(4000, SIZES[request]))
    taken: list[float] = []
    with ExitStack() as stack:
        ask = system(request, stack)
        ask(batches[-1])
        assert time.monotonic() < start, "a client started late"
        time.sleep(start - time.monotonic())
        while (began := time.monotonic()) < end:
            ask(batches[len(taken) % len(batches)])
            taken.append((time.monotonic() - began) * 1e6)
    return taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, default=2, help="and Redis servers")
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1, help="of a turn")
    args = parser.parse_args()
    with ExitStack() as stack:
        pool = stack.enter_context(multiprocessing.Pool(max(args.clients)))
        addresses = stack.enter_context(embank.LocalCluster(args.shards)).addresses
        ports = workload.free_ports(args.shards)
        for port in ports:
            redis_store.start(("127.0.0.1", port), stack)
        load(embank.connect(addresses), ports, stack)
        systems = {
            "Redis, redis-py with hiredis": partial(ask_redis, ports, Library),
            "Redis, NumPy on a socket": partial(ask_redis, ports, by_hand),
            "embank, float32": partial(ask_embank, addresses, "float32"),
            "embank, int8": partial(ask_embank, addresses, "int8"),
        }
        lines = []
        for request, size in SIZES.items():
            ids = np.arange(size) * 7
            answers = [np.ravel(system(request, stack)(ids)) for system in systems.values()]
            np.testing.assert_allclose(answers[1:], [answers[0]] * 3, atol=5e-3)
            for clients in args.clients:
                turns: dict[str, list[list[float]]] = {name: [] for name in systems}
                for turn in range(args.turns):
                    for number, (name, system) in enumerate(systems.items()):
                        start = time.monotonic() + 0.2 + 0.04 * clients
                        first = (turn * len(systems) + number) * clients
                        seeds, times = range(first, first + clients), (start, start + args.seconds)
                        work = [(system, request, seed, *times) for seed in seeds]
                        us = np.concatenate(pool.starmap(client_turn, work, chunksize=1))
                        turns[name].append([len(us) / args.seconds, *np.quantile(us, [0.5, 0.99])])
                for name, own in turns.items():
                    medians = map(statistics.median, zip(*own, strict=True))
                    lines.append([request, clients, name, *medians])
        heading = ["request", "clients", "system", "requests a second", "median µs", "p99 µs"]
        workload.print_table(heading, lines)


if __name__ == "__main__":
    main()

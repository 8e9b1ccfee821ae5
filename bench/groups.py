"""What a group's update costs beside plain updates of the same gradients, as ranks and tables grow.

Each rank is a thread with a client of its own. There is one shard.
"""

import argparse
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np

import embank
import workload
from embank._client import Transport
from embank._table import as_updates

TRANSPORTS: dict[Transport, str] = {"auto": "same host", "tcp": "TCP", "grpc": "gRPC"}
# Ranks, tables, and the IDs of one rank in one table.
SHAPES = [
    (2, 1, 16_384),
    (16, 1, 2048),
    (256, 1, 128),
    (2, 100, 128),
    (16, 100, 16),
    (64, 100, 16),
    (256, 100, 16),
    (2, 1000, 16),
    (16, 1000, 16),
    (256, 1000, 4),
    (1, 1, 10_000_000),
]


def measure(
    cluster: embank.LocalCluster, transport: Transport, shape: tuple[int, int, int], turns: int
) -> list[float]:
    """A plain step's milliseconds; then a group's time, shard's CPU and ranks' CPU over its."""
    ranks, tables, count = shape
    steps = int(np.clip(400_000 // (ranks * tables * (count + 30)), 1, 10))
    clocks = (time.perf_counter, workload.cpu_clock(cluster.pids[0]), time.process_time)
    readings: list[list[float]] = []
    barrier = threading.Barrier(ranks, lambda: readings.append([clock() for clock in clocks]))

    def release_the_others_after_a_failure() -> None:
        if len(readings) <= 2 * turns + 2:
            barrier.abort()

    def run(rank: int) -> None:
        with ExitStack() as stack:
            stack.callback(release_the_others_after_a_failure)
            client = stack.enter_context(embank.connect(cluster.addresses, 300, transport))
            random = np.random.default_rng(rank)
            chosen = client.tables()
            items = [
                (
                    table,
                    random.integers(0, table.rows, count),
                    np.ones((count, table.dim), np.float32),
                )
                for table in chosen
            ]
            updates = as_updates(items, None)  # Once, so that the threads do not queue for Python.
            group = client.group(f"{transport} {shape}", rank=rank, world_size=ranks)
            barrier.wait()
            for update in [client._connection.ready().update, group._handle().update] * (turns + 1):
                for _ in range(steps):
                    update(updates)
                barrier.wait()

    with ThreadPoolExecutor(ranks) as pool:
        list(pool.map(run, range(ranks)))
    spent = np.diff(readings, axis=0)[2:] / steps  # The first turn warms up.
    plain, together = spent[::2], spent[1::2]
    return [1e3 * statistics.median(plain[:, 0]), *np.median(together / plain, axis=0).tolist()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--shape", type=int, nargs=3, metavar=("RANKS", "TABLES", "IDS"))
    args = parser.parse_args()
    rows = []
    for shape in [tuple(args.shape)] if args.shape else SHAPES:
        _, tables, count = shape
        with embank.LocalCluster(shards=1) as cluster:
            client = embank.connect(cluster.addresses)
            size = (4 * count, 4) if count >= 1_000_000 else (1_000_000 // tables, 32)
            for number in range(tables):
                client.create_table(f"t{number}", *size)
            results = [measure(cluster, transport, shape, args.turns) for transport in TRANSPORTS]
        cells = [
            f"{ms:,.1f}: {' / '.join(f'{one:.2f}' for one in ratios)}" for ms, *ratios in results
        ]
        rows.append([*(f"{size:,}" for size in shape), *cells])
    print("A plain step's ms; then a group's time / shard's CPU / ranks' CPU, over a plain step's.")
    workload.print_table(["ranks", "tables", "IDs", *TRANSPORTS.values()], rows)


if __name__ == "__main__":
    main()

"""Growing tables: a step beside a dense table's, the memory for a row, and stalls while growing."""

import argparse
import statistics
from collections.abc import Callable

import numpy as np

import embank
import workload
from features import compare
from growth import resident_mb
from peers.embank_numpy import create_table, make_step
from workload import Ids


def scrambled(numbers: Ids) -> Ids:
    """Keys that look random, one for each number."""
    mixed = numbers.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray(mixed).view(np.int64)


PATTERNS: dict[str, Callable[[Ids], Ids]] = {
    "random": scrambled,
    "sequential": lambda numbers: numbers,
    "strided by 4,096": lambda numbers: numbers << 12,
    "high bits only": lambda numbers: numbers << 40,
}


def growing(client: embank.Client, name: str, dim: int) -> embank.Table:
    optimizer = embank.Adagrad(lr=workload.LEARNING_RATE)
    return client.create_table(name, None, dim, optimizer=optimizer)


def fill(table: embank.Table, rows: int, batch: int, keys: Callable[[Ids], Ids]) -> list[float]:
    """The milliseconds of every step, each of which names only new rows."""
    batches = (keys(np.arange(start, min(start + batch, rows))) for start in range(0, rows, batch))
    return workload.time_each(make_step(table, batch), batches, warm_up=False)


def bounded(args: argparse.Namespace, keys: str) -> list[object]:
    """Steps of new keys, by turns in a full table and in one that grows to the same size."""
    batch = args.batch[0]
    with embank.LocalCluster(args.shards) as cluster, embank.LocalCluster(args.shards) as other:
        client = embank.connect(other.addresses)
        table = embank.connect(cluster.addresses).create_table(
            "t", None, args.dim, optimizer=embank.Adagrad(), max_rows=args.max_rows
        )
        step, full, growing_ms, resident = make_step(table, batch), [], [], []
        turn = args.max_rows // batch
        for first in range(0, args.stream, turn * batch):
            batches = [PATTERNS[keys](np.arange(batch) + first + i * batch) for i in range(turn)]
            full.append(workload.time_each(step, batches, warm_up=False))
            resident.append(sum(map(resident_mb, cluster.pids)))
            if 0 < first <= 3 * turn * batch:
                unbounded = make_step(growing(client, "t", args.dim), batch)
                growing_ms += workload.time_each(unbounded, batches, warm_up=False)
                client.drop_table("t")
        means = [float(np.mean(full[1:4])), float(np.mean(growing_ms))]
        return [keys, *means, means[0] / means[1], float(np.max(full)), resident[1], resident[-1]]


def main() -> None:
    parser = workload.make_parser(__doc__)
    parser.add_argument("--grow-to", type=int, default=20_000_000, help="rows")
    parser.add_argument("--max-rows", type=int, help="time only a table with this bound")
    parser.add_argument("--stream", type=int, default=100_000_000, help="keys for that table")
    args = parser.parse_args()
    if args.max_rows:
        heads = ["keys", "full: mean ms", "growing", "ratio", "longest", "MB at first", "at last"]
        return workload.print_table(heads, [bounded(args, one) for one in ("random", "sequential")])
    batch = args.batch[0]
    with embank.LocalCluster(args.shards) as cluster:
        client = embank.connect(cluster.addresses)
        before = sum(map(resident_mb, cluster.pids))
        table = growing(client, "long", args.dim)
        ms = fill(table, args.grow_to, batch, scrambled)
        row_bytes = (sum(map(resident_mb, cluster.pids)) - before) * 1e6 / table.stored_rows
        figures = [statistics.median(ms), float(np.percentile(ms, 99)), max(ms)]
        workload.print_table(
            ["growing from 0", "median ms", "p99", "longest", "resident bytes a row, beyond it"],
            [[f"{table.stored_rows:,} x {args.dim}", *figures, row_bytes - 8 * args.dim]],
        )
        client.drop_table("long")

        table = growing(client, "stored", args.dim)
        fill(table, args.rows, batch, PATTERNS["sequential"])
        steps: dict[str, Callable[[Ids], object]] = {
            "dense": make_step(create_table(client, args.rows, args.dim), batch),
            "growing": make_step(table, batch),
        }
        compare(f"{args.rows:,} stored rows", args, steps, args.rows, batch)
        for table in client.tables():
            client.drop_table(table.name)

        def on_keys(name: str) -> Callable[[Ids], object]:
            table = growing(client, name, args.dim)
            fill(table, args.rows // 4, batch, PATTERNS[name])
            step = make_step(table, batch)
            return lambda numbers: step(PATTERNS[name](numbers))

        steps = {name: on_keys(name) for name in PATTERNS}
        compare(f"{args.rows // 4:,} stored keys", args, steps, args.rows // 4, batch)


if __name__ == "__main__":
    main()

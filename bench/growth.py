"""The time for an ID as each size grows, the CPU that idle shards use, and memory in a long run."""

import argparse
import multiprocessing
import os
import statistics
import time
from multiprocessing.queues import SimpleQueue
from multiprocessing.synchronize import Barrier
from pathlib import Path

import embank
import workload
from peers.embank_numpy import create_table, make_step

BATCH = 16_384
ROWS = 2_000_000


def ns_per_id(table: embank.Table, rows: int, batch: int) -> list[float]:
    """Of a step on uniform IDs, through shared memory and over gRPC."""
    figures = []
    for seed, client in enumerate(
        (table.client, embank.connect(table.client.addresses, transport="grpc"))
    ):
        steps = max(100 * BATCH // batch, 30)
        batches = workload.id_batches("uniform", rows, batch, min(steps, 1000), seed)
        ms = workload.time_each(make_step(client.table(table.name), batch), batches)
        figures.append(statistics.median(ms) * 1e6 / batch)
    return figures


def sizes() -> None:
    cases = [(800_000, 64, 2, [BATCH]), (8_000_000, 64, 2, [BATCH, 10 * BATCH])]
    cases += [(ROWS, dim, 2, [BATCH]) for dim in (16, 32, 64, 128, 256)]
    cases += [(ROWS, 64, shards, [BATCH, 256]) for shards in (1, 2, 4, 8)]
    lines = []
    for rows, dim, shards, batches in cases:
        with embank.LocalCluster(shards) as cluster:
            table = create_table(embank.connect(cluster.addresses), rows, dim)
            lines += [
                [f"{rows:,}", dim, shards, f"{n:,}", *ns_per_id(table, rows, n)] for n in batches
            ]
    workload.print_table(["rows", "dim", "shards", "batch", "ns an ID: same host", "gRPC"], lines)


def _train(
    table: embank.Table, steps: int, together: Barrier, spans: "SimpleQueue[list[float]]"
) -> None:
    step = make_step(table, BATCH)
    first, *batches = workload.id_batches("uniform", ROWS, BATCH, steps + 1, os.getpid())
    step(first)
    together.wait(timeout=120)
    start = time.monotonic()
    for ids in batches:
        step(ids)
    spans.put([start, time.monotonic()])
    together.wait(timeout=120)  # Leaving would take time from the others.


def clients() -> None:
    """Each is a process. The figure is the time that all of them take, over all their IDs."""
    spawn = multiprocessing.get_context("spawn")
    lines = []
    with embank.LocalCluster(2) as cluster:
        create_table(embank.connect(cluster.addresses), ROWS, 64)
        for count in (1, 2, 4, 8, 16):
            line: list[object] = [count]
            for transport in ("auto", "grpc"):
                table = embank.connect(cluster.addresses, transport=transport).table("table")
                steps, spans = 320 // count, spawn.SimpleQueue()
                arguments = (table, steps, spawn.Barrier(count), spans)
                trainers = [spawn.Process(target=_train, args=arguments) for _ in range(count)]
                for trainer in trainers:
                    trainer.start()
                for trainer in trainers:
                    trainer.join()
                    assert trainer.exitcode == 0
                starts, ends = zip(*(spans.get() for _ in trainers), strict=True)
                line.append((max(ends) - min(starts)) * 1e9 / (count * steps * BATCH))
            lines.append(line)
    workload.print_table(["clients", "ns an ID: same host", "gRPC"], lines)


def _cpu_ms(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e6


def resident_mb(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def long_run() -> None:
    """100,000 steps of 256 IDs on each transport, and then ten seconds of nothing."""
    with embank.LocalCluster(2) as cluster:
        create_table(embank.connect(cluster.addresses), ROWS, 64)
        lines: list[list[object]] = []
        for transport in ("auto", "grpc"):
            client = embank.connect(cluster.addresses, transport=transport)
            step = make_step(client.table("table"), 256)
            for thousand in range(1, 101):
                for ids in workload.id_batches("zipf", ROWS, 256, 1000, thousand):
                    step(ids)
                if thousand in (2, 50, 100):
                    resident = (f"{resident_mb(pid):.1f}" for pid in (os.getpid(), *cluster.pids))
                    lines.append([client.transports[0], f"{thousand},000", *resident])
        workload.print_table(["resident MB", "steps", "trainer", "shard 1", "shard 2"], lines)
        before = [_cpu_ms(pid) for pid in cluster.pids]
        time.sleep(10)
        used = [_cpu_ms(pid) - start for pid, start in zip(cluster.pids, before, strict=True)]
        workload.print_table(["idle for 10 s", "shard 1", "shard 2"], [["ms of CPU", *used]])


def main() -> None:
    parts = {part.__name__: part for part in (sizes, clients, long_run)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    for name in parser.parse_args().only:
        parts[name]()


if __name__ == "__main__":
    main()

"""What a trainer feels while partitions move, and when a shard restarts."""

import argparse
import itertools
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal

import numpy as np

import embank
import workload

Transport = Literal["auto", "tcp", "grpc"]

EMBANK = workload.BUILD / "bin/embank"


class Shard:
    """An `embank serve` with these flags, which can be started again at the same address."""

    def __init__(self, *flags: str) -> None:
        self.address = f"127.0.0.1:{workload.free_ports(1)[0]}"
        self._command = [str(EMBANK), "serve", "--quiet", "--listen", self.address, *flags]
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen(self._command, stdout=subprocess.PIPE)
        assert self.process.stdout
        with self.process.stdout as output:
            if not output.readline():
                raise RuntimeError("a shard did not start")

    def stop(self) -> None:
        self.process.terminate()
        if self.process.wait() != 0:
            raise RuntimeError("a shard did not stop cleanly")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def resident_mb(self) -> float:
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith("VmRSS")) * 1024 / 1e6


class Trainer(threading.Thread):
    """Looks up and updates uniform IDs without a pause."""

    def __init__(self, table: embank.Table, flags: argparse.Namespace) -> None:
        super().__init__(daemon=True)
        self.ends = [time.perf_counter()]  # Of each step.
        self.stopping = False
        self._table = table
        self._batches = workload.id_batches("uniform", flags.rows, flags.batch[0], 1000, seed=0)
        self._gradients = workload.gradients(flags.batch[0], flags.dim)

    def run(self) -> None:
        for ids in itertools.cycle(self._batches):
            self._table.lookup(ids)
            self._table.update(ids, self._gradients)
            self.ends.append(time.perf_counter())
            if self.stopping:
                return

    def first_end_after(self, moment: float) -> float:
        while self.ends[-1] < moment:
            if not self.is_alive():
                raise RuntimeError("the trainer has failed")
            time.sleep(0.01)
        return next(end for end in self.ends if end >= moment)

    def speed(self, start: float, end: float) -> tuple[float, float]:
        """Steps a second, and the milliseconds of the longest step that overlaps that time."""
        self.first_end_after(end)
        steps = [b - a for a, b in itertools.pairwise(self.ends[:]) if b > start and a < end]
        return len(steps) / sum(steps), 1e3 * max(steps)

    def watch(self, seconds: float) -> tuple[float, float]:
        start = time.perf_counter()
        time.sleep(seconds)
        return self.speed(start, time.perf_counter())


@contextmanager
def training(
    flags: argparse.Namespace, partitions: int, transport: Transport, grow: bool = False
) -> Iterator[tuple[list[Shard], Trainer]]:
    """The last shard is blank."""
    with ExitStack() as stack:
        shards = []
        for _ in range(flags.shards + 1):
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir=flags.folder))
            shards.append(Shard("--partitions", str(partitions), "--data-dir", folder))
            stack.callback(shards[-1].kill)
        client = embank.connect([shard.address for shard in shards[:-1]], transport=transport)
        table = client.create_table("t", flags.rows, flags.dim, grow=grow)
        gradients = workload.gradients(16_384, flags.dim)
        for start in range(0, flags.rows if grow else 0, len(gradients)):
            ids = np.arange(start, min(start + len(gradients), flags.rows))
            table.update(ids, gradients[: len(ids)])
        trainer = Trainer(table, flags)
        trainer.start()
        trainer.watch(0.5)
        yield shards, trainer
        trainer.stopping = True
        trainer.join()


def measure_moves(
    flags: argparse.Namespace, kind: str, partitions: int, transport: Transport
) -> Iterator[list[object]]:
    """Adds a shard, and then removes the first."""
    with training(flags, partitions, transport, kind == "growing") as (shards, trainer):
        client = embank.connect(shards[1].address)
        for name, change, shard in (
            ("add", client.add_shards, shards[-1]),
            ("remove", client.remove_shards, shards[0]),
        ):
            speed_before, longest_before = trainer.watch(1.5)
            memory_before = shards[0].resident_mb()
            start = time.perf_counter()
            moved = change([shard.address], progress=False)
            end = time.perf_counter()
            speed, longest = trainer.speed(start, end)
            yield [
                *(kind, partitions, transport, name, end - start),
                moved * flags.rows / partitions / (end - start) / 1e6,
                f"{speed_before:.0f} → {speed:.0f}",
                f"{longest_before:.0f} → {longest:.0f}",
                f"{memory_before:,.0f} → {shards[0].resident_mb():,.0f}",
            ]


def measure_restarts(flags: argparse.Namespace, transport: Transport) -> list[object]:
    """Each shard stays away long enough for the trainer to have slowed its retries fully."""
    runs = []
    with training(flags, 256, transport) as (shards, trainer):
        for shard in shards[:-1]:
            signalled = time.perf_counter()
            shard.stop()
            stopped = time.perf_counter()
            time.sleep(flags.away)
            started = time.perf_counter()
            shard.start()
            back = time.perf_counter()
            runs.append((stopped - signalled, back - started, trainer.first_end_after(back) - back))
    saves, loads, reconnections = zip(*runs, strict=True)
    return [transport, statistics.median(saves), statistics.median(loads), max(reconnections)]


def main() -> None:
    parser = workload.make_parser(__doc__)
    kinds, transports, parts = ["dense", "growing"], ["auto", "grpc"], ["moves", "restarts"]
    parser.add_argument("--measure", choices=parts, nargs="+", default=parts)
    parser.add_argument("--tables", choices=kinds, nargs="+", default=kinds)
    parser.add_argument("--transports", choices=transports, nargs="+", default=transports)
    parser.add_argument("--partitions", type=int, nargs="+", default=[256, 8])
    parser.add_argument("--away", type=float, default=3, help="seconds between stop and start")
    parser.add_argument("--folder", default=".", help="for the data directories")
    flags = parser.parse_args()
    if "moves" in flags.measure:
        cases = itertools.product(flags.tables, flags.partitions, flags.transports)
        heading = ["table", "partitions", "transport", "change", "s", "million rows/s", "steps/s"]
        workload.print_table(
            [*heading, "longest step, ms", "first shard, MB"],
            [line for case in cases for line in measure_moves(flags, *case)],
        )
    if "restarts" in flags.measure:
        workload.print_table(
            ["transport", "stop, s", "start, s", "until the next step, s"],
            [measure_restarts(flags, transport) for transport in flags.transports],
        )


if __name__ == "__main__":
    main()

"""The time of a save and a restore beside writing as many bytes with fsync, and their memory."""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import embank
import workload

DIM = 64
RECORD_BYTES = 8 * DIM  # Under Adagrad.


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def write_plainly(path: Path, size: int) -> float:
    block = memoryview(os.urandom(8 << 20))

    def write() -> None:
        with path.open("wb") as file:
            for start in range(0, size, len(block)):
                file.write(block[: size - start])
            file.flush()
            os.fsync(file.fileno())

    return seconds(write)


def forget(folder: Path) -> None:
    """Takes its files out of the page cache, so that they are read from the disk."""
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def memory(pid: int, field: str) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(field))


def measure(cluster: embank.LocalCluster, work: Callable[[], object]) -> list[float]:
    """Its seconds, and the MB by which this process and the worst shard peak above their start."""
    pids = [os.getpid(), *cluster.pids]
    for pid in pids:
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the peak.
    before = [memory(pid, "VmRSS") for pid in pids]
    taken = seconds(work)
    added = [(memory(pid, "VmHWM") - start) / 1e6 for pid, start in zip(pids, before, strict=True)]
    return [taken, added[0], max(added[1:])]


def fill(client: embank.Client, rows: int, grow: bool) -> None:
    table = client.create_table("t", None if grow else rows, DIM)
    gradients = np.random.default_rng(0).standard_normal((16_384, DIM), np.float32)
    for start in range(0, rows, len(gradients)):
        ids = np.arange(start, min(start + len(gradients), rows))
        table.update(ids, gradients[: len(ids)])


def run(folder: Path, gigabytes: float, grow: bool, flags: argparse.Namespace) -> list[object]:
    """Each restore replaces a table of the same size, so a shard's start includes its rows."""
    checkpoint, plain = folder / "checkpoint", folder / "plain"
    writes, saves, restores, cold_restores = [], [], [], []
    with embank.LocalCluster(flags.shards) as cluster:
        client = embank.connect(cluster.addresses, transport=flags.transport)
        fill(client, int(gigabytes * 1e9) // RECORD_BYTES, grow)
        for _ in range(flags.rounds):
            os.sync()
            saves.append(measure(cluster, lambda: client.save(checkpoint, progress=False)))
            restores.append(measure(cluster, lambda: client.restore(checkpoint, progress=False)))
            forget(checkpoint)
            cold_restores.append(
                measure(cluster, lambda: client.restore(checkpoint, progress=False))
            )
            size = sum(path.stat().st_size for path in checkpoint.iterdir())
            shutil.rmtree(checkpoint)
            os.sync()
            writes.append(write_plainly(plain, size))
            plain.unlink()
    write = statistics.median(writes)
    line: list[object] = ["growing" if grow else "dense", f"{gigabytes:g}"]
    line.append(f"{write:.2f} ({min(writes):.2f} to {max(writes):.2f})")
    for runs in (saves, restores, cold_restores):
        median = statistics.median(one[0] for one in runs)
        line.append(f"{median:.2f} ({median / write:.2f}x)")
    return line + [round(max(one[i] for one in saves + restores + cold_restores)) for i in (1, 2)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", default=".", help="on the disk to measure")
    parser.add_argument("--gigabytes", type=float, nargs="+", default=[0.4, 4])
    kinds = ["dense", "growing"]
    parser.add_argument("--tables", choices=kinds, nargs="+", default=kinds)
    parser.add_argument("--shards", type=int, default=3)
    parser.add_argument("--transport", choices=["auto", "tcp", "grpc"], default="auto")
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=flags.folder) as folder:
        lines = [
            run(Path(folder), gigabytes, kind == "growing", flags)
            for kind in flags.tables
            for gigabytes in flags.gigabytes
        ]
    times = ["write and fsync, s", "save, s", "restore, s", "restore from a cold cache, s"]
    workload.print_table(["table", "GB", *times, "client, MB", "shard, MB"], lines)


if __name__ == "__main__":
    main()

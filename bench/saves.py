"""What background and incremental saves cost a trainer, and how a restore grows with its tables."""

import itertools
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import embank
import embank.torch
import workload
from checkpoints import seconds


def filled(client: embank.Client, name: str, rows: int, dim: int, grow: bool) -> embank.Table:
    table = client.create_table(name, None if grow else rows, dim)
    values = workload.gradients(65_536, dim)
    for start in range(0, rows if grow else 0, len(values)):
        ids = np.arange(start, min(start + len(values), rows))
        table[ids] = values[: len(ids)]
    return table


def trainer(table: embank.Table, distribution: str, rows: int, batch: int) -> Callable[[], None]:
    """A reference step, without a pause for the rest of a model."""
    batches = itertools.cycle(workload.id_batches(distribution, rows, batch, 1000, 0))
    gradients = workload.gradients(batch, table.dim)

    def step() -> None:
        ids = next(batches)
        table.lookup(ids)
        table.update(ids, gradients)

    return step


def steps_a_second(step: Callable[[], None], goes_on: Callable[[float], bool]) -> float:
    start, count = time.perf_counter(), 0
    while count == 0 or goes_on(time.perf_counter() - start):
        step()
        count += 1
    return count / (time.perf_counter() - start)


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.iterdir())


def in_background(client: embank.Client, step: Callable[[], None], path: Path) -> list[float]:
    """The ms until `save_async` returns, the save's seconds, and the trainer's speed in %."""
    os.sync()
    before = steps_a_second(step, lambda elapsed: elapsed < 1.5)
    start = time.perf_counter()
    saving = client.save_async(path)
    returned = time.perf_counter() - start
    during = steps_a_second(step, lambda _: not saving.done())
    taken = time.perf_counter() - start
    saving.result()
    after = steps_a_second(step, lambda elapsed: elapsed < 1.5)
    shutil.rmtree(path)
    return [1000 * returned, taken, 100 * during / statistics.mean([before, after])]


def from_pytorch(table: embank.Table, path: Path) -> float:
    """The ms until a background save of a model with a small dense part returns."""
    model = torch.nn.Sequential(embank.torch.Embedding(table), torch.nn.Linear(table.dim, 1))
    optimizer = embank.torch.Optimizer(model)
    start = time.perf_counter()
    saving = embank.torch.save(path, model, optimizer, background=True)
    returned = time.perf_counter() - start
    assert saving is not None
    saving.result()
    shutil.rmtree(path)
    return 1000 * returned


def incrementally(table: embank.Table, rows: int, folder: Path, seed: int) -> list[float]:
    """A full save's seconds, and a 1% delta's shares of its bytes and of its time."""
    client = table.client
    os.sync()
    full = seconds(lambda: client.save(folder / "0", incremental=True, progress=False))
    ids = np.random.default_rng(seed).choice(rows, rows // 100, replace=False)
    table.update(ids, workload.gradients(len(ids), table.dim))
    delta = seconds(lambda: client.save(folder / "1", incremental=True, progress=False))
    share = bytes_in(folder / "1") / bytes_in(folder / "0")
    shutil.rmtree(folder)
    return [full, 100 * share, 100 * delta / full]


def tracking(client: embank.Client, rows: int, dim: int, batch: int, grow: bool, at: Path) -> float:
    """By how many percent a step is slower on a table that is tracked, beside its twin that is not.

    One table may lie better in memory than the other, so both are timed before either is tracked.
    """
    steps = [
        trainer(filled(client, name, rows, dim, grow), "uniform", rows, batch) for name in "ab"
    ]

    def ratio() -> float:
        turns = [(seconds(steps[0]), seconds(steps[1])) for _ in range(1000)]
        return statistics.median(first / second for first, second in turns)

    untracked = ratio()
    client.save(at / "0", tables=["a"], incremental=True, progress=False)
    shutil.rmtree(at)
    os.sync()
    tracked = ratio()
    for name in "ab":
        client.drop_table(name)
    return 100 * (tracked / untracked - 1)


def restoring(count: int, path: Path) -> list[object]:
    with embank.LocalCluster(2) as cluster, embank.connect(cluster.addresses) as client:
        for number in range(count):
            client.create_table(f"t{number}", 1000, 16)
        client.save(path, progress=False)
        clocks = [workload.cpu_clock(pid) for pid in (os.getpid(), *cluster.pids)]
        start = sum(clock() for clock in clocks)
        taken = [seconds(lambda: client.restore(path, progress=False)) for _ in range(5)]
        cpu = (sum(clock() for clock in clocks) - start) / len(taken)
    shutil.rmtree(path)
    return [count, 1000 * statistics.median(taken), 1000 * cpu]


def medians(runs: list[list[float]]) -> list[str]:
    columns = zip(*runs, strict=True)
    return [f"{statistics.median(one):.3g} ({min(one):.3g} to {max(one):.3g})" for one in columns]


def main() -> None:
    parser = workload.make_parser(__doc__)
    parser.add_argument("--folder", default=".", help="on the disk to measure")
    parser.add_argument("--transport", choices=["auto", "tcp", "grpc"], default="auto")
    parser.add_argument("--rounds", type=int, default=3)
    parts = ["background", "torch", "incremental", "tracking", "restores"]
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    flags = parser.parse_args()
    rows, dim, batch = flags.rows, flags.dim, flags.batch[0]
    background, in_torch, incremental, tracked = [], [], [], []
    with tempfile.TemporaryDirectory(dir=flags.folder) as name:
        path = Path(name) / "saved"
        for kind, grow in (("dense", False), ("growing", True)):
            with embank.LocalCluster(flags.shards) as cluster:
                client = embank.connect(cluster.addresses, transport=flags.transport)
                table = filled(client, "t", rows, dim, grow)
                for distribution in ("uniform", "zipf") if "background" in flags.only else ():
                    step = trainer(table, distribution, rows, batch)
                    runs = [in_background(client, step, path) for _ in range(flags.rounds)]
                    background.append([kind, distribution, *medians(runs)])
                if "torch" in flags.only:
                    runs = [[from_pytorch(table, path)] for _ in range(flags.rounds)]
                    in_torch.append([kind, *medians(runs)])
                if "incremental" in flags.only:
                    runs = [incrementally(table, rows, path, seed) for seed in range(flags.rounds)]
                    incremental.append([kind, *medians(runs)])
                client.drop_table("t")
                if "tracking" in flags.only:
                    tracked.append([kind, tracking(client, rows, dim, batch, grow, path)])
        counts = (10, 100, 1000) if "restores" in flags.only else ()
        restores = [restoring(count, path) for count in counts]
    for heading, lines in (
        (["table", "IDs", "returns in, ms", "save, s", "trainer's speed, %"], background),
        (["table", "embank.torch.save returns in, ms"], in_torch),
        (["table", "full save, s", "1% delta: bytes, %", "time, %"], incremental),
        (["table", "a tracked step is slower by, %"], tracked),
        (["tables", "restore, ms", "CPU of all processes, ms"], restores),
    ):
        if lines:
            workload.print_table(heading, lines)


if __name__ == "__main__":
    main()

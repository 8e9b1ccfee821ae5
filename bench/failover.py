"""What two copies cost, how long a kill pauses a trainer, and whether load causes a failover."""

import argparse
import json
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np

import embank
import workload
from embank._client import Transport

Shards = dict[str, "subprocess.Popen[str]"]  # By address.


@contextmanager
def running(words: list[str]) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def start_etcd() -> Iterator[str]:
    client, peer = (f"http://127.0.0.1:{port}" for port in workload.free_ports(2))
    with tempfile.TemporaryDirectory() as folder:
        words = ["etcd", f"--data-dir={folder}", f"--initial-cluster=default={peer}"]
        words += [f"--listen-client-urls={client}", f"--advertise-client-urls={client}"]
        with running(
            [*words, f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"]
        ):
            yield client.removeprefix("http://")


@contextmanager
def start_shards(count: int, etcd: str | None, transport: Transport) -> Iterator[Shards]:
    """With an `etcd` they keep two copies. In different zones they reach each other by TCP."""
    name, shards = uuid.uuid4().hex, {}
    with ExitStack() as stack:
        for number in range(count):
            words = [str(workload.BUILD / "bin/embank"), "serve", "--listen=127.0.0.1:0"]
            if etcd:
                zone = 0 if transport == "auto" else number
                words += ["--replicas=2", f"--etcd={etcd}", f"--name={name}", f"--zone={zone}"]
            process = stack.enter_context(running(words))
            assert process.stdout
            shards[process.stdout.readline().split()[-1]] = process
        yield shards


def make_step(args: argparse.Namespace, table: embank.Table) -> Callable[[workload.Ids], None]:
    gradients = workload.gradients(args.batch[0], args.dim)

    def step(ids: workload.Ids) -> None:
        table.lookup(ids)
        table.update(ids, gradients)

    return step


def create(
    args: argparse.Namespace, shards: Shards, transport: Transport, rows: int
) -> embank.Table:
    client = embank.connect(list(shards), transport=transport)
    return client.create_table("t", rows, args.dim, exist_ok=True)


def time_one_table(args: argparse.Namespace, etcd: str, transport: Transport) -> list[list[object]]:
    """The two clusters take turns."""
    ms: dict[tuple[str, int], list[float]] = defaultdict(list)
    with (
        start_shards(args.shards, None, transport) as one,
        start_shards(args.shards, etcd, transport) as two,
    ):
        tables = [create(args, shards, transport, args.rows) for shards in (one, two)]
        for turn in range(args.rounds):
            for copies, table in enumerate(tables, 1):
                works: dict[str, Callable[[workload.Ids], object]] = {
                    "step": make_step(args, table),
                    "lookup": table.lookup,
                }
                for seed, (name, work) in enumerate(works.items()):
                    batches = workload.id_batches(
                        "uniform", args.rows, args.batch[0], args.steps, 2 * turn + seed
                    )
                    ms[name, copies] += workload.time_each(work, batches)
    where = "same host" if transport == "auto" else "TCP"
    return [
        row_of(f"one table, {where}: {name}", ms[name, 1], ms[name, 2])
        for name in ("step", "lookup")
    ]


def time_dlrm(args: argparse.Namespace, etcd: str) -> list[object]:
    ms: list[list[float]] = [[], []]
    with (
        start_shards(args.shards, None, "tcp") as one,
        start_shards(args.shards, etcd, "tcp") as two,
    ):
        for _ in range(args.dlrm_rounds):
            for samples, shards in zip(ms, (one, two), strict=True):
                words = [sys.executable, "-m", "peers.dlrm_embank", "--ways=tcp"]
                words += ["--max-rows=250000", f"--cluster={','.join(shards)}"]
                samples += json.loads(subprocess.check_output(words))["samples"]
    return row_of("DLRM's features on 2 ranks, TCP: step", *ms)


def row_of(title: str, one: list[float], two: list[float]) -> list[object]:
    medians = statistics.median(one), statistics.median(two)
    return [title, *medians, medians[1] / medians[0]]


def time_failure(
    args: argparse.Namespace, etcd: str, how: signal.Signals, coordinator: bool
) -> list[object]:
    """One of three shards fails with 2 GB of copies, under a trainer that never pauses."""
    rows = 3 * 10**9 // (8 * args.dim)
    with start_shards(3, etcd, "tcp") as shards:
        step = make_step(args, create(args, shards, "tcp", rows))
        addresses = list(shards)
        victim = (
            find_coordinator(addresses)
            if coordinator
            else next(a for a in addresses if a != find_coordinator(addresses))
        )
        others = [address for address in addresses if address != victim]
        rng, ms = np.random.default_rng(0), []

        def fail() -> float:
            time.sleep(1)
            shards[victim].send_signal(how)
            began = time.perf_counter()
            while (now := embank.status(others, 0.2))["unprotected_partitions"] or not now[
                "failovers"
            ]:
                time.sleep(0.1)
            return time.perf_counter() - began

        with ThreadPoolExecutor(1) as pool:
            protected = pool.submit(fail)
            while not protected.done():
                ms += workload.time_each(
                    step, [rng.integers(0, rows, args.batch[0])], warm_up=False
                )
    who = "the coordinator" if coordinator else "another shard"
    return [f"{how.name} to {who}", max(ms) / 1e3, protected.result()]


def find_coordinator(addresses: list[str]) -> str:
    return next(
        str(one["address"]) for one in embank.status(addresses)["shards"] if one["coordinator"]
    )


def load(args: argparse.Namespace, etcd: str) -> None:
    """Three trainers that never pause, and two processes that only spin."""
    with start_shards(3, etcd, "tcp") as shards, ExitStack() as stack:
        steps = [make_step(args, create(args, shards, "tcp", 1_000_000)) for _ in range(3)]
        spin = f"import time\nend = time.time() + {args.load}\nwhile time.time() < end: pass"
        spinners = [stack.enter_context(running([sys.executable, "-c", spin])) for _ in range(2)]

        def train(number: int) -> int:
            rng, count = np.random.default_rng(number), 0
            while spinners[0].poll() is None:
                steps[number](rng.integers(0, 1_000_000, args.batch[0]))
                count += 1
            return count

        with ThreadPoolExecutor(3) as pool:
            total = sum(pool.map(train, range(3)))
        print(f"{total} steps, and {embank.status(list(shards))['failovers']} failovers")


def main() -> None:
    parser = workload.make_parser(__doc__)
    parser.set_defaults(rows=4_000_000, steps=40)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--dlrm-rounds", type=int, default=5)
    parser.add_argument("--only", choices=["cost", "failures"])
    parser.add_argument("--load", type=float, metavar="SECONDS", help="only saturates the machine")
    args = parser.parse_args()
    with start_etcd() as etcd:
        if args.load:
            return load(args, etcd)
        if args.only != "failures":
            rows = time_one_table(args, etcd, "auto") + time_one_table(args, etcd, "tcp")
            rows += [time_dlrm(args, etcd)] if args.dlrm_rounds else []
            workload.print_table(["", "ms with one copy", "with two", "ratio"], rows)
        if args.only != "cost":
            failures = [(signal.SIGKILL, False), (signal.SIGKILL, True), (signal.SIGSTOP, True)]
            workload.print_table(
                ["failure", "longest step, s", "protected again after, s"],
                [time_failure(args, etcd, *failure) for failure in failures],
            )


if __name__ == "__main__":
    main()

"""Times embank and its peers in turn, on the workload in workload.py."""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

import chart
import workload

# For each script in peers/, the systems that it reports and what to call them.
SCRIPTS = {
    "embank_numpy": {
        "embank-shm": "embank, same host",
        "embank-tcp": "embank, TCP",
        "embank-grpc": "embank, gRPC",
    },
    "embank_torch": {"embank-torch": "embank.torch, same host"},
    "tensorflow_ps": {"tensorflow-ps": "TensorFlow parameter servers"},
    "torch_rpc": {"torch-rpc": "torch.distributed.rpc servers"},
    "redis_store": {"redis": "Redis, MGET and MSET"},
    "torch_local": {"torch-local": "nn.Embedding, in process"},
    "fbgemm_local": {"fbgemm": "FBGEMM, in process"},
    "bare_kernels": {"bare-kernels": "bare kernels, two threads"},
}
LABELS = {system: label for systems in SCRIPTS.values() for system, label in systems.items()}
SERVERS = ("tensorflow-ps", "torch-rpc")
RATIOS = [
    ("embank-shm", "the faster parameter server", SERVERS),
    ("embank-tcp", "the faster parameter server", SERVERS),
    ("embank-grpc", "the faster parameter server", SERVERS),
    ("bare-kernels", "the faster parameter server", SERVERS),
    ("embank-tcp", "embank, gRPC", ("embank-grpc",)),
    ("embank-shm", "nn.Embedding", ("torch-local",)),
    ("embank-torch", "nn.Embedding", ("torch-local",)),
    ("embank-shm", "Redis", ("redis",)),
    ("embank-shm", "FBGEMM", ("fbgemm",)),
]


class Results:
    def __init__(self) -> None:
        # By system, operation, distribution and batch size; then by way; then by round.
        self._ms: dict[tuple[str, str, str, int], dict[str, list[list[float]]]]
        self._ms = defaultdict(lambda: defaultdict(list))

    def measure(self, script: str, arguments: list[str]) -> None:
        command = [sys.executable, "-m", f"peers.{script}", *arguments]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            sys.exit(f"{script} failed:\n{result.stderr}")
        for line in result.stdout.splitlines():
            row = json.loads(line)
            system, _, way = row["system"].partition("+")
            self._ms[system, row["op"], row["ids"], row["batch"]][way].append(row["samples"])

    def systems(self) -> list[str]:
        return [system for system in LABELS if any(key[0] == system for key in self._ms)]

    def rounds(self, system: str, op: str, ids: str, batch: int) -> list[list[float]]:
        """The samples of the system's fastest way."""
        return min(self._ms[system, op, ids, batch].values(), key=lambda ms: float(np.median(ms)))

    def percentile(self, rank: float, system: str, op: str, ids: str, batch: int) -> float:
        return float(np.percentile(self.rounds(system, op, ids, batch), rank))


def print_times(results: Results, batch: int) -> None:
    figures = [("lookup", "lookup", 50), ("step", "step", 50), ("p99", "step", 99)]
    columns = [(ids, *figure) for ids in workload.DISTRIBUTIONS for figure in figures]
    workload.print_table(
        [f"ms, {batch:,} IDs", *(f"{ids}: {title}" for ids, title, _, _ in columns)],
        (
            [
                LABELS[system],
                *(results.percentile(rank, system, op, ids, batch) for ids, _, op, rank in columns),
            ]
            for system in results.systems()
        ),
    )


def ratio(results: Results, ours: str, rivals: list[str], ids: str, batch: int) -> str:
    """Of the medians of a step, and in brackets its lowest and highest in a round."""
    ours_ms = np.array(results.rounds(ours, "step", ids, batch))
    theirs_ms = min(
        (np.array(results.rounds(rival, "step", ids, batch)) for rival in rivals),
        key=lambda ms: float(np.median(ms)),
    )
    by_round = np.median(theirs_ms, axis=1) / np.median(ours_ms, axis=1)
    overall = np.median(theirs_ms) / np.median(ours_ms)
    return f"{overall:.2f} ({by_round.min():.2f} to {by_round.max():.2f})"


def print_ratios(results: Results, batch: int) -> None:
    rows = []
    for ours, title, all_rivals in RATIOS:
        rivals = [rival for rival in all_rivals if rival in results.systems()]
        if rivals and ours in results.systems():
            cells = [ratio(results, ours, rivals, ids, batch) for ids in workload.DISTRIBUTIONS]
            rows.append([LABELS[ours], title, *cells])
    heading = [f"times faster, {batch:,} IDs", "against", *workload.DISTRIBUTIONS]
    workload.print_table(heading, rows)


def main() -> None:
    parser = workload.make_parser(__doc__)
    parser.set_defaults(batch=[16_384, 256])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=SCRIPTS, default=list(SCRIPTS))
    chart_file = workload.BUILD / "speed.svg"
    parser.add_argument("--chart", type=Path, default=chart_file, help="for the first batch size")
    args = parser.parse_args()
    arguments = [f"--{name}={getattr(args, name)}" for name in ("rows", "dim", "shards", "steps")]
    results = Results()
    for number in range(1, args.rounds + 1):
        for script in args.only:
            print(f"round {number} of {args.rounds}: {script}", file=sys.stderr)
            results.measure(script, [*arguments, "--batch", *map(str, args.batch)])
    for batch in args.batch:
        print_times(results, batch)
        print_ratios(results, batch)

    medians = {
        LABELS[system]: [
            results.percentile(50, system, "step", ids, args.batch[0])
            for ids in workload.DISTRIBUTIONS
        ]
        for system in results.systems()
        if system != "bare-kernels"
    }
    title = f"{args.batch[0]:,} IDs of {args.rows:,} x {args.dim}, Adagrad, {args.shards} shards"
    chart.draw(
        medians, [f"{ids.capitalize()} IDs" for ids in workload.DISTRIBUTIONS], title, args.chart
    )
    print(f"the chart is in {args.chart}", file=sys.stderr)


if __name__ == "__main__":
    main()

"""embank beside TorchRec on the job in dlrm_job.py: several ranks, and 26 features of bags."""

import argparse
import json
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import chart
import dlrm_job
import network
import workload

LABELS = {
    "torchrec": "TorchRec, fused and sharded",
    "embank+auto": "embank, same host",
    "embank+tcp": "embank, TCP",
    "embank+grpc": "embank, gRPC",
    "embank+tcp/bfloat16": "embank, TCP, bfloat16 on the wire",
    "embank+auto/dict": "embank, same host, with torch.cat",
    "embank+auto/torchrec": "embank, same host, through embank.torchrec",
    "embank+alone": "embank, same host, 1 rank with all batches",
    "bare": "bare kernels, two threads",
}
CHARTED = ("torchrec", "embank+auto", "embank+tcp", "embank+grpc", "bare")


class Turns:
    """The systems' times on one workload. TorchRec counts with its fastest settings."""

    def __init__(self, title: str, arguments: list[str], torchrec_ways: list[str] | None) -> None:
        self.title = title
        self._arguments = arguments
        self._torchrec_ways = torchrec_ways
        self._ms: dict[str, list[list[float]]] = defaultdict(list)  # By system, then by turn.

    def measure(self, script: str, *more: str) -> None:
        print(f"{self.title}: {script}", file=sys.stderr)
        if script == "torchrec" and self._torchrec_ways:
            more += ("--ways", *self._torchrec_ways)
        command = [sys.executable, "-m", f"peers.dlrm_{script}", *self._arguments, *more]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            sys.exit(f"{script} failed:\n{result.stderr}")
        rows = [json.loads(line) for line in result.stdout.splitlines()]
        if script == "torchrec":  # Its later turns have only the settings that won the first.
            print({row["system"]: round(row["ms"]) for row in rows}, file=sys.stderr)
            best = min(rows, key=lambda row: row["ms"])
            self._torchrec_ways = [best["system"].partition("+")[2]]
            rows = [{**best, "system": "torchrec"}]
        for row in rows:
            self._ms[row["system"]].append(row["samples"])

    def systems(self) -> list[str]:
        return [system for system in LABELS if system in self._ms]

    def median(self, system: str) -> float:
        return float(np.median(self._ms[system]))

    def ratio(self, slower: str, faster: str) -> str:
        """Of the medians, and in brackets its lowest and highest in a turn."""
        by_turn = np.median(self._ms[slower], axis=1) / np.median(self._ms[faster], axis=1)
        spread = f" ({by_turn.min():.2f} to {by_turn.max():.2f})" if len(by_turn) > 1 else ""
        return f"{self.median(slower) / self.median(faster):.2f}{spread}"


def start_network(args: argparse.Namespace, stack: ExitStack) -> tuple[list[str], str]:
    """Gives each rank and shard a host. Returns the ranks' flags, and the shards' addresses."""
    hosts = network.Network(args.ranks + args.shards, args.gigabits, args.delay / 1e3).hosts
    for host in hosts[args.ranks :]:
        words = ["nsenter", f"--net={host.namespace}", str(workload.BUILD / "bin/embank"), "serve"]
        words += ["--quiet", "--insecure", "--listen", f"{host.ip}:7070"]
        stack.callback(stack.enter_context(subprocess.Popen(words, stdout=subprocess.DEVNULL)).kill)
    addresses = ",".join(f"{host.ip}:7070" for host in hosts[args.ranks :])
    return ["--namespaces", *(host.namespace for host in hosts[: args.ranks])], addresses


def take_turn(args: argparse.Namespace, turns: Turns) -> None:
    with ExitStack() as stack:
        if args.gigabits:
            hosts, cluster = start_network(args, stack)
            turns.measure("torchrec", *hosts)
            turns.measure(
                "embank", *hosts, "--cluster", cluster, "--ways", "tcp", "grpc", "tcp/bfloat16"
            )
        else:
            turns.measure("torchrec")
            turns.measure("embank", "--alone")
            turns.measure("bare")


def print_results(workloads: list[Turns]) -> None:
    heading = [
        f"{turns.title}: {column}" for turns in workloads for column in ("ms", "times as fast")
    ]
    rows = []
    for system in workloads[0].systems():
        cells = [(turns.median(system), turns.ratio("torchrec", system)) for turns in workloads]
        rows.append([LABELS[system], *(cell for pair in cells for cell in pair)])
    workload.print_table(["a step", *heading], rows)
    for turns in workloads:
        if "embank+alone" in turns.systems():
            ratio = turns.ratio("embank+auto", "embank+alone")
            print(f"{turns.title}: the ranks' time over one rank's: {ratio}")


def main() -> None:
    parser = dlrm_job.make_shared_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--only", choices=["multi-hot", "one-hot"], help="the second has 4 times the batch"
    )
    parser.add_argument(
        "--gigabits", type=float, help="runs across network namespaces, at this rate"
    )
    parser.add_argument("--delay", type=float, default=0.25, help="their delay each way, in ms")
    parser.add_argument("--chart", type=Path, default=workload.BUILD / "dlrm.svg")
    args = parser.parse_args()
    names = ("ranks", "shards", "dim", "max_rows", "steps")
    common = [f"--{name.replace('_', '-')}={getattr(args, name)}" for name in names]
    own = {
        "multi-hot": [f"--batch={args.batch}"],
        "one-hot": [f"--batch={4 * args.batch}", "--one-hot"],
    }
    workloads = [
        Turns(title, common + flags, args.ways)
        for title, flags in own.items()
        if args.only in (None, title)
    ]
    for _ in range(args.rounds):
        for turns in workloads:
            take_turn(args, turns)
    print_results(workloads)

    charted = [system for system in workloads[0].systems() if system in CHARTED]
    medians = {LABELS[system]: [turns.median(system) for turns in workloads] for system in charted}
    title = f"DLRM-DCNv2's 26 features, dim {args.dim}, {args.ranks} ranks, {args.shards} shards"
    chart.draw(medians, [turns.title.capitalize() for turns in workloads], title, args.chart)
    print(f"the chart is in {args.chart}", file=sys.stderr)


if __name__ == "__main__":
    main()

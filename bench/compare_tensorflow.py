"""Times embank and TensorFlow's parameter servers in turn, on the workload in workload.py.

Arguments other than those below go to both systems.
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

# Milliseconds in each round, by system, operation and ID distribution.
Times = dict[tuple[str, str, str], list[float]]


def measure(command: list[str], times: Times) -> None:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr}")
    for line in result.stdout.splitlines():
        row = json.loads(line)
        times[row["system"], row["op"], row["ids"]].append(row["ms"])


def print_table(times: Times) -> None:
    print("| operation | IDs | embank, ms | TensorFlow, ms | ratio | ratio by round |")
    print("|---|---|---|---|---|---|")
    for operation, label in (("lookup", "lookup"), ("step", "lookup + update")):
        for ids in ("uniform", "zipf"):
            ours = times["embank-grpc", operation, ids]
            # TensorFlow is given whichever of its two forms is faster here.
            theirs = min(
                (times[form, operation, ids] for form in ("tensorflow-ps", "tensorflow-ps+unique")),
                key=statistics.median,
            )
            ratios = [t / o for t, o in zip(theirs, ours, strict=True)]
            our_ms, their_ms = statistics.median(ours), statistics.median(theirs)
            print(
                f"| {label} | {ids} | {our_ms:.1f} | {their_ms:.1f} | {their_ms / our_ms:.1f} "
                f"| {min(ratios):.1f} to {max(ratios):.1f} |"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embank", default="embank", help="the embank command")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--shards", default="2")
    args, workload = parser.parse_known_args()
    workload += ["--shards", args.shards]
    peer = str(Path(__file__).with_name("tensorflow_ps.py"))
    times: Times = defaultdict(list)
    for number in range(1, args.rounds + 1):
        print(f"round {number} of {args.rounds}", file=sys.stderr)
        measure([args.embank, "bench", "--json", *workload], times)
        measure([sys.executable, peer, *workload], times)
    print_table(times)


if __name__ == "__main__":
    main()

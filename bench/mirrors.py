"""What `embank mirror` costs a trainer at full speed, and how soon an update can be read."""

import itertools
import math
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np

import embank
import workload
from saves import filled, steps_a_second, trainer

PROBES = 10_000


class Probes:
    """Rows beyond the trainer's. Each is written once, and then looked for in the mirror."""

    def __init__(self, source: embank.Table, serving: embank.Client) -> None:
        self._source, self._copy = source, serving.table(source.name)
        self._unused = iter(range(len(source) - PROBES, len(source)))
        self._written: dict[int, float] = {}
        self.lags: list[float] = []

    def tick(self) -> None:
        self._source[row := next(self._unused)] = np.ones(self._source.dim)
        self._written[row] = time.monotonic()
        waiting = np.array(list(self._written))
        for seen in waiting[self._copy[waiting][:, 0] == 1]:
            self.lags.append(time.monotonic() - self._written.pop(seen))

    def longest_lag(self) -> float:
        return max(*self.lags, time.monotonic() - min(self._written.values(), default=math.inf))


def beside_mirror(
    step: Callable[[], None], table: embank.Table, target: list[str], seconds: float
) -> list[float]:
    """The seconds for the first sync, steps a second after it, and the longest lag."""
    serving = embank.connect(target)
    command = [sys.executable, "-m", "embank", "mirror", f"--table={table.name}", "--dtype=int8"]
    command += ["--cluster", ",".join(table.client.addresses), "--to", ",".join(target)]
    began = time.monotonic()
    with subprocess.Popen([*command, "--every=1s"], stderr=subprocess.DEVNULL) as mirror:
        try:
            steps_a_second(step, lambda _: not serving.tables())
            first = time.monotonic() - began
            probes, steps = Probes(table, serving), itertools.count()

            def watched_step() -> None:
                step()
                if next(steps) % 10 == 0:
                    probes.tick()

            steps_a_second(step, lambda elapsed: elapsed < 3)  # It catches up.
            speed = steps_a_second(watched_step, lambda elapsed: elapsed < seconds)
            lag = probes.longest_lag()
        finally:
            mirror.terminate()
    serving.drop_table(table.name)
    table[len(table) - PROBES :] = np.zeros((PROBES, table.dim))
    return [first, speed, lag]


def main() -> None:
    parser = workload.make_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=6)
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_args()
    lines = []
    with embank.LocalCluster(args.shards) as source, embank.LocalCluster(args.shards) as target:
        table = filled(embank.connect(source.addresses), "t", args.rows + PROBES, args.dim, False)
        for distribution in workload.DISTRIBUTIONS * args.turns:
            step = trainer(table, distribution, args.rows, args.batch[0])
            before = steps_a_second(step, lambda elapsed: elapsed < 2)
            first, speed, age = beside_mirror(step, table, target.addresses, args.seconds)
            alone = statistics.mean([before, steps_a_second(step, lambda elapsed: elapsed < 2)])
            lines.append([distribution, alone, 100 * speed / alone, age, first])
    heading = [
        "IDs",
        "steps a second alone",
        "% beside a mirror",
        "longest lag, s",
        "first sync, s",
    ]
    workload.print_table(heading, sorted(lines))


if __name__ == "__main__":
    main()

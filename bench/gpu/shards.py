"""Whole steps, a lookup and then an update, on a GPU shard beside a CPU shard."""

import argparse
import subprocess
import time
from contextlib import ExitStack

import numpy as np

import embank
from embank._command import BINARY

BAG = 20


def start(stack: ExitStack, args: argparse.Namespace, device: str) -> embank.Table:
    command = [args.program, "serve", "--quiet", "--listen=127.0.0.1:0", "--device", device]
    shard = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    stack.callback(shard.kill)
    assert shard.stdout
    client = stack.enter_context(embank.connect(shard.stdout.readline().split()[-1]))
    return client.create_table("t", args.rows, args.dim, optimizer=embank.Adagrad())


def ms_per_step(table: embank.Table, count: int, pooled: bool, seed: int) -> float:
    rng, ms = np.random.default_rng(seed), []
    offsets = np.arange(0, count, BAG)
    gradients = np.ones((len(offsets) if pooled else count, table.dim), np.float32)
    for _ in range(9):
        ids = rng.integers(0, len(table), count)
        start = time.perf_counter()
        if pooled:
            table.lookup_bags(ids, offsets, mode="sum")
            table.update_bags(ids, offsets, gradients, mode="sum")
        else:
            table.lookup(ids)
            table.update(ids, gradients)
        ms.append((time.perf_counter() - start) * 1e3)
    return float(np.median(ms))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--dim", type=int, default=128)
    parser.add_argument("--ids", type=int, nargs="+", default=[256, 2048, 16_384, 131_072])
    parser.add_argument("--program", default=BINARY, help="the embank command")
    args = parser.parse_args()
    print(f"One shard with {args.rows} x {args.dim} under Adagrad, medians of 3 turns.\n")
    print(
        "| IDs | in bags of | CPU shard, ms | GPU shard, ms | times as fast |\n" + "|---" * 5 + "|"
    )
    with ExitStack() as stack:
        tables = [start(stack, args, device) for device in ("cpu", "cuda:0")]
        for pooled in (False, True):
            for count in args.ids:
                turns = [[ms_per_step(one, count, pooled, i) for one in tables] for i in range(3)]
                cpu, gpu = np.median(turns, axis=0)
                bag = BAG if pooled else 1
                print(f"| {count} | {bag} | {cpu:.2f} | {gpu:.2f} | {cpu / gpu:.2f} |")


if __name__ == "__main__":
    main()

"""The job of dlrm.py: MLPerf DLRM-DCNv2's 26 features, and how one system is timed on it.

The tables and bag sizes are the benchmark's, with rows capped to fit the machine. As there, a bag's
first ID is skewed and the rest are uniform. Only the embeddings run: there is no dense model.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable

import numpy as np
import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import spawn

import network

# fmt: off
ROWS = [40_000_000, 39060, 17295, 7424, 20265, 3, 7122, 1543, 63, 40_000_000, 3067956, 405282, 10,
        2209, 11938, 155, 4, 976, 14, 40_000_000, 40_000_000, 40_000_000, 590152, 12973, 108, 36]
BAG_SIZES = [3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1]
# fmt: on
NAMES = [f"f{number}" for number in range(len(ROWS))]
LEARNING_RATE = 0.005

Batch = list[torch.Tensor]  # For each feature, [samples, bag size].
Step = Callable[[], None]
# Makes a rank's steps for one of the system's ways to work.
Build = Callable[[argparse.Namespace, str, list[Batch]], list[Step]]


def make_shared_parser(description: str) -> argparse.ArgumentParser:
    """The flags that dlrm.py passes on."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--shards", type=int, default=2)
    parser.add_argument("--batch", type=int, default=512, help="samples in each rank")
    parser.add_argument("--dim", type=int, default=128)
    parser.add_argument("--max-rows", type=int, default=500_000)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--ways", nargs="+", help="some of the settings; for dlrm.py, TorchRec's")
    return parser


def make_parser(description: str) -> argparse.ArgumentParser:
    parser = make_shared_parser(description)
    parser.add_argument("--one-hot", action="store_true", help="bags of one, as in the first DLRM")
    parser.add_argument("--namespaces", nargs="+", help="a host of network.py for each rank")
    return parser


def rows_of(args: argparse.Namespace) -> list[int]:
    return [min(rows, args.max_rows) for rows in ROWS]


def batches(args: argparse.Namespace, rank: int) -> list[Batch]:
    rng = np.random.default_rng(rank)

    def bags(rows: int, size: int) -> torch.Tensor:
        ids = rng.integers(0, rows, (args.batch, 1 if args.one_hot else size))
        ids[:, 0] = (rows ** rng.random(args.batch)).astype(np.int64) * 2654435761 % rows
        return torch.from_numpy(ids)

    return [list(map(bags, rows_of(args), BAG_SIZES)) for _ in range(args.steps)]


def all_batches(args: argparse.Namespace) -> list[Batch]:
    """Those of all the ranks together."""
    by_step = zip(*(batches(args, rank) for rank in range(args.ranks)), strict=True)
    return [[torch.cat(ids) for ids in zip(*step, strict=True)] for step in by_step]


def gradient_for(args: argparse.Namespace, batch: Batch) -> torch.Tensor:
    return torch.randn(len(batch[0]), len(NAMES) * args.dim)


def time_steps(steps: list[Step]) -> list[float]:
    """The milliseconds of each, but for the first fifth."""
    ms = []
    for step in steps:
        start = time.perf_counter()
        step()
        ms.append(1e3 * (time.perf_counter() - start))
    return ms[len(ms) // 5 :]


def report(system: str, ms: list[float]) -> None:
    print(json.dumps({"system": system, "ms": float(np.median(ms)), "samples": ms}), flush=True)


def run_ranks(system: str, build: Build, args: argparse.Namespace) -> None:
    """Prints a JSON line for each way, as "system+way"."""
    with tempfile.TemporaryDirectory() as folder:
        spawn(_run_rank, (system, build, args, folder), args.ranks)


def _run_rank(rank: int, system: str, build: Build, args: argparse.Namespace, folder: str) -> None:
    if args.namespaces:
        network.enter(args.namespaces[rank])
    os.environ["GLOO_SOCKET_IFNAME"] = network.DEVICE if args.namespaces else "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=args.ranks)
    data = batches(args, rank)
    for way in args.ways:
        ms = time_steps(build(args, way, data))
        if rank == 0:
            report(f"{system}+{way}", ms)
        dist.barrier()
    dist.destroy_process_group()

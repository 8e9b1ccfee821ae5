"""A whole step of DLRM-DCNv2 on one GPU: over `nn.EmbeddingBag` there, and over shards."""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

import dlrm_job
import embank
import embank.torch

Step = Callable[[int], None]  # Takes the batch's number.


def perceptron(*widths: int) -> nn.Sequential:
    pairs = zip(widths, widths[1:], strict=False)  # noqa: RUF007
    return nn.Sequential(*(layer for pair in pairs for layer in (nn.Linear(*pair), nn.ReLU())))


class Dense(nn.Module):
    """All of MLPerf's model but its tables."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        width = dim * (len(dlrm_job.NAMES) + 1)
        self.bottom = perceptron(13, 512, 256, dim)
        self.crosses = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 512, bias=False), nn.Linear(512, width))
            for _ in range(3)
        )
        self.top = perceptron(width, 1024, 1024, 512, 256).append(nn.Linear(256, 1))

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        first = hidden = torch.cat([self.bottom(rows.new_ones(len(rows), 13)), rows], 1)
        for cross in self.crosses:
            hidden = first * cross(hidden) + hidden
        return nn.functional.softplus(self.top(hidden)).mean()


def steps_for(args: argparse.Namespace, client: embank.Client) -> dict[str, tuple[Step, Any]]:
    """Each way's step, and what waits for the steps that it has begun."""
    device, rate, sizes = args.device, dlrm_job.LEARNING_RATE, dlrm_job.rows_of(args)
    batches = dlrm_job.batches(args, 0)
    by_name = [dict(zip(dlrm_job.NAMES, batch, strict=True)) for batch in batches]
    on_device = [[ids.to(device) for ids in batch] for batch in batches]
    dense = Dense(args.dim).to(device)
    bags = nn.ModuleList(nn.EmbeddingBag(n, args.dim, mode="sum", sparse=True) for n in sizes)
    tables = [
        client.create_table(name, rows, args.dim, optimizer=embank.Adagrad(rate))
        for name, rows in zip(dlrm_job.NAMES, sizes, strict=True)
    ]
    remote = embank.torch.EmbeddingBagCollection(tables, "sum", output_device=device)
    fixed = torch.zeros(args.batch, args.dim * len(sizes), device=device, requires_grad=True)
    of_dense = torch.optim.Adagrad(dense.parameters(), rate)
    of_bags = torch.optim.Adagrad(bags.to(device).parameters(), rate)
    waiting, overlapping = (embank.torch.Optimizer(remote, background=one) for one in (False, True))

    def train(rows: torch.Tensor, *optimizers: torch.optim.Optimizer) -> None:
        dense(rows).backward()
        for optimizer in (of_dense, *optimizers):
            optimizer.step()
            optimizer.zero_grad()

    def local(number: int) -> None:
        rows = [bag(ids) for bag, ids in zip(bags, on_device[number], strict=True)]
        train(torch.cat(rows, 1), of_bags)

    def overlapped(number: int) -> None:
        rows = remote(by_name[number], concatenate=True)
        remote.prefetch(by_name[(number + 1) % len(by_name)], concatenate=True)
        train(rows, overlapping)

    return {
        "the dense model alone": (lambda _: train(fixed), None),
        "nn.EmbeddingBag": (local, None),
        "embank": (lambda number: train(remote(by_name[number], concatenate=True), waiting), None),
        "embank, overlapped": (overlapped, overlapping),
    }


def ms_per_step(args: argparse.Namespace, step: Step, background: Any) -> float:
    start = time.perf_counter()
    for number in range(args.steps):
        step(number)
    if background is not None:
        background.flush()
    torch.get_device_module(args.device).synchronize()
    return (time.perf_counter() - start) * 1e3 / int(args.steps)


def main() -> None:
    parser = dlrm_job.make_parser(__doc__)
    parser.add_argument("--device", default="cuda")
    parser.set_defaults(batch=4096, shards=4, steps=10)
    args = parser.parse_args()
    torch.set_float32_matmul_precision("high")
    torch.sparse.check_sparse_tensor_invariants.disable()
    with embank.LocalCluster(args.shards) as cluster:
        ways = steps_for(args, embank.connect(cluster.addresses))
        turns = [[ms_per_step(args, *way) for way in ways.values()] for _ in range(4)]
    alone, local, waiting, overlapped = medians = np.median(turns[1:], axis=0)
    print(f"{args.batch} samples on {args.device}, {args.shards} CPU shards, medians of 3 turns.\n")
    print("| a step | ms | times nn.EmbeddingBag's |\n|---|---|---|")
    for name, ms in zip(ways, medians, strict=True):
        print(f"| {name} | {ms:.1f} | {ms / local:.2f} |")
    hidden = (waiting - overlapped) / (waiting - alone)
    print(f"\nOverlap hides {hidden:.0%} of the {waiting - alone:.1f} ms that embank adds.")


if __name__ == "__main__":
    main()

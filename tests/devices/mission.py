"""Trains a table that is larger than the device, and checks the memory there against the plan."""

import sys

import torch

import embank
import embank.torch
from accelerator import DEVICE, IS_REAL, TOTAL_MEMORY, peak_memory

DIM, IDS_PER_SAMPLE, SAMPLES = 128, 16, 4096 if IS_REAL else 256


def train(client, rows, grow):
    """The first and the last loss, and the peak memory. No ID repeats, as the plan assumes."""
    table = client.create_table("t", rows, DIM, optimizer=embank.SGD(0.3), grow=grow, replace=True)
    words = embank.torch.Embedding(table, output_device=DEVICE)
    count = SAMPLES * IDS_PER_SAMPLE
    ids = (torch.arange(count) * (rows // count)).view(SAMPLES, IDS_PER_SAMPLE)
    targets = torch.linspace(-1, 1, SAMPLES).to(DEVICE)
    head = torch.nn.Parameter(torch.full((DIM,), DIM**-0.5).to(DEVICE))
    optimizer = embank.torch.Optimizer(words, dense=torch.optim.SGD([head], 1e-5, foreach=False))
    losses = []

    def step():
        vectors = words(ids)
        loss = ((vectors.mean(1) * head).sum(1) - targets).square().sum() * IDS_PER_SAMPLE / 2
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())

    peak = max(peak_memory(step) for _ in range(8))
    return losses[0], losses[-1], peak


def main():
    large = int(1.05 * TOTAL_MEMORY) // (4 * DIM)
    # A host with less memory than its GPU can hold such a table only if it stores the rows in use.
    grow = 0.8 * embank.devices().host["free"] < 1.05 * TOTAL_MEMORY
    planned = embank.plan(large, DIM, trainer_memory=TOTAL_MEMORY, ids_per_sample=IDS_PER_SAMPLE)
    expected = planned["bytes_per_sample"] * SAMPLES
    print(f"{DEVICE} has {TOTAL_MEMORY / 2**30:.1f} GiB. The plan is {expected / 2**20:.1f} MiB.")
    if grow:
        print("This host cannot hold a larger table whole, so the tables store only written rows.")
    print(
        "\n| table, GiB | first loss | last loss | peak, MiB | of the plan |\n|---|---|---|---|---|"
    )
    faults, peaks = [], []
    with (
        embank.LocalCluster(4) as cluster,
        embank.connect(cluster.addresses, timeout=120) as client,
    ):
        for rows in (large // 20, large):
            first, last, peak = train(client, rows, grow)
            size, share = rows * DIM * 4 / 2**30, peak / expected
            print(f"| {size:.2f} | {first:.1f} | {last:.1f} | {peak / 2**20:.1f} | {share:.0%} |")
            peaks.append(peak)
            faults += ["it does not learn"] * (not last < first / 10)
            faults += ["its memory is not within 20% of the plan"] * (abs(share - 1) > 0.2)
    faults += ["its memory depends on the table's size"] * (max(peaks) > 1.01 * min(peaks))
    return "; ".join(faults) or None


if __name__ == "__main__":
    sys.exit(main())

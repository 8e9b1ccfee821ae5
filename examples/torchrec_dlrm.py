"""Trains TorchRec's own DLRM on made-up clicks, with its 26 tables in embank.

python examples/torchrec_dlrm.py
embank local --shards 2 -- torchrun --nproc-per-node 2 examples/torchrec_dlrm.py

With --in-process the tables stay TorchRec's. All three print the same losses.
"""

import argparse
import os

import torch
import torch.distributed as dist
import torchrec
from torchrec.models.dlrm import DLRM

import embank
import embank.torchrec

FEATURES = [f"category_{number}" for number in range(26)]
DENSE, DIM, RATE, ACCUMULATOR = 13, 16, 0.1, 0.01


def build_model(rows: int) -> torch.nn.Module:
    torch.manual_seed(0)
    configs = [
        torchrec.EmbeddingBagConfig(rows, DIM, f"t_{name}", feature_names=[name])
        for name in FEATURES
    ]
    model: torch.nn.Module = DLRM(
        torchrec.EmbeddingBagCollection(configs), DENSE, [32, DIM], [64, 1]
    )
    return model


def make_batch(
    step: int, flags: argparse.Namespace, rank: int, ranks: int
) -> tuple[torch.Tensor, torchrec.KeyedJaggedTensor, torch.Tensor]:
    """This rank's share. A click depends on one number and on the first ID of one feature."""
    torch.manual_seed(step)
    numbers = torch.rand(flags.batch, DENSE)
    ids = (flags.rows * torch.rand(len(FEATURES), flags.batch, 3) ** 8).long()
    lengths = torch.randint(1, 4, (len(FEATURES), flags.batch))
    clicks = ((numbers[:, 0] > 0.5) | (ids[0, :, 0] % 2 == 0)).float()
    ids, lengths = ids[:, rank::ranks], lengths[:, rank::ranks]
    values = ids[torch.arange(3) < lengths[..., None]]
    features = torchrec.KeyedJaggedTensor(FEATURES, values, lengths=lengths.flatten())
    return numbers[rank::ranks], features, clicks[rank::ranks]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=100_000, help="of each table")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch", type=int, default=256, help="of all the ranks together")
    parser.add_argument("--cluster", default=os.environ.get("EMBANK_CLUSTER"))
    parser.add_argument("--in-process", action="store_true")
    flags = parser.parse_args()
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if ranks > 1 and not (flags.cluster or flags.in_process):
        parser.error("the ranks must share their shards; use `embank local`, or give --cluster")
    if ranks > 1:
        dist.init_process_group("gloo")

    model = build_model(flags.rows)
    if not flags.in_process:
        client = embank.connect(flags.cluster or embank.LocalCluster(shards=2).addresses)
        adagrad = embank.Adagrad(RATE, initial_accumulator_value=ACCUMULATOR)
        embank.torchrec.convert(model, client, adagrad, prefix="dlrm-example/", replace=True)
    if ranks > 1:
        model = torch.nn.parallel.DistributedDataParallel(model)
    dense = torch.optim.Adagrad(model.parameters(), RATE, initial_accumulator_value=ACCUMULATOR)
    optimizer = dense if flags.in_process else embank.torch.Optimizer(model, dense=dense)

    for step in range(flags.steps):
        numbers, features, clicks = make_batch(step, flags, rank, ranks)
        scores = model(numbers, features)[:, 0]
        loss = torch.nn.functional.binary_cross_entropy_with_logits(scores, clicks)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total = loss.detach()
        if ranks > 1:
            dist.all_reduce(total)
        if rank == 0:
            print(f"step {step + 1}: loss {total / ranks:.7f}")
    if ranks > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()

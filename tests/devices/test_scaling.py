"""A scaler on the device, clipping, and several ranks."""

import os
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist

import embank
import embank.torch
from accelerator import DEVICE, IS_REAL, counting, keep_busy
from models import ADAGRAD, Model, assert_same

pytestmark = pytest.mark.filterwarnings('error:table "')

KINDS = ["sum", "one", "max"] * 3


def scaled_steps(model, optimizers, batches_of, run=None, overflows=True):
    """Four steps with clipping, of which the second overflows in a table. Returns the scale."""
    scaler = torch.amp.GradScaler(DEVICE.type if model.is_remote else "cpu", 1024.0)
    for seed in range(4):
        batches = batches_of(seed)
        scaler.scale(sum(map(run or model, batches)) / len(batches)).backward()
        if seed == 1 and overflows:
            (model.features["f1"](*batches[0]["f1"]).sum() * torch.inf).backward()
        keep_busy()
        for optimizer in optimizers:
            scaler.unscale_(optimizer)
        if model.is_remote:
            embank.torch.clip_grad_norm_(model, 0.05)
        else:
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.05)
        for optimizer in optimizers:
            scaler.step(optimizer)
            optimizer.zero_grad()
        scaler.update()
    return scaler.get_scale()


@pytest.mark.parametrize("joint", [True, False])
def test_a_scaler_on_the_device_unscales_the_tables_and_skips_an_overflow(client, joint):
    ours, theirs = Model(KINDS, client, output_device=DEVICE), Model(KINDS)
    dense = torch.optim.Adagrad(ours.parameters(), **ADAGRAD, foreach=False)
    optimizers = [ours.optimizer()] if joint else [dense, embank.torch.Optimizer(ours)]
    assert scaled_steps(ours, optimizers, lambda seed: [ours.batch(seed)]) == 512
    assert scaled_steps(theirs, [theirs.optimizer()], lambda seed: [ours.batch(seed)]) == 512
    assert_same(ours, theirs)


def test_a_scalers_step_alone_unscales_the_tables(client):
    table = client.create_table("t", 4, 2, init=embank.Constant(0), optimizer=embank.SGD(1))
    words = embank.torch.Embedding(table)
    optimizer, scaler = embank.torch.Optimizer(words), torch.amp.GradScaler(DEVICE.type, 1024.0)
    for factor in (3, torch.inf):
        scaler.scale(words(torch.tensor([2]).to(DEVICE)).sum() * factor).backward()
        keep_busy()
        scaler.step(optimizer)
        scaler.update()
    assert (table[:][:, 0].tolist(), scaler.get_scale()) == ([0, 0, -3, 0], 512)


def test_the_waits_of_scaling_and_clipping_do_not_grow_with_the_tables(client):
    waits = []
    for count in (2, 26):
        model = Model(["sum"] * count, client, output_device=DEVICE)
        optimizer = model.optimizer()
        with counting() as counts:
            scaled_steps(model, [optimizer], lambda seed, own=model: [own.batch(seed)], None, False)
        waits.append(counts["waits"])
        for table in client.tables():
            client.drop_table(table.name)
    assert waits[0] == waits[1] > 0


def as_a_rank(backend, rank, size, store, addresses):
    """DistributedDataParallel moves the IDs to the GPU. On the stand-in, this averages by hand."""
    rank, size = int(rank), int(size)
    if backend == "nccl":
        torch.cuda.set_device(rank)
    dist.init_process_group(backend, store, rank=rank, world_size=size)
    model = Model(KINDS, embank.connect(addresses), True)
    if IS_REAL:
        own = torch.cuda.current_device()
        run = torch.nn.parallel.DistributedDataParallel(
            model.to(own), device_ids=[own], find_unused_parameters=True
        )
    else:
        run = lambda batch: model({name: [one[0].to(DEVICE)] for name, one in batch.items()})  # noqa: E731
        model.head.register_hook(mean_over_ranks)
    model.features["f1"].output_device = model.head.device
    optimizer = model.optimizer()

    def batches_of(seed):
        model.features.prefetch(model.batch(size * seed + rank), concatenate=True)
        return [model.batch(size * seed + rank)]

    del embank._native.lookup_features  # Every forward pass must find its prefetch.
    assert scaled_steps(model, [optimizer], batches_of, run, overflows=False) == 1024
    theirs = Model(KINDS)
    everyones = lambda seed: [model.batch(size * seed + one) for one in range(size)]  # noqa: E731
    scaled_steps(theirs, [theirs.optimizer()], everyones, overflows=False)
    assert_same(model, theirs)
    dist.destroy_process_group()


def mean_over_ranks(gradient):
    dist.all_reduce(total := gradient.cpu())
    return (total / dist.get_world_size()).to(DEVICE)


# NCCL takes a GPU for each rank.
@pytest.mark.parametrize(
    ("backend", "size"), [("gloo", 2)] + [("nccl", min(torch.cuda.device_count(), 2))] * IS_REAL
)
def test_ranks_with_a_scaler_and_prefetches_match_one_process(
    addresses, client, tmp_path, backend, size
):
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    rest = [str(size), f"file://{tmp_path}/store", ",".join(addresses)]
    ranks = [
        subprocess.Popen([sys.executable, __file__, backend, str(rank), *rest], env=environment)
        for rank in range(size)
    ]
    try:
        assert [rank.wait(120) for rank in ranks] == [0] * size
    finally:
        for rank in ranks:
            rank.kill()


if __name__ == "__main__":
    as_a_rank(*sys.argv[1:])

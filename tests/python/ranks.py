"""Runs a function in several processes that form a Gloo process group on loopback."""

import json
import multiprocessing
import os
import tempfile
import warnings
from contextlib import ExitStack

import numpy as np
import safetensors.numpy
import torch
import torch.distributed as dist

# Importing PyTorch takes seconds, so it is done once, by a process that never calls a shard.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["pytest", "torch._dynamo", "embank.torch"])


def on_ranks(function, *arguments, size=2, grouped=True):
    """What `function(rank, *arguments)` returns or raises on each; None for one that died.

    Unless they are `grouped`, the function must form the process group.
    """
    with ExitStack() as stack:
        store = grouped and f"file://{stack.enter_context(tempfile.TemporaryDirectory())}/store"
        pipes = []
        for rank in range(size):
            ours, theirs = PROCESSES.Pipe()
            process = PROCESSES.Process(
                target=_main, args=(function, arguments, store, rank, size, theirs)
            )
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            theirs.close()
            pipes.append(stack.enter_context(ours))
        return [_outcome(pipe) for pipe in pipes]


def tables_in(folder):
    """The weights, the optimizer's state and the step, by PyTorch's names."""
    tables = {}
    for table in json.loads((folder / "manifest.json").read_text())["tables"]:
        (file,) = table["files"]
        tensors = safetensors.numpy.load_file(folder / file["name"])
        tables[table["name"]] = {**tensors, "step": np.asarray(table["step"])}
    return tables


def _outcome(pipe):
    try:
        return pipe.recv()
    except EOFError:
        return None


def _main(function, arguments, store, rank, size, pipe):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    if store:
        dist.init_process_group("gloo", store, rank=rank, world_size=size)
    warnings.simplefilter("error")
    try:
        pipe.send(function(rank, *arguments))
    except BaseException as error:
        pipe.send(error)

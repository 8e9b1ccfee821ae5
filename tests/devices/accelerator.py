"""The device of these tests: CUDA where there is one, and otherwise the stand-in."""

import collections
import contextlib
import os
from pathlib import Path

import torch

from embank._command import BINARY

IS_REAL = torch.cuda.is_available()
assert IS_REAL or "EMBANK_TEST_NEEDS_GPU" not in os.environ, "PyTorch finds no GPU"

if IS_REAL:
    DEVICE, GPU_SHARD = torch.device("cuda", 0), BINARY
    TOTAL_MEMORY = torch.cuda.get_device_properties(0).total_memory
else:
    import standin

    DEVICE, TOTAL_MEMORY = standin.DEVICE, 1 << 30
    GPU_SHARD = Path(os.environ.get("EMBANK_STANDINS", BINARY.parent), "embank_standin")

_IN_A_PROFILE = {
    "uploads": ("Memcpy HtoD",),
    "downloads": ("Memcpy DtoH",),
    "pageable": ("Pageable",),
    "waits": ("cudaStreamSynchronize", "cudaEventSynchronize"),
}


@contextlib.contextmanager
def counting():
    """Gives a dict, which afterwards has the block's copies and waits."""
    found = {}
    if IS_REAL:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            yield found
            torch.cuda.synchronize()
        names = [event.name for event in profile.events()]
        for key, words in _IN_A_PROFILE.items():
            found[key] = sum(word in name for name in names for word in words)
    else:
        before = collections.Counter(standin.counts)
        yield found
        found.update({key: standin.counts[key] - before[key] for key in _IN_A_PROFILE})


def memory_in_use():
    return torch.cuda.memory_allocated() if IS_REAL else standin.memory["used"]


def peak_memory(work):
    """The most that `work()` holds on the device at one time, in bytes."""
    before = memory_in_use()
    if IS_REAL:
        torch.cuda.reset_peak_memory_stats()
    else:
        standin.memory["peak"] = before
    work()
    return (torch.cuda.max_memory_allocated() if IS_REAL else standin.memory["peak"]) - before


def keep_busy():
    """Queues some milliseconds of work, so that what follows it on a real GPU is late too."""
    if IS_REAL:
        torch.cuda._sleep(20_000_000)

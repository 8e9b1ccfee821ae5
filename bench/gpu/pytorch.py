"""PyTorch's gather and sparse Adagrad step, on the larger batches that kernels.cc times."""

import statistics
import time
from collections.abc import Callable

import torch

BATCH = 1 << 21
ROWS = 2 * BATCH


def ms_per_batch(operation: Callable[[torch.Tensor], object]) -> float:
    batches = torch.randperm(ROWS, device="cuda").split(BATCH)
    ms = []
    for _ in range(21):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for ids in batches:
            operation(ids)
        torch.cuda.synchronize()
        ms.append((time.perf_counter() - start) * 1e3 / len(batches))
    return statistics.median(ms)


def measure(dim: int) -> None:
    weights = torch.nn.Parameter(torch.randn(ROWS, dim, device="cuda"))
    optimizer = torch.optim.Adagrad([weights], lr=0.05)
    gradients = torch.randn(BATCH, dim, device="cuda")

    def update(ids: torch.Tensor) -> None:
        # Told that the IDs are distinct, as embank's kernel is, it does not sort them.
        weights.grad = torch.sparse_coo_tensor(
            ids[None], gradients, weights.shape, check_invariants=False, is_coalesced=True
        )
        optimizer.step()

    gather = ms_per_batch(lambda ids: torch.nn.functional.embedding(ids, weights.detach()))
    print(f"| gather | {dim} | {gather:.3f} |\n| Adagrad | {dim} | {ms_per_batch(update):.3f} |")


if __name__ == "__main__":
    print(f"| PyTorch {torch.__version__} | dim | ms |\n|---|---|---|")
    for width in (20, 33, 64, 128):
        measure(width)

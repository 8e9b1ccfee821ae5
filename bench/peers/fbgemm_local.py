"""FBGEMM's table-batched embeddings on the CPU, with Adagrad fused into the backward pass."""

from typing import Any

import torch
from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe
from fbgemm_gpu.split_embedding_configs import EmbOptimType

import workload


def create_table(rows: int, dim: int) -> Any:
    return tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [(rows, dim, tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU)],
        optimizer=EmbOptimType.EXACT_ADAGRAD,
        learning_rate=workload.LEARNING_RATE,
        bounds_check_mode=tbe.BoundsCheckMode.NONE,
    )


def main() -> None:
    args = workload.parse_args(__doc__)
    table = create_table(args.rows, args.dim)
    for state in table.split_optimizer_states()[0]:
        state.fill_(0.1)  # Takes the page faults before the timing does.
    values = torch.from_numpy(workload.gradients(max(args.batch), args.dim))
    offsets = torch.arange(max(args.batch) + 1)  # It knows only bags, so each has one ID.

    def rows_of(ids: workload.Ids) -> Any:
        return table(torch.from_numpy(ids), offsets[: len(ids) + 1])

    def step(ids: workload.Ids) -> None:
        rows_of(ids).backward(values[: len(ids)])

    for threads in sorted({torch.get_num_threads(), 1}, reverse=True):
        torch.set_num_threads(threads)
        operations = {"lookup": torch.no_grad()(rows_of), "step": step}
        workload.report(f"fbgemm+{threads}", args, operations)


if __name__ == "__main__":
    main()

"""Writes golden.json, the values that embank must reproduce. It needs torch and fbgemm-gpu-cpu.

Optimizer results come from those libraries. Initial values come from the definition in
docs/tables.md, with Python's own inverse of the normal distribution.
"""

import json
from pathlib import Path
from statistics import NormalDist
from typing import Any

import torch
from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe
from fbgemm_gpu.split_embedding_configs import EmbOptimType

ROWS = 4
DIMS = (1, 3, 20, 64, 1000)
# With repeats, a row that is left alone for a while, and an empty step.
STEPS: list[list[int]] = [[0, 1, 1, 3], [2, 2, 2], [], [1, 0, 1], [3, 0], [0, 1, 2, 3, 3]]
MASK64, MASK32 = 2**64 - 1, 2**32 - 1


def pattern(salt: int, rows: int, dim: int) -> torch.Tensor:
    """Exact values in [-1, 1), which golden_test.cc computes too."""
    index = torch.arange(rows * dim)
    return (((index * 37 + salt * 101 + index * index % 13) % 256 - 128) / 128).reshape(rows, dim)


def train_with_torch(dim: int, kind: Any, **settings: Any) -> torch.Tensor:
    table = torch.nn.Embedding.from_pretrained(pattern(0, ROWS, dim), freeze=False, sparse=True)
    optimizer = kind(table.parameters(), **settings)
    for number, ids in enumerate(STEPS, start=1):
        optimizer.zero_grad()
        table(torch.tensor(ids, dtype=torch.int64)).backward(pattern(number, len(ids), dim))
        optimizer.step()
    return table.weight.detach()


def train_with_fbgemm(dim: int, **settings: float) -> torch.Tensor:
    table = tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [(ROWS, dim, tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU)],
        optimizer=EmbOptimType.EXACT_ROWWISE_ADAGRAD,
        **settings,
    )
    weights: torch.Tensor = table.split_embedding_weights()[0]
    weights.copy_(pattern(0, ROWS, dim))
    for number, ids in enumerate(STEPS, start=1):
        if ids:
            rows = table(torch.tensor(ids), torch.arange(len(ids) + 1))
            rows.backward(pattern(number, len(ids), dim))
    return weights


def optimizer_cases(dim: int) -> list[dict[str, Any]]:
    optim = torch.optim
    results = {
        "SGD": train_with_torch(dim, optim.SGD),
        "SGD tuned": train_with_torch(dim, optim.SGD, lr=0.1),
        "Adagrad": train_with_torch(dim, optim.Adagrad),
        "Adagrad tuned": train_with_torch(
            dim, optim.Adagrad, lr=0.1, eps=0.01, initial_accumulator_value=0.5
        ),
        "SparseAdam": train_with_torch(dim, optim.SparseAdam),
        "SparseAdam tuned": train_with_torch(
            dim, optim.SparseAdam, lr=0.1, betas=(0.8, 0.9), eps=0.01
        ),
    }
    if dim % 4 == 0:  # FBGEMM takes no other.
        results["RowWiseAdagrad"] = train_with_fbgemm(dim)
        results["RowWiseAdagrad tuned"] = train_with_fbgemm(dim, learning_rate=0.1, eps=0.01)
    columns = sorted({*range(0, dim, max(dim // 8, 1)), dim - 1})
    return [
        {
            "optimizer": name,
            "dim": dim,
            "columns": columns,
            "weights": [float(f"{w:.9g}") for w in weights[:, columns].flatten().tolist()],
        }
        for name, weights in results.items()
    ]


def splitmix64(x: int) -> int:
    x = (x + 0x9E3779B97F4A7C15) & MASK64
    x = ((x ^ x >> 30) * 0xBF58476D1CE4E5B9) & MASK64
    x = ((x ^ x >> 27) * 0x94D049BB133111EB) & MASK64
    return x ^ x >> 31


def mix32(x: int) -> int:
    x = ((x ^ x >> 16) * 0x85EBCA6B) & MASK32
    x = ((x ^ x >> 13) * 0xC2B2AE35) & MASK32
    return x ^ x >> 16


def initial_value(seed: int, row: int, column: int) -> dict[str, Any]:
    key = splitmix64(splitmix64(seed) ^ splitmix64(~row & MASK64))
    bits = mix32(mix32((key + column * 0x9E3779B9) & MASK32) ^ key >> 32)
    signed = bits - (bits >> 31 << 32)
    return {
        "seed": seed,
        "id": row,
        "column": column,
        "uniform": (bits >> 8) / 2**24,
        "normal": NormalDist().inv_cdf(((signed >> 7 | 1) / 2**24 + 1) / 2),
    }


def main() -> None:
    sections = {
        "steps": STEPS,
        "optimizers": [case for dim in DIMS for case in optimizer_cases(dim)],
        "initial_values": [
            initial_value(seed, row, column)
            for seed in (0, 7, MASK64)
            for row in (0, 1, 999)
            for column in (0, 19)
        ],
    }
    body = ",\n".join(
        f'"{name}": [\n' + ",\n".join(map(json.dumps, items)) + "\n]"
        for name, items in sections.items()
    )
    made_with = json.dumps(f"make_golden.py and torch {torch.__version__}")
    Path(__file__).with_name("golden.json").write_text(f'{{"made_with": {made_with},\n{body}}}\n')


if __name__ == "__main__":
    main()

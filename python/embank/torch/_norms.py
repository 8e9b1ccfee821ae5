"""The norms of gradients that lie spread over the ranks."""

import io

import numpy as np
import torch

from embank._gradients import SparseGradient, sum_by_id
from embank._table import Table
from embank.torch._gradient import TableGradient
from embank.torch._ranks import Ranks, timeout_of
from embank.torch._team import no_gradient

_CALL_NAME = "embank.torch.clip_grad_norm_()"


def norms_of_means(
    ranks: Ranks, tables: dict[TableGradient, Table], norm_type: float
) -> list[torch.Tensor]:
    """The norm of each table's mean gradient, the same on all ranks. Unused tables are left out.

    The ranks' own norms do not give it, since their gradients for one row may add up or cancel. So
    each rank merges a share of the rows, and the shares' norms are combined.
    """
    timeout = timeout_of(tables.values())
    sums = [gradient.peek() or no_gradient(table) for gradient, table in tables.items()]
    received = ranks.exchange(_CALL_NAME, _shares_by_rank(sums, ranks.size), timeout)
    files = [io.BytesIO(message) for message in received]
    own = []
    for table in tables.values():
        terms = [_read_share(file, table.dim, 1 / ranks.size) for file in files]
        mean = sum_by_id(terms, table.dim)
        rows = torch.from_numpy(mean.values)
        own.append(torch.linalg.vector_norm(rows, norm_type).item() if len(rows) else None)

    norms = []
    for shares in zip(*ranks.gather(_CALL_NAME, own, timeout), strict=True):
        if known := [share for share in shares if share is not None]:
            values = torch.tensor(known, dtype=torch.float32, device="cpu")
            norms.append(torch.linalg.vector_norm(values, norm_type))
    return norms


def _shares_by_rank(sums: list[SparseGradient], size: int) -> list[bytes]:
    """For each rank, its share of every gradient: the count, the IDs and the gradients."""
    messages: list[list[bytes]] = [[] for _ in range(size)]
    for summed in sums:
        mixed = summed.ids.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
        owners = mixed % np.uint64(size)  # Strided IDs spread too.
        for rank, message in enumerate(messages):
            rows = np.flatnonzero(owners == rank)
            arrays = (np.array(len(rows), np.int64), summed.ids[rows], summed.values[rows])
            message += [array.tobytes() for array in arrays]
    return [b"".join(message) for message in messages]


def _read_share(file: io.BytesIO, dim: int, factor: float) -> SparseGradient:
    count = int(np.frombuffer(file.read(8), np.int64)[0])
    ids = np.frombuffer(file.read(8 * count), np.int64)
    gradients = np.frombuffer(file.read(4 * count * dim), np.float32)
    return SparseGradient(ids, gradients, factors=np.full(count, factor, np.float32))

"""The mean of a table's gradient, which lies spread over the ranks, for clipping."""

from collections.abc import Iterator

import numpy as np
import torch

from embank._arrays import Floats, Ids
from embank._gradients import SparseGradient, sum_by_id
from embank._table import Table
from embank.torch._distributed.ranks import Ranks, timeout_of
from embank.torch._gathered import Gathered
from embank.torch._gradient import TableGradient

_CALL_NAME = "embank.torch.clip_grad_norm_()"


def shares_of_means(
    ranks: Ranks, tables: dict[TableGradient, Table], call_name: str
) -> Iterator[SparseGradient | None]:
    """For each table, the mean gradient of those rows that fall to this rank, if any do."""
    shares = [_shares_by_rank(gradient.leaf.gathered, ranks.size) for gradient in tables]
    messages = [
        {index: own[rank] for index, own in enumerate(shares) if rank in own}
        for rank in range(ranks.size)
    ]
    received = ranks.exchange(call_name, messages, timeout_of(tables.values()))
    for index, table in enumerate(tables.values()):
        terms = [SparseGradient(*one[index], 1 / ranks.size) for one in received if index in one]
        yield sum_by_id(terms, table.dim) if terms else None


def norms_of_means(
    ranks: Ranks, tables: dict[TableGradient, Table], norm_type: float
) -> list[torch.Tensor]:
    """The norm of each table's mean gradient, the same on all ranks. Unused tables are left out.

    The ranks' own norms do not give it, since their gradients for one row may add up or cancel. So
    each rank merges a share of the rows, and the shares' norms are combined.
    """
    timeout = timeout_of(tables.values())
    own = {
        index: torch.linalg.vector_norm(torch.from_numpy(mean.values), norm_type).item()
        for index, mean in enumerate(shares_of_means(ranks, tables, _CALL_NAME))
        if mean is not None
    }

    def combine(reports: list[dict[int, float]]) -> list[float]:
        by_table = ([one[index] for one in reports if index in one] for index in range(len(tables)))
        return [
            torch.linalg.vector_norm(_tensor(known), norm_type).item()
            for known in by_table
            if known
        ]

    return [_tensor(norm) for norm in ranks.decide(_CALL_NAME, own, combine, timeout)]


def _tensor(values: float | list[float]) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float32, device="cpu")


def _shares_by_rank(gathered: Gathered | None, size: int) -> dict[int, tuple[Ids, Floats]]:
    """The IDs and the summed rows for each rank that gets any."""
    if gathered is None:
        return {}
    summed = gathered.current().summed()
    ids, values = summed.ids, summed.values
    mixed = ids.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
    owners = (mixed % np.uint64(size)).astype(np.uint16)  # Strided IDs spread too.
    order = np.argsort(owners, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(owners[order])) + 1)
    return {int(owners[rows[0]]): (ids[rows], values[rows]) for rows in groups if len(rows)}

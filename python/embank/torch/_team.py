"""What the ranks settle among themselves before they send a synchronous step to the shards."""

import inspect
import math
import uuid

import numpy as np
import torch

from embank._client import Client
from embank._errors import FailedPreconditionError, InvalidArgumentError
from embank._gradients import SparseGradient
from embank._group import Group
from embank._specs import about
from embank._table import Table
from embank.torch._ranks import Ranks, timeout_of


class Team:
    """The same optimizer on all the ranks. Every rank must take part in building it.

    Attributes:
        groups: This rank's place in a synchronous group, for each of the tables' clients.
    """

    def __init__(self, ranks: Ranks, tables: list[Table]) -> None:
        self.ranks = ranks
        self._tables = tables
        self._timeout = timeout_of(tables)
        own = (uuid.uuid4().hex[:16], [(table.name, table._id) for table in tables])
        proposals = ranks.gather("embank.torch.Optimizer()", own, math.inf)
        self._name, first = proposals[0]
        for rank, (_, theirs) in enumerate(proposals):
            if theirs != first:
                raise FailedPreconditionError(
                    f"rank 0 has the tables {[name for name, _ in first]}, and rank {rank} has "
                    f"others, {[name for name, _ in theirs]}; all ranks must connect to one "
                    "cluster and open the same tables in the same order, with exist_ok, not replace"
                )
        self.groups: dict[Client, Group] = {
            client: client.group(
                f"torch/{self._name}/{number}", rank=ranks.rank, world_size=ranks.size
            )
            for number, client in enumerate(dict.fromkeys(table.client for table in tables))
        }

    def agree(
        self,
        optimizer: torch.optim.Optimizer,
        sums: list[SparseGradient | None],
        rates: list[float],
        overflowed: bool,
    ) -> list[SparseGradient | None]:
        """This rank's part for each table, or None where no rank is to send one.

        What the shards would refuse of one rank is raised on all, so that none is left waiting.
        """
        own = {
            "overflowed": overflowed,
            "problem": None if overflowed else self._first_not_finite(sums),
            "used": [int(summed is not None) for summed in sums],
            "rates": [repr(rate) for rate in rates],
        }
        reports = self.ranks.gather(f"step() of optimizer {self._name}", own, self._timeout)
        if any(report["overflowed"] for report in reports):
            if not overflowed:
                _tell_scaler_of_overflow(optimizer)
            return [None] * len(sums)
        for report in reports:
            if report["problem"]:
                raise InvalidArgumentError(report["problem"])

        agreed: list[SparseGradient | None] = [None] * len(sums)
        for index, table in enumerate(self._tables):
            if any(report["used"][index] for report in reports):
                _check_same_rate(table, [report["rates"][index] for report in reports])
                agreed[index] = sums[index] or no_gradient(table)
        return agreed

    def _first_not_finite(self, sums: list[SparseGradient | None]) -> str | None:
        for table, summed in zip(self._tables, sums, strict=True):
            if summed is not None and not np.isfinite(summed.values).all():
                row, column = np.argwhere(~np.isfinite(summed.values))[0]
                place = f"ID {summed.ids[row]}, column {column}, on rank {self.ranks.rank}"
                value = summed.values[row, column]
                return about(table.name, f"gradient {value} for {place} is not finite")
        return None


def no_gradient(table: Table) -> SparseGradient:
    return SparseGradient(np.empty(0, np.int64), np.empty((0, table.dim), np.float32))


def _check_same_rate(table: Table, rates: list[str]) -> None:
    for rank, rate in enumerate(rates):
        if rate != rates[0]:
            problem = f"its rate is {rates[0]} on rank 0 but {rate} on rank {rank}"
            raise InvalidArgumentError(about(table.name, f"{problem}; give all ranks one schedule"))


def _tell_scaler_of_overflow(optimizer: torch.optim.Optimizer) -> None:
    """Makes this rank's GradScaler lower its scale, as the rank that overflowed does.

    Otherwise DistributedDataParallel would average dense gradients of different scales, for good.
    A scaler hands an optimizer only a copy of its finding, so this looks for the scaler that called
    among the stack's frames.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        scaler = frame.f_locals.get("self") if frame.f_code.co_name == "step" else None
        if isinstance(scaler, torch.amp.GradScaler):
            found: dict[object, torch.Tensor] = scaler._found_inf_per_device(optimizer)  # type: ignore[assignment]
            found[torch.device("cpu")] = torch.ones((), dtype=torch.float32, device="cpu")
            return

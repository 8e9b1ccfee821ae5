"""What the ranks settle among themselves before they send a synchronous step to the shards."""

import array
import itertools
import math
import operator
import uuid
from typing import NamedTuple

import numpy as np
import torch

from embank import _native
from embank._client import Client
from embank._errors import FailedPreconditionError, InvalidArgumentError
from embank._group import Group
from embank._integration.callers import calls_of
from embank._specs import about, list_some
from embank._table import Table
from embank.torch._distributed.ranks import Ranks, timeout_of
from embank.torch._training.groups import Rates


class _Report(NamedTuple):
    """One rank's, before a step."""

    overflowed: bool
    problem: str | None
    used: int  # A bit for each table.
    rates: bytes  # Two doubles for each: lr, and beta1 or -1.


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
        self._name = ranks.decide("embank.torch.Optimizer()", own, _check_same_tables, math.inf)
        self.groups: dict[Client, Group] = {
            client: client.group(
                f"torch/{self._name}/{number}", rank=ranks.rank, world_size=ranks.size
            )
            for number, client in enumerate(dict.fromkeys(table.client for table in tables))
        }

    def agree(
        self,
        optimizer: torch.optim.Optimizer,
        sums: list[_native.Gradient | None],
        rates: list[Rates],
        overflowed: bool,
    ) -> list[_native.Gradient | None]:
        """This rank's part for each table, or None where no rank is to send one.

        What the shards would refuse of one rank is raised on all, so that none is left waiting.
        """
        problem = None if overflowed else self._first_not_finite(sums)
        used = sum(1 << index for index, summed in enumerate(sums) if summed is not None)
        numbers = [one for lr, beta1 in rates for one in (lr, -1 if beta1 is None else beta1)]
        own = _Report(overflowed, problem, used, array.array("d", numbers).tobytes())
        agreed = self.ranks.decide(
            f"step() of optimizer {self._name}", own, self._judge, self._timeout
        )
        if agreed is None and not overflowed:
            _tell_scaler_of_overflow(optimizer)
        return [
            summed or _native.Gradient(table.dim) if (agreed or 0) >> index & 1 else None
            for index, (table, summed) in enumerate(zip(self._tables, sums, strict=True))
        ]

    def any_overflowed(self, here: bool) -> bool:
        call_name = f"the GradScaler of optimizer {self._name}"
        return self.ranks.decide(call_name, here, any, self._timeout)

    def _judge(self, reports: list[_Report]) -> int | None:
        """The tables that any rank has used, or None if the step is to be skipped."""
        if any(report.overflowed for report in reports):
            return None
        used = 0
        for report in reports:
            if report.problem:
                raise InvalidArgumentError(report.problem)
            used |= report.used
        for rank, report in enumerate(reports):
            if report.rates != reports[0].rates:
                self._check_same_rates(used, reports[0].rates, report.rates, rank)
        return used

    def _check_same_rates(self, used: int, first: bytes, other: bytes, rank: int) -> None:
        numbers = zip(array.array("d", first), array.array("d", other), strict=True)
        for place, (ours, theirs) in enumerate(numbers):
            table, setting = self._tables[place // 2], ("rate", "beta1")[place % 2]
            if used >> place // 2 & 1 and repr(ours) != repr(theirs):
                problem = f"its {setting} is {ours} on rank 0 but {theirs} on rank {rank}"
                raise InvalidArgumentError(
                    about(table.name, f"{problem}; give all ranks one schedule")
                )

    def _first_not_finite(self, sums: list[_native.Gradient | None]) -> str | None:
        for table, summed in zip(self._tables, sums, strict=True):
            if summed is not None and not summed.is_finite:
                row, column = np.argwhere(~np.isfinite(summed.values))[0]
                place = f"ID {summed.ids[row]}, column {column}, on rank {self.ranks.rank}"
                value = summed.values[row, column]
                return about(table.name, f"gradient {value} for {place} is not finite")
        return None


def _check_same_tables(proposals: list[tuple[str, list[tuple[str, int]]]]) -> str:
    """Returns rank 0's name for the group."""
    name, first = proposals[0]
    for rank, (_, theirs) in enumerate(proposals):
        if theirs != first:
            same = len(list(itertools.takewhile(bool, map(operator.eq, first, theirs))))
            ours, others = (list_some([name for name, _ in one[same:]]) for one in (first, theirs))
            after = f" after the first {same}" if same else ""
            raise FailedPreconditionError(
                f"rank 0 has the tables [{ours}]{after}, and rank {rank} has others, [{others}]; "
                "all ranks must connect to one cluster and open the same tables in the same order, "
                "with exist_ok, not replace"
            )
    return name


def _tell_scaler_of_overflow(optimizer: torch.optim.Optimizer) -> None:
    """Makes this rank's GradScaler lower its scale, as the rank that overflowed does.

    Otherwise DistributedDataParallel would average dense gradients of different scales, for good.
    A scaler hands an optimizer only a copy of its finding, so this looks for the scaler that called
    among the stack's frames.
    """
    for scaler, _ in calls_of(torch.amp.GradScaler, "step"):
        found: dict[object, torch.Tensor] = scaler._found_inf_per_device(optimizer)  # type: ignore[assignment]
        found[torch.device("cpu")] = torch.ones((), dtype=torch.float32, device="cpu")
        return

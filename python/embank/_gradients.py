"""Gradients on their way from a framework's backward pass to one update."""

from collections.abc import Sequence
from typing import NamedTuple

from embank import _native
from embank._arrays import Floats, Ids
from embank._batches import IdPlan


class SparseGradient(NamedTuple):
    """A gradient for some of a table's rows. An ID may repeat."""

    ids: Ids
    values: Floats
    factor: float = 1.0  # What the rows are multiplied by.
    plan: IdPlan | None = None  # Of the lookup that it came from.

    @property
    def batch(self) -> Ids | IdPlan:
        """What an update takes for the IDs, in order to reuse the lookup's plan."""
        return self.ids if self.plan is None else self.plan._shared_with(self.ids)


def sum_by_id(terms: Sequence[SparseGradient], dim: int) -> SparseGradient:
    """Each ID once, with its gradients added in order, in new arrays. NaN passes through.

    The sum of a single term uses that term's plan, and keeps it.
    """
    plan = terms[0].plan if len(terms) == 1 else None
    handle = None if plan is None else plan._handle
    ids, values = _native.sum_by_id([term[:3] for term in terms], dim, handle)
    return SparseGradient(ids, values, plan=plan)

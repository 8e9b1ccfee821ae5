"""Gradients on their way from a framework's backward pass to one update."""

from collections.abc import Sequence
from typing import NamedTuple

from embank import _native
from embank._arrays import Floats, Ids


class SparseGradient(NamedTuple):
    """A gradient for some of a table's rows. An ID may repeat."""

    ids: Ids
    values: Floats
    sources: Ids | None = None  # Which row of `values` each ID takes; by default, the next.
    factors: Floats | None = None  # What each ID's row is multiplied by.


def sum_by_id(
    terms: Sequence[SparseGradient], dim: int, table: _native.Table | None = None
) -> SparseGradient:
    """Each ID once, with its gradients added in order, in new arrays. NaN passes through.

    Given the `table`, it is faster on the IDs of that table's latest call.
    """
    return SparseGradient(*_native.sum_by_id([(*term,) for term in terms], dim, table))

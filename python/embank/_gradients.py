"""Gradients on their way from a framework's backward pass to one update."""

from collections.abc import Sequence
from typing import NamedTuple

from embank import _native
from embank._arrays import Floats, Ids


class Piece(NamedTuple):
    """The gradients from one use of a table."""

    ids: Ids
    gradients: Floats
    sources: Ids | None = None  # For bags: which row of `gradients` each ID takes.
    factors: Floats | None = None  # What each ID's is multiplied by.


def sum_by_id(pieces: Sequence[Piece], dim: int, table: _native.Table | None = None) -> Piece:
    """Each ID once, with its gradients added in order, in new arrays. NaN passes through.

    Given the `table`, it is faster on the IDs of that table's latest call.
    """
    return Piece(*_native.sum_by_id([(*piece,) for piece in pieces], dim, table))

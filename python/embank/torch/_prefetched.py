"""Rows that were asked for ahead of the forward pass that will use them."""

import collections
from typing import NamedTuple

import numpy as np

from embank._arrays import Floats, Ids
from embank._batches import Bags, IdPlan
from embank._pending import Pending

_MOST_KEPT = 16  # Each holds a batch in memory, and no forward pass may ever claim it.


class Prefetch(NamedTuple):
    plan: IdPlan
    call: Pending[list[Floats]]
    place: int  # Among the call's results.
    last_step: int  # It is too stale once more steps than this have been sent.

    def rows(self) -> Floats:
        return self.call.result()[self.place]


class Prefetched:
    """One module's prefetches. Each serves one forward pass, which is known by its IDs."""

    def __init__(self) -> None:
        self._waiting: collections.deque[Prefetch] = collections.deque(maxlen=_MOST_KEPT)

    def add(self, prefetch: Prefetch) -> None:
        self._waiting.append(prefetch)

    def take(self, batch: Ids | Bags, steps: int) -> Prefetch | None:
        """The oldest for `batch` that is fresh enough, now that `steps` have been sent."""
        fresh = [prefetch for prefetch in self._waiting if steps <= prefetch.last_step]
        found = next((one for one in fresh if _same(one.plan.batch, batch)), None)
        self._waiting.clear()
        self._waiting.extend(prefetch for prefetch in fresh if prefetch is not found)
        return found

    def clear(self) -> None:
        self._waiting.clear()


def _same(one: Ids | Bags, other: Ids | Bags) -> bool:
    if not (isinstance(one, Bags) and isinstance(other, Bags)):
        plain = isinstance(one, np.ndarray) and isinstance(other, np.ndarray)
        return plain and np.array_equal(np.asarray(one), np.asarray(other))
    arrays = ("offsets", "ids", "per_sample_weights")
    return one.mode == other.mode and all(
        np.array_equal(getattr(one, name), getattr(other, name)) for name in arrays
    )

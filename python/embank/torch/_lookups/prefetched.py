"""Rows that were asked for ahead of the forward pass that will use them."""

import collections
from typing import NamedTuple

import numpy as np

from embank import _native
from embank._arrays import Floats
from embank._pending import Pending

_MOST_KEPT = 16  # Each holds a batch in memory, and no forward pass may ever claim it.


class Prefetch(NamedTuple):
    feature: _native.Feature
    call: Pending[list[Floats]]
    place: int  # Among the call's features.
    columns: slice | None  # Its own, if the call has one concatenated result.
    last_step: int  # It is too stale once more steps than this have been sent.

    def rows(self) -> Floats:
        if self.columns is None:
            return self.call.result()[self.place]
        return np.ascontiguousarray(self.call.result()[0][:, self.columns])


class Prefetched:
    """One module's prefetches. Each serves one forward pass, which is known by its IDs."""

    def __init__(self) -> None:
        self._waiting: collections.deque[Prefetch] = collections.deque(maxlen=_MOST_KEPT)

    def add(self, prefetch: Prefetch) -> None:
        self._waiting.append(prefetch)

    def take(self, feature: _native.Feature, steps: int) -> Prefetch | None:
        """The oldest for `feature` that is fresh enough, now that `steps` have been sent."""
        if not self._waiting:
            return None
        fresh = [prefetch for prefetch in self._waiting if steps <= prefetch.last_step]
        found = next((one for one in fresh if one.feature.asks_the_same(feature)), None)
        self._waiting.clear()
        self._waiting.extend(prefetch for prefetch in fresh if prefetch is not found)
        return found

    def clear(self) -> None:
        self._waiting.clear()

"""Rows that were asked for ahead of the forward pass that will use them."""

import collections
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np
import torch

from embank import _native
from embank._arrays import Floats
from embank._pending import Pending
from embank.torch._lookups.lookup import Lookup
from embank.torch._requests import Request
from embank.torch._transfers import Upload

_MOST_KEPT = 16  # Each holds a batch in memory, and no forward pass may ever claim it.
_MOST_UNUSED = 8  # In a row. An epoch that ends early leaves a few.


class Forwarded(NamedTuple):
    """A prefetch's rows and indices, among those that go on to a device when they come."""

    device: torch.device
    upload: Future[Upload]
    own: slice

    def tensors(self) -> list[torch.Tensor]:
        return self.upload.result().tensors()[self.own]


class Prefetch(NamedTuple):
    lookup: Lookup
    call: Pending[list[Floats]]
    place: int  # Among the call's features.
    columns: slice | None  # Its own, if the call has one concatenated result.
    last_step: int  # It is too stale once more steps than this have been sent.
    forwarded: Forwarded | None  # With `columns`, it has all of that result.

    def rows(self) -> Floats:
        if self.columns is None:
            return self.call.result()[self.place]
        return np.ascontiguousarray(self.call.result()[0][:, self.columns])


class Prefetched:
    """One module's prefetches. Each serves one forward pass, which is known by its IDs.

    Attributes:
        device: That of the last forward pass, and so probably of the next.
        wants_whole_rows: A graph has called the module, which takes a row for each ID.
    """

    def __init__(self) -> None:
        self.device: torch.device | None = None
        self.wants_whole_rows = False
        self._waiting: collections.deque[Prefetch] = collections.deque(maxlen=_MOST_KEPT)
        self._unused = 0  # How many have been dropped since one was last used.

    @property
    def keep_going_unused(self) -> bool:
        return self._unused >= _MOST_UNUSED

    def add(self, prefetch: Prefetch) -> None:
        self._unused += len(self._waiting) == _MOST_KEPT
        self._waiting.append(prefetch)

    def take(self, request: Request, asked: _native.Feature, steps: int) -> Prefetch | None:
        """The oldest for the request that is fresh enough, now that `steps` have been sent."""
        self.device = request.device
        if not self._waiting:
            return None
        fresh = [prefetch for prefetch in self._waiting if steps <= prefetch.last_step]
        found = next((one for one in fresh if one.lookup.serves(request, asked)), None)
        self._unused = 0 if found else self._unused + len(self._waiting) - len(fresh)
        self._waiting.clear()
        self._waiting.extend(prefetch for prefetch in fresh if prefetch is not found)
        return found

    def clear(self) -> None:
        self._waiting.clear()

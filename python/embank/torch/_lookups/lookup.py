"""What the shards are asked for one request, and how its output is made from their answer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from embank import _native
from embank._arrays import Ids
from embank.torch._requests import Request


class Lookup(NamedTuple):
    """It stays the same wherever the output is wanted.

    Attributes:
        sent: What the shards are asked for.
        asked: The request's own feature. A forward pass knows its prefetch by this.
        indices: If `sent` has each ID once: where each stands there, and any bags' bounds.
        padding_row: Where the padding of those bags stands there, if they have any.
    """

    sent: _native.Feature
    asked: _native.Feature
    indices: tuple[Ids, ...] = ()
    padding_row: int | None = None

    def serves(self, request: Request, asked: _native.Feature) -> bool:
        """Whether its answer makes that request's output, on any device."""
        is_for_pooling = len(self.indices) == 2
        return is_for_pooling == (request.pooling is not None) and self.asked.asks_the_same(asked)

    def output(
        self, request: Request, rows: torch.Tensor, indices: Sequence[torch.Tensor]
    ) -> torch.Tensor:
        """`indices` are its own, on the device of `rows`."""
        if request.pooling is None:
            return F.embedding(indices[0], rows) if indices else rows
        mode, weights, _ = request.pooling
        return F.embedding_bag(
            indices[0],
            rows,
            indices[1],
            mode=mode,
            per_sample_weights=None if weights is None else weights.reshape(-1).to(rows),
            include_last_offset=True,
            padding_idx=self.padding_row,
        )


def lookup_for(request: Request, asked: _native.Feature) -> Lookup:
    if not request.by_distinct_rows:
        return Lookup(asked, asked)
    _, ids, _, padding = request.input
    if request.pooling is None:
        sent, positions = asked.each_id_once(padding)
        return Lookup(sent, asked, (positions.reshape(ids.shape),))
    padding = request.pooling.padding
    sent, positions = asked.each_id_once(padding)
    is_padded = padding is not None and padding in ids
    row = int(positions[np.argmax(ids == padding)]) if is_padded else None
    return Lookup(sent, asked, (positions, asked.bounds), row)

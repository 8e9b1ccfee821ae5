"""What a forward pass asks of the shards, and how it makes the module's output from the answer."""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import torch
import torch.nn.functional as F

from embank import _native
from embank._arrays import Floats, Ids, as_floats, as_ids
from embank._batches import bag_offsets
from embank._errors import InvalidArgumentError, InvalidTypeError, OutOfRangeError
from embank._specs import TableSpec, about
from embank._table import Table

Mode: TypeAlias = Literal["sum", "mean", "max"]
# The offsets or None for a bag in each row, whether it is a mean, weights, and include_last_offset.
_Bags: TypeAlias = tuple[Ids | None, bool, Floats | None, bool]


class Request(NamedTuple):
    """One module's lookup in a forward pass.

    Attributes:
        input: For `_native.read_features`: the table, the IDs, their bags and the padding's ID.
        device: Where the answer is to go, or None for the host.
        finish: Makes the output from the answer there, unless that is the output.
    """

    input: tuple[_native.Table, Ids, _Bags | None, int | None]
    device: torch.device | None = None
    finish: Callable[[torch.Tensor], torch.Tensor] | None = None


class Purpose(NamedTuple):
    """What a request is for.

    Attributes:
        ahead: It is for a prefetch.
        concatenated: Its output is to be columns of a larger one, which goes to a device whole.
        in_a_graph: It is for an operator, whose answer must be the output.
    """

    ahead: bool = False
    concatenated: bool = False
    in_a_graph: bool = False


def is_on_host(ids: torch.Tensor) -> bool:
    return ids.is_cpu


def rows_request(
    table: Table, input: torch.Tensor, padding: int | None, purpose: Purpose
) -> Request:
    ids = _read_ids(table.spec, input)
    device = None if is_on_host(input) else input.device
    if device is None or purpose.concatenated:
        return Request((table._handle(), ids, None, padding), device)
    distinct, positions = _distinct(table.spec, ids)
    on_device = torch.from_numpy(positions).to(device)
    return Request(
        (table._handle(), distinct, None, padding),
        device,
        lambda rows: F.embedding(on_device, rows),
    )


def bags_request(
    table: Table,
    input: torch.Tensor,
    offsets: torch.Tensor | None,
    weights: torch.Tensor | None,
    mode: Mode,
    include_last_offset: bool,
    padding: int | None,
    needs_rows: bool,
    purpose: Purpose,
) -> Request:
    """`needs_rows` says that the weights get a gradient, which takes each ID's row."""
    spec = table.spec
    ids = _read_ids(spec, input)
    starts, factors = None, None
    if offsets is not None or ids.ndim != 2:
        starts, _ = bag_offsets(ids, _as_numpy(offsets), include_last_offset, spec)
    if weights is not None:
        if mode != "sum":
            raise InvalidArgumentError(about(spec.name, 'per_sample_weights need the mode "sum"'))
        factors = as_floats(weights, ids.shape, spec, "per_sample_weights")
    bags = (starts, mode == "mean", factors, bool(include_last_offset))
    device = None if is_on_host(input) else input.device
    pooled = Request((table._handle(), ids, bags, padding), device)

    # A scaler must get to see a weight that overflowed.
    may_pool = mode != "max" and not needs_rows and (factors is None or np.isfinite(factors).all())
    if purpose.in_a_graph or (may_pool and (device is None or purpose.concatenated)):
        return pooled
    bounds = _native.read_features([(table._handle(), ids, bags, None)])[0].bounds
    distinct, positions = _distinct(spec, ids.reshape(-1))
    # A device gets whichever is fewer: the bags' rows, or the distinct IDs'.
    if may_pool and table._connection.pools_on_shards and len(bounds) <= len(distinct):
        return pooled
    found = [] if padding is None else np.flatnonzero(distinct == padding).tolist()

    def finish(rows: torch.Tensor) -> torch.Tensor:
        return F.embedding_bag(
            torch.from_numpy(positions).to(input.device),
            rows,
            torch.from_numpy(bounds).to(input.device),
            mode=mode,
            per_sample_weights=None if weights is None else weights.reshape(-1).to(rows.dtype),
            include_last_offset=True,
            padding_idx=found[0] if found else None,
        )

    return Request((table._handle(), distinct, None, padding), device, finish)


def _as_numpy(input: torch.Tensor | None) -> torch.Tensor | Ids | None:
    """The quick way for the usual tensor of integers."""
    if (
        type(input) is torch.Tensor
        and input.is_cpu
        and input.dtype is torch.int64
        and not input.is_sparse
    ):
        return input.numpy(force=input.is_neg())
    return input


def _read_ids(spec: TableSpec, input: torch.Tensor) -> Ids:
    if not isinstance(input, torch.Tensor):
        problem = f"the input must be a tensor of IDs, not a {type(input).__name__}"
        raise InvalidTypeError(about(spec.name, problem))
    return as_ids(_as_numpy(input), spec)


def _distinct(spec: TableSpec, ids: Ids) -> tuple[Ids, Ids]:
    """Each ID once, and where each stands among those.

    It checks their range, because the client would name the wrong position.
    """
    unsigned = ids.reshape(-1).view(np.uint64)
    if spec.rows is not None and ids.size > 0 and unsigned.max() >= spec.rows:
        position = np.argmax(unsigned >= spec.rows)
        problem = f"ID {ids.flat[position]} at position {position} is out of range [0, {spec.rows})"
        raise OutOfRangeError(about(spec.name, problem))
    distinct, positions = _native.distinct(ids)
    return distinct, positions.reshape(ids.shape)

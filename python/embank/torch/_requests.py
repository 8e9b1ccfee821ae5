"""What a forward pass asks for, with its arguments on the host."""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import torch

from embank import _native
from embank._arrays import Floats, Ids, as_floats, as_ids
from embank._batches import bag_offsets
from embank._errors import InvalidArgumentError, InvalidTypeError
from embank._specs import TableSpec, about
from embank._table import Table

Mode: TypeAlias = Literal["sum", "mean", "max"]
# The offsets or None for a bag in each row, whether it is a mean, weights, and include_last_offset.
_Bags: TypeAlias = tuple[Ids | None, bool, Floats | None, bool]


class Pooling(NamedTuple):
    """How the trainer pools bags that the shards cannot."""

    mode: Mode
    weights: torch.Tensor | None
    padding: int | None


class Request(NamedTuple):
    """One module's lookup in a forward pass.

    Attributes:
        input: For `_native.read_features`: the table, the IDs, their bags and the padding's ID.
        device: Where the output is to be, or None for the host.
        by_distinct_rows: The output is made there, from a row for each distinct ID.
        pooling: With that, how those become bags.
    """

    input: tuple[_native.Table, Ids, _Bags | None, int | None]
    device: torch.device | None = None
    by_distinct_rows: bool = False
    pooling: Pooling | None = None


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


def rows_request(
    table: Table,
    input: torch.Tensor,
    padding: int | None,
    purpose: Purpose,
    device: torch.device | None = None,
) -> Request:
    ids = _read_ids(table.spec, input)
    is_fewer = device is not None and not purpose.concatenated
    return Request((table._handle(), ids, None, padding), device, is_fewer)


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
    device: torch.device | None = None,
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
        if not needs_rows or getattr(weights, "shape", None) != ids.shape:  # It stays where it is.
            factors = as_floats(weights, ids.shape, spec, "per_sample_weights")

    # A scaler must get to see a weight that overflowed.
    may_pool = mode != "max" and not needs_rows and (factors is None or np.isfinite(factors).all())
    if may_pool or purpose.in_a_graph:
        bags = (starts, mode == "mean", factors, bool(include_last_offset))
        return Request((table._handle(), ids, bags, padding), device)
    bags = (starts, False, None, bool(include_last_offset))
    return Request(
        (table._handle(), ids, bags, None), device, True, Pooling(mode, weights, padding)
    )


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

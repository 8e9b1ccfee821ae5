"""What a forward pass asks of the shards, and how it makes the module's output from the answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import torch
import torch.nn.functional as F

from embank import _native
from embank._arrays import Floats, Ids, as_floats, as_ids
from embank._batches import Bags, IdPlan, bag_offsets
from embank._errors import InvalidArgumentError, InvalidTypeError, OutOfRangeError
from embank._gradients import SparseGradient
from embank._specs import TableSpec, about

Mode: TypeAlias = Literal["sum", "mean", "max"]


@dataclass
class Request:
    """One module's lookup in a forward pass.

    Its arrays are its own, so the caller may overwrite the inputs before the backward pass.
    """

    plan: IdPlan  # Has the IDs or bags to look up.
    to_sparse: Callable[[Floats, IdPlan], SparseGradient]  # From the gradient of the answer.
    finish: Callable[[torch.Tensor], torch.Tensor] = lambda rows: rows


def is_on_host(ids: torch.Tensor) -> bool:
    return ids.is_cpu


def rows_request(spec: TableSpec, input: torch.Tensor, padding: int | None) -> Request:
    ids = _read_ids(spec, input)
    if is_on_host(input):
        return _plain(ids.copy(), padding)
    request, positions, _ = _distinct(spec, ids, padding, input.device)
    request.finish = lambda rows: F.embedding(positions, rows.to(input.device))
    return request


def bags_request(
    spec: TableSpec,
    input: torch.Tensor,
    offsets: torch.Tensor | None,
    weights: torch.Tensor | None,
    mode: Mode,
    include_last_offset: bool,
    padding: int | None,
    needs_rows: bool,
) -> Request:
    """`needs_rows` says that the weights get a gradient, which takes each ID's row."""
    ids = _read_ids(spec, input)
    bounds = _bounds(spec, ids.size, *bag_offsets(ids, offsets, include_last_offset, spec))
    factors = None
    if weights is not None:
        if mode != "sum":
            raise InvalidArgumentError(about(spec.name, 'per_sample_weights need the mode "sum"'))
        factors = as_floats(weights, ids.shape, spec, "per_sample_weights").reshape(-1)
    ids = ids.reshape(-1)

    # A scaler must get to see a weight that overflowed.
    finite = factors is None or np.isfinite(factors).all()
    if is_on_host(input) and mode != "max" and not needs_rows and finite:
        return _pooled(spec, ids, bounds, factors, mode, padding)

    request, positions, padding_position = _distinct(spec, ids, padding, input.device)

    def finish(rows: torch.Tensor) -> torch.Tensor:
        return F.embedding_bag(
            positions,
            rows.to(input.device),
            torch.from_numpy(bounds).to(input.device),
            mode=mode,
            per_sample_weights=None if weights is None else weights.reshape(-1).to(rows.dtype),
            include_last_offset=True,
            padding_idx=padding_position,
        )

    request.finish = finish
    return request


def _read_ids(spec: TableSpec, input: torch.Tensor) -> Ids:
    if not isinstance(input, torch.Tensor):
        problem = f"the input must be a tensor of IDs, not a {type(input).__name__}"
        raise InvalidTypeError(about(spec.name, problem))
    plain = type(input) is torch.Tensor and input.is_cpu and input.dtype is torch.int64
    return as_ids(input.numpy(force=True) if plain and not input.is_sparse else input, spec)


def _check_range(spec: TableSpec, ids: Ids) -> None:
    """For IDs that will be rearranged, after which the client would name the wrong position."""
    unsigned = ids.reshape(-1).view(np.uint64)
    if spec.rows is not None and ids.size > 0 and unsigned.max() >= spec.rows:
        position = np.argmax(unsigned >= spec.rows)
        problem = f"ID {ids.flat[position]} at position {position} is out of range [0, {spec.rows})"
        raise OutOfRangeError(about(spec.name, problem))


def _bounds(spec: TableSpec, count: int, offsets: Ids, include_last: bool) -> Ids:
    """Each bag's first position, and then `count`."""
    bounds = offsets.copy() if include_last else np.append(offsets, count)
    backwards = np.flatnonzero(bounds[1:] < bounds[:-1])
    if len(bounds) == 0 or bounds[0] != 0:
        problem = "the offsets must start at 0"
    elif offsets.max(initial=0) > count or bounds[-1] != count:
        problem = f"the offsets reach {offsets.max()}, but there are {count} IDs"
    elif len(backwards) > 0:
        position = backwards[0] + 1
        problem = f"offset {bounds[position]} at position {position} is below the one before it"
    else:
        return bounds
    raise InvalidArgumentError(about(spec.name, problem))


def _plain(ids: Ids, padding: int | None) -> Request:
    def to_sparse(gradients: Floats, plan: IdPlan) -> SparseGradient:
        if padding is None:
            return SparseGradient(ids, gradients, plan=plan)
        kept = np.flatnonzero(ids != padding)
        return SparseGradient(ids.reshape(-1)[kept], gradients, kept, plan=plan)

    return Request(IdPlan(ids), to_sparse)


def _distinct(
    spec: TableSpec, ids: Ids, padding: int | None, device: torch.device
) -> tuple[Request, torch.Tensor, int | None]:
    """A request for each row once, where each ID stands in it, and where the padding does."""
    _check_range(spec, ids)
    distinct, positions = _native.distinct(ids)
    found = [] if padding is None else np.flatnonzero(distinct == padding).tolist()
    on_device = torch.from_numpy(positions.reshape(ids.shape)).to(device)
    return _plain(distinct, padding), on_device, found[0] if found else None


def _pooled(
    spec: TableSpec,
    ids: Ids,
    bounds: Ids,
    factors: Floats | None,
    mode: Literal["sum", "mean"],
    padding: int | None,
) -> Request:
    if padding is None:
        ids, factors = ids.copy(), None if factors is None else factors.copy()
    else:
        _check_range(spec, ids)
        kept = np.flatnonzero(ids != padding)
        ids, factors = ids[kept], None if factors is None else factors[kept]
        bounds = np.searchsorted(kept, bounds)

    def to_sparse(gradients: Floats, plan: IdPlan) -> SparseGradient:
        sizes = np.diff(bounds)
        bags = np.repeat(np.arange(len(sizes)), sizes)
        scales = factors if mode == "sum" else (1 / np.maximum(sizes, 1).astype(np.float32))[bags]
        return SparseGradient(ids, gradients, bags, scales, plan)

    batch = Bags(ids, bounds, mode, per_sample_weights=factors, include_last_offset=True)
    return Request(IdPlan(batch), to_sparse)

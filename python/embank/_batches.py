"""One table's part in a call, from the user's arguments to the extension's."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from embank import _native
from embank._arrays import ArrayLike, Floats, Ids, as_floats, as_ids, as_output, check_count
from embank._errors import InvalidArgumentError, InvalidTypeError
from embank._specs import TableSpec, about

BagMode: TypeAlias = Literal["sum", "mean"]
_BagArrays: TypeAlias = tuple[Ids, bool, Floats | None, bool] | None
Lookup: TypeAlias = tuple[_native.Table, Ids, _BagArrays, Floats, _native.IdPlan | None]
_Rates: TypeAlias = tuple[float | None, float | None]  # lr and beta1.
Update: TypeAlias = tuple[_native.Table, Ids, _BagArrays, Floats, _Rates, _native.IdPlan | None]

# The sizes of result that shards on this host can write to directly.
_SHARED_FLOATS = range(1 << 13, 64 << 20)


@dataclass(frozen=True, eq=False)
class Bags:
    """IDs that are pooled into a row for each bag, as in `torch.nn.EmbeddingBag`.

    It stands in place of the IDs in `Client.lookup_many`, `update_many` and the async calls.

    Attributes:
        ids: One-dimensional; or without offsets two-dimensional, with a bag in each row.
        offsets: Each bag's first position, starting at 0. An empty bag pools to zeros.
        mode: "sum" or "mean".
        per_sample_weights: A factor for each ID, with "sum" only.
        include_last_offset: Whether `offsets` ends with the number of IDs.
    """

    ids: ArrayLike
    offsets: ArrayLike | None
    mode: BagMode
    _: KW_ONLY
    per_sample_weights: ArrayLike | None = None
    include_last_offset: bool = False


class IdPlan:
    """A batch that remembers how its IDs were deduplicated and split among the shards.

    It stands in place of the IDs or `Bags` in any lookup or update. Give the same one to a lookup
    and to its update, and the update skips that work. A table remembers as much of its latest
    batch, so this helps when other calls, such as a prefetch, come between the two.

    It never changes a result. If the IDs or the shards have changed, the work is done again. It is
    safe across threads, and a copy or a pickle of it has only the batch.

    Attributes:
        batch: The IDs or `Bags`, which are not copied.
    """

    __slots__ = ("_handle", "batch")

    def __init__(self, batch: ArrayLike | Bags) -> None:
        self.batch = batch
        self._handle = _native.IdPlan()

    def __reduce__(self) -> tuple[Any, ...]:
        return IdPlan, (self.batch,)

    def _shared_with(self, batch: ArrayLike | Bags) -> "IdPlan":
        """This plan for another batch. It suits the same IDs, or each of them once, in order."""
        other = object.__new__(IdPlan)
        other.batch, other._handle = batch, self._handle
        return other


Batch: TypeAlias = ArrayLike | Bags | IdPlan


def lookup_item(
    client: _native.Client,
    table: _native.Table,
    spec: TableSpec,
    batch: Batch,
    out: Floats | None = None,
) -> Lookup:
    ids, bags, shape, plan = _read(batch, spec)
    if out is not None:
        return table, ids, bags, as_output(out, shape, spec), plan
    if bags is None and ids.size * spec.dim in _SHARED_FLOATS:
        return table, ids, bags, client.allocate_output(shape), plan
    return table, ids, bags, np.empty(shape, np.float32), plan


def update_item(
    table: _native.Table,
    spec: TableSpec,
    batch: Batch,
    gradients: ArrayLike,
    lr: float | None,
    beta1: float | None,
) -> Update:
    ids, bags, shape, plan = _read(batch, spec)
    rates = _as_rate(lr, spec, "lr"), _as_rate(beta1, spec, "beta1")
    return table, ids, bags, as_floats(gradients, shape, spec, "gradients"), rates, plan


def _as_rate(value: float | None, spec: TableSpec, name: str) -> float | None:
    try:
        return None if value is None else float(value)
    except (TypeError, ValueError):
        problem = f"{name} must be a number, not {value!r}"
        raise InvalidTypeError(about(spec.name, problem)) from None


def copy_lookup(item: Lookup) -> Lookup:
    """The same with inputs of its own, which the caller cannot change under a background call."""
    table, ids, bags, out, plan = item
    return table, ids.copy(), _copy_bags(bags), out, plan


def copy_update(item: Update) -> Update:
    table, ids, bags, gradients, rates, plan = item
    return table, ids.copy(), _copy_bags(bags), gradients.copy(), rates, plan


def _copy_bags(bags: _BagArrays) -> _BagArrays:
    if bags is None:
        return None
    offsets, mean, weights, include_last_offset = bags
    return offsets.copy(), mean, None if weights is None else weights.copy(), include_last_offset


def _read(
    batch: Batch, spec: TableSpec
) -> tuple[Ids, _BagArrays, tuple[int, ...], _native.IdPlan | None]:
    """The IDs, the bags, the shape of the rows that go with them, and the plan's handle."""
    plan = None
    if isinstance(batch, IdPlan):
        plan, batch = batch._handle, batch.batch
    if not isinstance(batch, Bags):
        ids = as_ids(batch, spec)
        return ids, None, (*ids.shape, spec.dim), plan

    if isinstance(batch.ids, IdPlan):
        plan, batch = batch.ids._handle, replace(batch, ids=batch.ids.batch)
    if batch.mode not in ("sum", "mean"):
        problem = f'mode must be "sum" or "mean", not {batch.mode!r}'
        raise InvalidArgumentError(about(spec.name, problem))
    ids = as_ids(batch.ids, spec)
    offsets, include_last = bag_offsets(ids, batch.offsets, batch.include_last_offset, spec)
    weights = batch.per_sample_weights
    if weights is not None:
        weights = as_floats(weights, ids.shape, spec, "per_sample_weights")
    count = max(len(offsets) - include_last, 0)
    return ids, (offsets, batch.mode == "mean", weights, include_last), (count, spec.dim), plan


def bag_offsets(
    ids: Ids, offsets: ArrayLike | None, include_last_offset: bool, spec: TableSpec
) -> tuple[Ids, bool]:
    """Offsets for either form of bags, and whether they include the last."""
    if offsets is None and ids.ndim == 2:
        check_count(len(ids), spec)
        return np.arange(len(ids), dtype=np.int64) * ids.shape[1], False
    starts = None if offsets is None else as_ids(offsets, spec, "offset")
    if starts is None or starts.ndim != 1 or ids.ndim != 1:
        got = "no offsets" if starts is None else f"offsets of shape {starts.shape}"
        problem = (
            "bags take 1-D IDs with 1-D offsets, or 2-D IDs with none; "
            f"got IDs of shape {ids.shape} and {got}"
        )
        raise InvalidArgumentError(about(spec.name, problem))
    return starts, bool(include_last_offset)

"""The arguments of a search."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias, get_args

from embank import _files, _native
from embank._arrays import ArrayLike, Floats, Ids, as_float_rows, as_ids, shape_of
from embank._errors import InvalidArgumentError, InvalidTypeError
from embank._specs import TableSpec, about

Metric: TypeAlias = Literal["dot", "cosine"]

_MOST_K = 10_000  # kMaxNearest.
_MOST_RESULTS = 1 << 26  # kMaxNearestResults.


def nearest(
    table: _native.Table, spec: TableSpec, queries: ArrayLike, k: int, metric: Metric, exclude: Any
) -> tuple[Ids, Floats]:
    if metric not in get_args(Metric):
        problem = f'metric must be "dot" or "cosine", not {metric!r}'
        raise InvalidArgumentError(about(spec.name, problem))
    k = _files.whole_number("k", k)
    _check_size(math.prod(shape_of(queries)[:-1]), k, spec)
    rows = as_float_rows(queries, spec, "queries")
    excluded = [] if exclude is None else _for_each(spec, exclude, rows.shape[:-1])
    ids, scores = _native.nearest(table, rows, k, metric == "cosine", excluded)
    return ids.reshape(*rows.shape[:-1], k), scores.reshape(*rows.shape[:-1], k)


def _check_size(queries: int, k: int, spec: TableSpec) -> None:
    """As the client does, but before the queries are copied."""
    if not 1 <= k <= _MOST_K:
        raise InvalidArgumentError(about(spec.name, f"k must be from 1 to {_MOST_K}, not {k}"))
    if queries * k > _MOST_RESULTS:
        problem = f"one search returns at most {_MOST_RESULTS} rows, and not {queries} x {k}"
        raise InvalidArgumentError(about(spec.name, f"{problem}; give it fewer queries"))


def _for_each(spec: TableSpec, exclude: Any, shape: tuple[int, ...]) -> list[Ids]:
    """The IDs that each query excludes."""
    if not shape:
        return [as_ids(list(exclude) if isinstance(exclude, set | frozenset) else exclude, spec)]
    is_listed = isinstance(exclude, Iterable) and not isinstance(exclude, set | frozenset | Mapping)
    if not is_listed or getattr(exclude, "ndim", 1) == 0:
        raise InvalidTypeError(about(spec.name, "exclude must be a list with IDs for each query"))
    if len(each := list(exclude)) != shape[0]:
        problem = f"exclude has IDs for {len(each)} queries, and not for {shape[0]}"
        raise InvalidArgumentError(about(spec.name, problem))
    return [ids for own in each for ids in _for_each(spec, own, shape[1:])]

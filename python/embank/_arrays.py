"""Turns what users pass into int64 and float32 arrays in C order, copying only if it must."""

import math
import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from embank._errors import InvalidArgumentError, InvalidTypeError, OutOfRangeError
from embank._specs import TableSpec, about

Ids: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float32]
# A number, nested lists, a NumPy array, or anything with `__dlpack__` or `__array__`.
ArrayLike: TypeAlias = Any

_INT64 = np.dtype(np.int64)
_FLOAT32 = np.dtype(np.float32)
_MOST_IDS = 2**31 - 1  # kMaxBatchIds.


def as_ids(value: ArrayLike, spec: TableSpec, noun: str = "ID") -> Ids:
    """`value` as int64, in its own shape. Offsets take this way too, under another `noun`."""
    if type(value) is np.ndarray and value.dtype is _INT64 and value.flags.carray:
        if value.size > _MOST_IDS:
            check_count(value.size, spec)
        return value
    check_count(math.prod(shape_of(value)), spec)
    array = as_array(value, spec, f"{noun}s")
    check_count(array.size, spec)
    if array.dtype.kind not in "iu" and array.size > 0:
        # NumPy makes floats or objects of Python integers that no one type holds.
        exact = np.array(value, dtype=object) if isinstance(value, int | list | tuple) else array
        if exact.dtype != object or not all(_is_integer(item) for item in exact.flat):
            raise InvalidTypeError(about(spec.name, f"{noun}s must be integers, not {array.dtype}"))
        array = exact
    if spec.rows is None and noun == "ID" and array.dtype in (np.uint64, object):
        return _as_keys(array, spec)
    if array.dtype in (np.uint64, object):
        wide = np.flatnonzero((array >= 2**63) | (array < -(2**63)))
        if wide.size > 0:
            problem = f"{noun} {array.flat[wide[0]]} at position {wide[0]} is out of range"
            if noun != "ID":
                raise InvalidArgumentError(about(spec.name, problem))
            raise OutOfRangeError(about(spec.name, f"{problem} [0, {spec.rows})"))
    return np.require(array, _INT64, ("C", "A", "E"))


def as_floats(value: ArrayLike, shape: tuple[int, ...], spec: TableSpec, noun: str) -> Floats:
    """`value` as float32. It must have exactly `shape`: a transposed array is not guessed at."""
    if type(value) is np.ndarray and value.dtype is _FLOAT32 and value.flags.carray:
        if value.shape != shape:
            _check_shape(value.shape, shape, spec, noun)
        return value
    if math.prod(claimed := shape_of(value)) > math.prod(shape):
        _check_shape(claimed, shape, spec, noun)
    array = as_array(value, spec, noun)
    # The second test admits the narrow floats that NumPy does not know as such.
    if array.dtype.kind not in "fiu" and "float" not in array.dtype.name:
        raise InvalidTypeError(about(spec.name, f"{noun} must be floats, not {array.dtype}"))
    _check_shape(array.shape, shape, spec, noun)
    with np.errstate(over="ignore"):  # The client names the value that became infinite.
        return np.require(array, _FLOAT32, ("C", "A", "E"))


def as_float_rows(value: ArrayLike, spec: TableSpec, noun: str) -> Floats:
    """The same, in any shape that ends with the table's dim."""
    if not shape_of(value):
        value = as_array(value, spec, noun)
    return as_floats(value, (*shape_of(value)[:-1], spec.dim), spec, noun)


def as_output(out: Floats, shape: tuple[int, ...], spec: TableSpec) -> Floats:
    usable = isinstance(out, np.ndarray) and out.dtype == _FLOAT32 and out.flags.carray
    if not usable or out.shape != shape:
        problem = f"out must be a writable float32 NumPy array of shape {shape}, in C order"
        raise InvalidArgumentError(about(spec.name, problem))
    return out


def as_array(value: ArrayLike, spec: TableSpec, noun: str) -> NDArray[Any]:
    """`value` as NumPy takes it, in its own type."""
    torch = sys.modules.get("torch")
    try:
        if torch is not None and isinstance(value, torch.Tensor):
            value = value.detach().cpu().resolve_neg()
            if value.is_floating_point() and value.element_size() < 4:
                value = value.float()
        if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
            try:
                return np.from_dlpack(value)
            except Exception:  # Each library has its own way to refuse a type or a device.
                if not hasattr(value, "__array__"):
                    raise
        if np.ma.is_masked(value):
            raise ValueError("some of them are masked")
        return np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        problem = f"cannot read the {noun} as an array: {error}"
        raise InvalidArgumentError(about(spec.name, problem)) from error


def shape_of(value: ArrayLike) -> tuple[int, ...]:
    """What `value` would be as an array, or () if only converting it tells.

    A broadcast array or a range is small until it is copied, so sizes are checked on this first.
    """
    shape: list[int] = []
    while isinstance(value, list | tuple) and len(shape) < 64:  # A list may hold itself.
        shape.append(len(value))
        value = value[0] if value else None
    if isinstance(value, range):
        return (*shape, (value[-1] - value[0]) // value.step + 1 if value else 0)
    try:
        return (*shape, *map(int, getattr(value, "shape", ())))
    except (RuntimeError, TypeError, ValueError):  # A nested or a symbolic tensor, say.
        return ()


def check_count(count: int, spec: TableSpec) -> None:
    """Of one call's IDs or bags."""
    if count > _MOST_IDS:
        problem = f"a call takes at most {_MOST_IDS} IDs, and as many bags, not {count}"
        raise InvalidArgumentError(about(spec.name, problem))


def _check_shape(got: tuple[int, ...], shape: tuple[int, ...], spec: TableSpec, noun: str) -> None:
    if got != shape and not (0 in got and 0 in shape):
        problem = f"expected {noun} of shape {shape}, but got {got}"
        raise InvalidArgumentError(about(spec.name, problem))


def _as_keys(array: NDArray[Any], spec: TableSpec) -> Ids:
    """An unsigned integer is the same key as the signed one with its bits."""
    if array.dtype == object:
        array = np.array([int(item) for item in array.flat], object).reshape(array.shape)
        for position in np.flatnonzero((array >= 2**64) | (array < -(2**63)))[:1]:
            problem = f"ID {array.flat[position]} at position {position} does not fit in 64 bits"
            raise OutOfRangeError(about(spec.name, problem))
        array = np.asarray(array % 2**64, np.uint64)
    return np.require(array, np.uint64, ("C", "A", "E")).view(_INT64)


def _is_integer(item: object) -> bool:
    return isinstance(item, int | np.integer) and not isinstance(item, bool)

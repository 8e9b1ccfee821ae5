"""Reads arrays, DataFrames and Arrow batches a block at a time, by what they can do."""

import importlib
import io
import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embank._arrays import Floats, as_array, as_floats
from embank._errors import InvalidArgumentError, InvalidTypeError
from embank._specs import TableSpec, about
from embank._storage.columns import Column, Frame, Roles, range_index_of, roles_in

_BLOCK_WEIGHTS = 1 << 20


@dataclass(frozen=True)
class Block:
    """Consecutive rows, and their words if there are any, as the source has them."""

    values: Floats
    words: NDArray[Any] | None


def pick(source: Any, tensor: str | None, table: str) -> Any:
    """One array of an .npz file or a state dict, or else `source` itself."""
    if not isinstance(source, Mapping):
        if tensor:
            problem = f"a {type(source).__name__} has no tensor {tensor!r} to pick"
            raise InvalidArgumentError(about(table, problem))
        return source
    names = list(itertools.islice(source, 21))
    if not tensor and len(names) == 1:
        return source[names[0]]
    if not tensor or tensor not in source:
        listed = ", ".join(map(repr, names[:20])) + ", ..." * (len(names) > 20)
        raise InvalidArgumentError(about(table, f"pick one of its arrays with tensor=: {listed}"))
    return source[tensor]


class Source:
    """The rows of an array, a DataFrame or an Arrow table, or of an iterable of those.

    Attributes:
        rows: How many there are, or None if only reading them all tells.
    """

    def __init__(
        self, source: Any, spec: TableSpec, has_words: bool | None, words_are_ids: bool
    ) -> None:
        self._spec, self._has_words, self._words_are_ids = spec, has_words, words_are_ids
        self._names: list[str] = []
        self._roles: Roles | None = None
        self._dim: int | None = None
        self._done = 0
        self._labels = range(0)  # Of a RangeIndex, for the Arrow batches that are still to come.
        self._parts: Iterable[Any] = [source]
        self.rows: int | None = None
        if isinstance(source, list | tuple) and source and _is_matrix(source[0]):
            self._parts, self.rows = source, sum(len(part) for part in source)
        elif _is_pandas(source) or _is_arrow(source):
            self.rows = len(source)
        elif hasattr(source, "__arrow_c_stream__") and hasattr(source, "schema"):
            self._parts = importlib.import_module("pyarrow").RecordBatchReader.from_stream(source)
        elif _is_array(source):
            matrix = self._as_matrix(source)
            self._parts, self.rows = [matrix], len(matrix)
        elif isinstance(source, Iterable) and not isinstance(source, io.IOBase):
            self._parts = source
        else:
            raise self._wrong_type(source)

    def blocks(self) -> Iterator[Block]:
        """None is empty, and all have the same dim."""
        for part in self._parts:
            for block in self._blocks_of(part):
                yield block
                self._done += len(block.values)
        if self._labels and self._roles is not None and self._roles.words == "index":
            raise self._index_does_not_fit()

    def _blocks_of(self, part: Any) -> Iterator[Block]:
        if _is_pandas(part):
            whole = part.to_frame() if part.ndim == 1 else part
            keep_index = bool(self._has_words) or self._words_are_ids
            yield from self._blocks_of_frame(Frame.of_pandas(whole, keep_index))
        elif _is_arrow(part):
            for frame in self._frames_of_arrow(part):
                yield from self._blocks_of_frame(frame)
        elif _is_array(part):
            if self._has_words or self._words_are_ids or self._roles is not None:
                raise self._refuse("an array has no words; give a DataFrame or an Arrow table")
            matrix = self._as_matrix(part)
            is_nested = len(matrix.shape) == 1
            for rows in self._slices(
                len(matrix), np.size(matrix[0]) if is_nested else matrix.shape[1]
            ):
                yield self._block(self._stack(matrix[rows]) if is_nested else matrix[rows], None)
        else:
            raise self._wrong_type(part)

    def _frames_of_arrow(self, part: Any) -> Iterator[Frame]:
        name, labels = range_index_of(part)
        if len(part) and not self._labels:
            self._labels = labels
        for batch in part.to_batches() if hasattr(part, "to_batches") else [part]:
            for first in range(0, len(batch), 1 << 16):  # Converting a column may copy it.
                rows = batch.slice(first, 1 << 16)
                labels, self._labels = self._labels[: len(rows)], self._labels[len(rows) :]
                yield Frame.of_arrow(rows, name, labels)

    def _blocks_of_frame(self, frame: Frame) -> Iterator[Block]:
        if frame.rows == 0:
            return
        if self._dim is None:
            self._names = frame.names
            self._roles = roles_in(frame, self._spec.name, self._has_words, self._words_are_ids)
        if self._roles is None or frame.names != self._names:
            raise self._refuse(f"the batch at row {self._done} has other columns than the first")
        words = self._words_of(frame, self._roles)
        weights = [frame.columns[i].values for i in self._roles.weights]
        is_nested = frame.columns[self._roles.weights[0]].kind == "vectors"
        for rows in self._slices(frame.rows, np.size(weights[0][0]) if is_nested else len(weights)):
            if is_nested:
                values = self._stack(weights[0][rows])
            else:
                values = np.stack([self._numbers(column[rows]) for column in weights], axis=1)
            yield self._block(values, None if words is None else words[rows])

    def _words_of(self, frame: Frame, roles: Roles) -> NDArray[Any] | None:
        if roles.words is None:
            return None
        if roles.words == "index":
            if frame.index and len(frame.index[0].values) != frame.rows:
                raise self._index_does_not_fit()
            return frame.index[0].values if frame.index else np.arange(frame.rows)
        return frame.columns[roles.words].values

    def _as_matrix(self, array: Any) -> Any:
        """A 2-D array or tensor, or a 1-D array of rows. A tensor stays where it is."""
        torch = sys.modules.get("torch")
        if torch is None or not isinstance(array, torch.Tensor):
            array = as_array(array, self._spec, "rows")
            if array.ndim == 1 and Column("", array).kind == "vectors":
                return array
        if len(array.shape) != 2:
            shape = tuple(array.shape)
            raise self._refuse(f"the shape {shape} is not a matrix's; a table has rows and columns")
        return array

    def _slices(self, rows: int, dim: int) -> Iterator[slice]:
        if self._dim is None and dim > _BLOCK_WEIGHTS:  # Not even one such row is to be copied.
            raise self._refuse(f"the rows have {dim} numbers, which is too many for a table")
        self._dim = dim if self._dim is None else self._dim
        step = _BLOCK_WEIGHTS // max(self._dim, 1)
        return (slice(first, first + step) for first in range(0, rows, step))

    def _numbers(self, column: NDArray[Any]) -> NDArray[Any]:
        if column.dtype != object:
            return column
        for row, item in enumerate(column, self._done):
            if not isinstance(item, int | float | np.number):
                raise self._refuse(f"row {row} has {item!r}, which is not a number")
        return column.astype(np.float64)

    def _stack(self, vectors: NDArray[Any]) -> NDArray[Any]:
        rows = [as_array(vector, self._spec, "rows") for vector in vectors]
        for position, row in enumerate(rows, self._done):
            if row.ndim != 1:
                raise self._refuse(f"the vector of row {position} is missing, or is not flat")
            if len(row) != self._dim:
                raise self._refuse(f"row {position} has {len(row)} numbers, not {self._dim}")
        return np.stack(rows)

    def _block(self, values: Any, words: NDArray[Any] | None) -> Block:
        if values.shape[1] != self._dim:
            raise self._refuse(f"row {self._done} has {values.shape[1]} numbers, not {self._dim}")
        return Block(as_floats(values, tuple(values.shape), self._spec, "rows"), words)

    def _refuse(self, problem: str) -> InvalidArgumentError:
        return InvalidArgumentError(about(self._spec.name, problem))

    def _index_does_not_fit(self) -> InvalidArgumentError:
        return self._refuse(
            "the pandas RangeIndex in its metadata is for another number of rows; convert the "
            "DataFrame with preserve_index=True, or give has_words=False"
        )

    def _wrong_type(self, value: object) -> InvalidTypeError:
        kind = type(value).__name__
        problem = f"expected a path, an array, a DataFrame or Arrow batches, not a {kind}"
        return InvalidTypeError(about(self._spec.name, problem))


def is_path(source: object) -> bool:
    return isinstance(source, str | bytes | os.PathLike)


def _is_pandas(value: object) -> bool:
    return hasattr(value, "iloc") and hasattr(value, "index")


def _is_arrow(value: object) -> bool:
    return hasattr(getattr(value, "schema", None), "pandas_metadata") and hasattr(value, "slice")


def _is_array(value: object) -> bool:
    has_protocol = hasattr(value, "__array__") or hasattr(value, "__dlpack__")
    return has_protocol or isinstance(value, list | tuple)


def _is_matrix(value: object) -> bool:
    return len(getattr(value, "shape", ())) == 2

"""Finds the words and the weights among the columns of a DataFrame or an Arrow batch."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from embank._errors import InvalidArgumentError
from embank._specs import about

_Kind = Literal["text", "integers", "floats", "vectors", "other"]
_UNNAMED = ("index", "__index_level_0__")


@dataclass(frozen=True)
class Column:
    name: str
    values: NDArray[Any]

    @property
    def kind(self) -> _Kind:
        if self.values.dtype.kind in "biu":
            return "integers"
        if self.values.dtype.kind == "f":
            return "floats"
        if self.values.dtype.kind in "OSUT":
            for item in self.values:  # The first that is not missing tells.
                if isinstance(item, str | bytes):
                    return "text"
                if isinstance(item, list | tuple) or getattr(item, "ndim", 0) > 0:
                    return "vectors"
                if isinstance(item, int | np.integer):
                    return "integers"
                if isinstance(item, float | np.floating) and not np.isnan(item):
                    return "floats"
        return "other"

    @staticmethod
    def of_pandas(name: str, series: Any) -> "Column":
        """Integers stay integers, which NumPy makes floats if one is missing."""
        has_gaps = series.dtype.kind in "iu" and series.hasnans
        return Column(
            name, series.to_numpy(object, na_value=None) if has_gaps else series.to_numpy()
        )

    @staticmethod
    def of_arrow(name: str, array: Any) -> "Column":
        if array.null_count and str(array.type).startswith(("int", "uint")):
            return Column(name, np.array(array.to_pylist(), object))
        return Column(name, array.to_numpy(zero_copy_only=False))


def range_index_of(batch: Any) -> tuple[str, range]:
    """The name and labels of a pandas RangeIndex, which Arrow keeps only in its metadata.

    The name is empty if there is none, or if it only counts the rows.
    """
    for index in (batch.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["kind"] == "range":
            labels = range(index["start"], index["stop"], index["step"])
            if index["name"] is not None or labels != range(len(labels)):
                return str(index["name"] or "index"), labels
    return "", range(0)


@dataclass(frozen=True)
class Frame:
    """Rows in named columns. `index` has pandas' labels, unless they only count the rows."""

    rows: int
    columns: list[Column]
    index: list[Column]

    @staticmethod
    def of_pandas(frame: Any, keep_index: bool) -> "Frame":
        columns = [Column.of_pandas(str(name), column) for name, column in frame.items()]
        levels = map(frame.index.get_level_values, range(frame.index.nlevels))
        index = [Column.of_pandas(str(level.name or "index"), level) for level in levels]
        unnamed = list(frame.index.names) == [None] and index[0].kind == "integers"
        counts = unnamed and np.array_equal(index[0].values, np.arange(len(frame)))
        return Frame(len(frame), columns, [] if counts and not keep_index else index)

    @staticmethod
    def of_arrow(batch: Any, range_name: str, labels: range) -> "Frame":
        index_names = (batch.schema.pandas_metadata or {}).get("index_columns", [])
        found = [
            Column.of_arrow(name, column)
            for name, column in zip(batch.schema.names, batch.columns, strict=True)
        ]
        columns = [column for column in found if column.name not in index_names]
        index = [column for column in found if column.name in index_names]
        if range_name:
            index.append(Column(range_name, np.arange(labels.start, labels.stop, labels.step)))
        return Frame(len(batch), columns, index)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]


@dataclass(frozen=True)
class Roles:
    """Positions among a frame's columns. `words` may also be its index, or nothing."""

    words: int | Literal["index"] | None
    weights: list[int]


def roles_in(frame: Frame, table: str, has_words: bool | None, words_are_ids: bool) -> Roles:
    """Raises rather than guess, where a column could be either."""

    def refuse(problem: str) -> InvalidArgumentError:
        return InvalidArgumentError(about(table, problem))

    names, kinds = frame.names, [column.kind for column in frame.columns]
    if "other" in kinds:
        raise refuse(f"column {names[kinds.index('other')]!r} holds neither words nor numbers")
    if len(frame.index) > 1 and has_words is not False:
        raise refuse("the index has several levels; keep one as the words, or give has_words=False")

    words: int | Literal["index"] | None = None
    if has_words is not False:
        words = _find_words(frame, kinds, wanted=bool(has_words) or words_are_ids)
    if words is None and (has_words or words_are_ids):
        raise refuse("there are no words; they must be the index, or a column of text or integers")
    if words is None and has_words is None and _first_stands_out(names) and kinds[0] == "integers":
        raise refuse(
            f"column {names[0]!r} is ambiguous: its numbers may be words, IDs or weights; "
            "give has_words=True, words_are_ids=True or has_words=False"
        )
    if words == "index" and (has_words or words_are_ids) and (rival := _rival_of_index(frame)):
        raise refuse(
            f"column {rival!r} is ambiguous: its floats are whole, and may be IDs or weights; make "
            "it the first column and integers, or give the index a name if that has the IDs"
        )

    weights = [i for i in range(len(kinds)) if i != words]
    present = {kinds[i] for i in weights}
    main = next((kind for kind in ("vectors", "floats", "integers") if kind in present), None)
    if main is None:
        raise refuse(f"none of the columns {names[:5]} holds weights")
    fitting = {"floats", "integers"} if has_words is False and main != "vectors" else {main}
    stray = [i for i in weights if kinds[i] not in fitting]
    if main == "vectors":
        stray = stray or weights[1:]
    if stray:
        remedy = ", or make it floats" if (kinds[stray[0]], main) == ("integers", "floats") else ""
        problem = f"column {names[stray[0]]!r} is neither the words nor like the weights"
        raise refuse(f"{problem}; leave it out{remedy}")
    return Roles(words, weights)


def _find_words(frame: Frame, kinds: list[_Kind], wanted: bool) -> int | Literal["index"] | None:
    if frame.index and frame.index[0].kind == "text":
        return "index"
    if "text" in kinds:
        return kinds.index("text")
    # Selecting or sorting rows leaves an index too, so an unnamed one gives way to a column.
    if frame.index and frame.index[0].name not in _UNNAMED:
        return "index"
    if "integers" in kinds and "vectors" in kinds:
        return kinds.index("integers")
    if kinds[:1] == ["integers"] and len(kinds) > 1:
        if "floats" in kinds or (wanted and _first_stands_out(frame.names)):
            return 0
        if _first_stands_out(frame.names):
            return None
    return "index" if frame.index else None


def _rival_of_index(frame: Frame) -> str | None:
    """Beside an unnamed index of numbers, a column of whole floats that is named like no other.

    If the index does more than count the rows, that column must also be named like an ID.
    """
    if frame.index[0].name not in _UNNAMED or frame.index[0].kind == "text":
        return None
    stems = Counter(name.rstrip("0123456789") for name in frame.names)
    counts = np.array_equal(frame.index[0].values, np.arange(frame.rows))
    for column in frame.columns if len(frame.columns) > 1 else ():
        if not counts and not column.name.lower().endswith("id"):
            continue
        if stems[column.name.rstrip("0123456789")] == 1 and column.values.dtype.kind == "f":
            known = column.values[~np.isnan(column.values)]
            if len(known) and np.array_equal(known, np.trunc(known)):
                return column.name
    return None


def _first_stands_out(names: list[str]) -> bool:
    """Whether it is not named like the second, as "d0" and "d1" are."""
    return len(names) > 1 and names[0].rstrip("0123456789") != names[1].rstrip("0123456789")

"""Finds the words and the weights among the columns of a DataFrame or an Arrow batch."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from embank._errors import InvalidArgumentError
from embank._specs import about

_Kind = Literal["text", "integers", "floats", "vectors", "other"]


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


@dataclass(frozen=True)
class Frame:
    """Rows in named columns. `index` has pandas' labels, unless they only count the rows."""

    rows: int
    columns: list[Column]
    index: list[Column]

    @staticmethod
    def of_pandas(frame: Any, keep_index: bool) -> "Frame":
        columns = [Column(str(name), column.to_numpy()) for name, column in frame.items()]
        levels = map(frame.index.get_level_values, range(frame.index.nlevels))
        index = [Column(str(level.name or "index"), level.to_numpy()) for level in levels]
        unnamed = list(frame.index.names) == [None] and index[0].kind == "integers"
        counts = unnamed and np.array_equal(index[0].values, np.arange(len(frame)))
        return Frame(len(frame), columns, [] if counts and not keep_index else index)

    @staticmethod
    def of_arrow(batch: Any) -> "Frame":
        index_names = (batch.schema.pandas_metadata or {}).get("index_columns", [])
        found = [
            Column(name, column.to_numpy(zero_copy_only=False))
            for name, column in zip(batch.schema.names, batch.columns, strict=True)
        ]
        columns = [column for column in found if column.name not in index_names]
        index = [column for column in found if column.name in index_names]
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
    if frame.index and frame.index[0].name not in ("index", "__index_level_0__"):
        return "index"
    if "integers" in kinds and "vectors" in kinds:
        return kinds.index("integers")
    if kinds[:1] == ["integers"] and len(kinds) > 1:
        if "floats" in kinds or (wanted and _first_stands_out(frame.names)):
            return 0
        if _first_stands_out(frame.names):
            return None
    return "index" if frame.index else None


def _first_stands_out(names: list[str]) -> bool:
    """Whether it is not named like the second, as "d0" and "d1" are."""
    return len(names) > 1 and names[0].rstrip("0123456789") != names[1].rstrip("0123456789")

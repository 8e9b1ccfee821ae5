"""The two ways into a new table: from a file, and from rows that Python has."""

import itertools
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from embank import _files, _native, _specs
from embank._arrays import Floats, Ids, as_ids
from embank._errors import InvalidArgumentError, InvalidTypeError
from embank._specs import TableSpec, about, checked_name
from embank._storage.file_call import FileCall
from embank._storage.paths import StorageOptions
from embank._storage.sources import Block, Source, is_path, pick

Imported: TypeAlias = tuple[_native.Table, list[str] | None, list[str]]  # With the warnings.
_Batch: TypeAlias = tuple[Floats, Ids]
_Show: TypeAlias = Callable[[int, int], None]


@dataclass
class Import:
    """The arguments of `Client.import_table`. The rows and the dim of `spec` do not count."""

    spec: TableSpec
    reserved_rows: int
    replace: bool
    tensor: str | None
    header: bool | None
    has_words: bool | None
    words_are_ids: bool

    def run(
        self,
        client: _native.Client,
        source: Any,
        storage_options: StorageOptions | None,
        progress: bool | None,
    ) -> Imported:
        for name in ("header", "has_words"):  # pandas' header=0 means True.
            if not isinstance(value := getattr(self, name), bool | np.bool_ | None):
                raise InvalidTypeError(f"{name} must be True, False or None, not {value!r}")
            setattr(self, name, None if value is None else bool(value))
        settings = _specs.to_native(self.spec)
        reserved = _files.whole_number("reserved_rows", self.reserved_rows)
        options = (reserved, bool(self.replace))
        if not is_path(source):
            if storage_options or self.header is not None:
                raise self._refuse("storage_options and header are only for a file")
            with _files.progress_bar("importing", " rows", progress) as show:
                return self._from_memory(client, settings, source, options, show)
        layout = (checked_name(self.tensor or ""), self.header, self.has_words)
        call = FileCall(source, storage_options, watch=True)
        with call, _files.progress_bar("importing", " rows", progress) as show:
            return _native.import_table(
                client, settings, call, *layout, bool(self.words_are_ids), *options, show
            )

    def _from_memory(
        self,
        client: _native.Client,
        settings: _native.TableSpec,
        given: Any,
        options: tuple[int, bool],
        show: _Show,
    ) -> Imported:
        has_ids = bool(self.words_are_ids)
        given = pick(given, self.tensor, self.spec.name)
        source = Source(given, self.spec, self.has_words, has_ids)
        words: list[str] = []
        batches = self._batches(source.blocks(), words)
        if (first := next(batches, None)) is None:
            raise self._refuse("there are no rows to import")
        batches, rows, dim = itertools.chain([first], batches), source.rows, first[0].shape[1]
        with ExitStack() as stack:
            if rows is None:  # A table's size comes first, so the rows wait in a file.
                rows, batches = _spool(batches, stack.enter_context(tempfile.TemporaryFile()))
            table, messages = _native.import_batches(
                client, settings, rows, dim, has_ids, lambda: next(batches, None), *options, show
            )
        return table, words or None, messages + self._about_repeats(words)

    def _batches(self, blocks: Iterator[Block], words: list[str]) -> Iterator[_Batch]:
        """Adds to `words` as it goes."""
        done = 0
        for block in blocks:
            ids: Ids = np.empty(0, np.int64)
            if block.words is not None and self.words_are_ids:
                ids = self._as_ids(block.words, done)
            elif block.words is not None:
                words += (self._as_word(one, row) for row, one in enumerate(block.words, done))
            done += len(block.values)
            yield block.values, ids

    def _as_word(self, item: object, row: int) -> str:
        if isinstance(item, bytes):
            return item.decode(errors="surrogateescape")
        if isinstance(item, str | int | np.integer):
            return str(item)
        raise self._refuse(
            f"the word of row {row} is {item}, which is neither text nor an integer; "
            'pandas reads words such as "null" as missing unless it gets keep_default_na=False'
        )

    def _as_ids(self, words: NDArray[Any], first_row: int) -> Ids:
        any_key = replace(self.spec, rows=None)
        if words.dtype.kind in "iu":
            return as_ids(words, any_key)
        ids = []
        for row, word in enumerate(words, first_row):
            if word is None:
                raise self._refuse(f"the ID of row {row} is missing")
            try:
                ids.append(int(word if isinstance(word, bytes) else str(word)))
            except ValueError:
                problem = "with words_are_ids=True, each word must be an integer"
                raise self._refuse(f"row {row}: {str(word)!r} is no ID; {problem}") from None
        return as_ids(ids, any_key)

    def _about_repeats(self, words: list[str]) -> list[str]:
        first_rows: dict[str, int] = {}
        again = [row for row, word in enumerate(words) if first_rows.setdefault(word, row) != row]
        if not again:
            return []
        count = "1 word" if len(again) == 1 else f"{len(again)} words"
        example = f"such as {words[again[0]]!r} at row {again[0]}"
        return [about(self.spec.name, f"{count} came again and got another row, {example}")]

    def _refuse(self, problem: str) -> InvalidArgumentError:
        return InvalidArgumentError(about(self.spec.name, problem))


def _spool(batches: Iterator[_Batch], file: IO[bytes]) -> tuple[int, Iterator[_Batch]]:
    """Counts the rows, and gives the same batches again."""
    sizes = []
    for values, ids in batches:
        np.save(file, values)
        np.save(file, ids)
        sizes.append(len(values))
    file.seek(0)
    return sum(sizes), ((np.load(file), np.load(file)) for _ in sizes)

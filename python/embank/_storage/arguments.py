"""The arguments of a save and a restore, as the extension takes them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

from embank import _native
from embank._errors import InvalidArgumentError, InvalidTypeError
from embank._files import whole_number
from embank._specs import about, checked_name, to_native
from embank._table import Table

TableChoices: TypeAlias = Iterable[str | Table] | Mapping[str, str | Table]


class SaveArguments(NamedTuple):
    extra: bytes
    tables: list[str] | None
    keep_last: int | None
    incremental: bool


class Choice(NamedTuple):
    """A saved table, its name in the cluster, and the settings that it is to have there."""

    saved: str
    name: str
    into: _native.TableSpec | None = None


def save_arguments(
    extra: bytes, tables: Iterable[str | Table] | None, keep_last: int | None, incremental: bool
) -> SaveArguments:
    if not isinstance(extra, bytes | bytearray | memoryview):
        raise InvalidTypeError(f"extra must be bytes, not {type(extra).__name__}")
    if isinstance(tables, Mapping):
        raise InvalidTypeError("a save takes a list of tables; only a restore can rename them")
    names = None if tables is None else _names_of(tables)
    keep = None if keep_last is None else whole_number("keep_last", keep_last)
    return SaveArguments(bytes(extra), names, keep, bool(incremental))


def choices_of(tables: TableChoices | None) -> list[Choice] | None:
    if tables is None:
        return None
    if isinstance(tables, Mapping):
        return [_choice(checked_name(saved), target) for saved, target in tables.items()]
    return [Choice(name, name) for name in dict.fromkeys(_names_of(tables))]


def _choice(saved: str, target: str | Table) -> Choice:
    if isinstance(target, Table):
        return Choice(saved, target.name, to_native(target.spec))
    if not checked_name(target):  # To the C++ client that means the saved name.
        raise InvalidArgumentError(about(saved, "its new name is empty"))
    return Choice(saved, target)


def _names_of(tables: Iterable[str | Table]) -> list[str]:
    listed = [tables] if isinstance(tables, str | Table) else tables
    if not isinstance(listed, Iterable):
        raise InvalidTypeError(f"tables must be a list of names, not {tables!r}")
    return [table.name if isinstance(table, Table) else checked_name(table) for table in listed]

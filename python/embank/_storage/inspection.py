"""Finding and reading checkpoints, without a cluster."""

import dataclasses
import os
from pathlib import Path

from embank import _native, _specs
from embank._errors import warn_caller
from embank._files import FilePath, progress_bar
from embank._specs import TableSpec
from embank._storage.file_call import FileCall
from embank._storage.paths import StorageOptions


@dataclasses.dataclass(frozen=True, kw_only=True)
class CheckpointTable(TableSpec):
    """A saved table: its settings, as in `TableSpec`, and these.

    Attributes:
        step: The number of its updates.
        stored_rows: How many rows a restore gives it.
        written_rows, removed_rows, bytes: What this checkpoint's own files hold.
        incremental: Whether its other rows are in the checkpoint's parents.
    """

    step: int
    stored_rows: int
    written_rows: int
    removed_rows: int
    bytes: int
    incremental: bool

    @property
    def spec(self) -> TableSpec:
        """Its settings alone."""
        return TableSpec(*(getattr(self, field.name) for field in dataclasses.fields(TableSpec)))


@dataclasses.dataclass(frozen=True)
class CheckpointLink:
    """One folder of a chain. `saved_at_ns` counts from 1970."""

    path: str
    saved_at_ns: int
    bytes: int


@dataclasses.dataclass(frozen=True)
class CheckpointInfo:
    """What `inspect_checkpoint` finds.

    Attributes:
        version: Of its format.
        chain: The checkpoint itself, then its parent, and so on.
    """

    version: int
    tables: tuple[CheckpointTable, ...]
    extra_bytes: int
    chain: tuple[CheckpointLink, ...]


def inspect_checkpoint(
    path: FilePath,
    *,
    verify: bool = False,
    storage_options: StorageOptions | None = None,
    progress: bool | None = None,
) -> CheckpointInfo:
    """A checkpoint's tables and chain. One that is damaged or lacks a parent is a `DataLossError`.

    Args:
        verify: Reads every byte that a restore would, and checks it.
        storage_options, progress: As for `Client.save`.
    """
    with FileCall(path, storage_options) as call, progress_bar("checking", "B", progress) as show:
        info = _native.inspect_checkpoint(call, bool(verify), show)
    tables = (
        CheckpointTable(
            **vars(_specs.from_native(table.spec)),
            step=table.step,
            stored_rows=table.stored_rows,
            written_rows=table.written_rows,
            removed_rows=table.removed_rows,
            bytes=table.bytes,
            incremental=table.incremental,
        )
        for table in info.tables
    )
    chain = (CheckpointLink(os.fsdecode(one.path), one.saved_at_ns, one.size) for one in info.chain)
    return CheckpointInfo(info.version, tuple(tables), info.extra_bytes, tuple(chain))


def read_extra(path: FilePath, *, storage_options: StorageOptions | None = None) -> bytes:
    """The `extra` that was saved with a checkpoint. It reads no rows."""
    with FileCall(path, storage_options) as call:
        return _native.read_extra(call)


def latest_checkpoint(
    directory: FilePath, *, storage_options: StorageOptions | None = None
) -> Path | str | None:
    """The newest complete checkpoint among `directory` and the folders in it, or None.

    It is a `Path` in a local folder, and a URL, as a str, under a URL. A warning names each damaged
    checkpoint that it passes over.
    """
    with FileCall(directory, storage_options) as call:
        found, notes = _native.latest_checkpoint(call)
    for note in notes:
        warn_caller(note.decode(errors="replace"))
    if found is None:
        return None
    name = os.fsdecode(found)
    if call.files is not None:
        return call.files.url.whole(name)
    is_url = isinstance(directory, str | bytes) and os.fsencode(directory) != call.path
    return Path(name).absolute().as_uri() if is_url else Path(name)

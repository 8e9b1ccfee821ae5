"""The rows that go with each of Lightning's checkpoints.

Those of `NAME.ckpt` are in `NAME.ckpt.embank/ID`, and the checkpoint names that folder. Each save
has a new ID, so a checkpoint that is being saved over stays whole until it is replaced.
"""

import dataclasses
import os
import posixpath
import uuid
from typing import Any

import fsspec
import torch

from embank._errors import FailedPreconditionError, InvalidArgumentError, MissingFileError
from embank._files import FilePath
from embank._storage.paths import StorageOptions, Url, locate
from embank.torch._checkpoints import rows

_KEY = "embank"  # In the checkpoint.
_FORMAT = 1
_SUFFIX = ".embank"


def restore_rows(
    path: FilePath, model: torch.nn.Module, *, storage_options: StorageOptions | None = None
) -> None:
    """Restores the rows that go with the Lightning checkpoint `path` into the model's tables.

    It is for use without a trainer, as beside `load_from_checkpoint`. Every rank must call it.
    """
    files = RowFiles(False, storage_options)
    system, inner = files.open(path)
    with system.open(inner, "rb") as file:
        checkpoint = torch.load(file, map_location="meta", weights_only=True)
    if _KEY not in checkpoint:
        raise InvalidArgumentError(f"{_shown(path)} was saved without embank's callback")
    files.restore(path, checkpoint[_KEY], model)


@dataclasses.dataclass(frozen=True)
class RowFiles:
    """`save`, `load` and `remove` stand for a strategy's methods, which every rank calls."""

    parallel: bool
    storage_options: StorageOptions | None

    def save(
        self,
        strategy: Any,
        checkpoint: dict[str, Any],
        filepath: FilePath,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        name = strategy.broadcast(uuid.uuid4().hex[:16])
        folder = f"{os.fsdecode(filepath)}{_SUFFIX}"
        rows.save_rows(f"{folder}/{name}", strategy.lightning_module, **self._options(filepath))
        note = {"format": _FORMAT, "rows": f"{posixpath.basename(folder)}/{name}"}
        save = type(strategy).save_checkpoint
        save(strategy, {**checkpoint, _KEY: note}, filepath, *args, **kwargs)
        if strategy.is_global_zero:
            system, inner = self.open(folder)
            for older in system.ls(inner, detail=False):
                if posixpath.basename(older.rstrip("/")) != name:
                    system.rm(older, recursive=True)

    def load(self, strategy: Any, checkpoint_path: FilePath, *args: Any, **kwargs: Any) -> Any:
        checkpoint = type(strategy).load_checkpoint(strategy, checkpoint_path, *args, **kwargs)
        if _KEY in checkpoint:  # Otherwise the model's own state warns, if it differs.
            self.restore(checkpoint_path, checkpoint[_KEY], strategy.lightning_module)
        return checkpoint

    def remove(self, strategy: Any, filepath: FilePath) -> None:
        type(strategy).remove_checkpoint(strategy, filepath)
        if strategy.is_global_zero:
            system, inner = self.open(f"{os.fsdecode(filepath)}{_SUFFIX}")
            if system.exists(inner):
                system.rm(inner, recursive=True)

    def restore(self, path: FilePath, note: dict[str, Any], model: torch.nn.Module) -> None:
        if note["format"] > _FORMAT:
            raise FailedPreconditionError(
                f"{_shown(path)} is from a newer embank; upgrade this one"
            )
        # "last.ckpt" may be a link.
        real = os.fsdecode(path) if _is_url(path) else os.path.realpath(os.fsdecode(path))
        folder = f"{real}{_SUFFIX}/{posixpath.basename(note['rows'])}"
        system, inner = self.open(folder)
        if not system.exists(inner):  # The checkpoint has been renamed, and its rows have not.
            folder = posixpath.join(posixpath.dirname(real), note["rows"])
        try:
            rows.restore_rows(folder, model, **self._options(path))
        except MissingFileError as error:
            problem = f"the rows of {_shown(path)} are missing; keep {note['rows']} beside it"
            raise MissingFileError(error.errno, f"{problem} ({error.strerror})") from None

    def open(self, path: FilePath) -> tuple[Any, str]:
        """The file system, and the path within it."""
        if not _is_url(path):
            return fsspec.filesystem("file"), os.fsdecode(path)
        system, inner = fsspec.core.url_to_fs(path, **(self.storage_options or {}))
        system.invalidate_cache()
        return system, inner

    def _options(self, path: FilePath) -> dict[str, Any]:
        storage_options = self.storage_options if _is_url(path) else None
        return {"parallel": self.parallel, "storage_options": storage_options}


def _shown(path: FilePath) -> str:
    place = locate(path)
    return place.shown if isinstance(place, Url) else os.fsdecode(place)


def _is_url(path: FilePath) -> bool:
    return isinstance(locate(path), Url)

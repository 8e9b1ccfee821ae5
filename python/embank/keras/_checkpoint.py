"""The callback that keeps a model's rows with its weights."""

import io
import itertools
import os
import weakref
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from embank._client import Client
from embank._errors import FailedPreconditionError, InvalidArgumentError, warn_caller
from embank._files import FilePath
from embank._integration.callers import frames
from embank._specs import about
from embank._storage.inspection import inspect_checkpoint, latest_checkpoint, read_extra
from embank._storage.paths import StorageOptions
from embank._table import Table
from embank.keras._layer import Embedding
from embank.keras._trigger import Trigger, stamp_of

_FORMAT = 1

# The directories with which each model has trained to the end of a `fit` in this process.
_finished: weakref.WeakKeyDictionary[Any, set[str]] = weakref.WeakKeyDictionary()


class Checkpoint(keras.callbacks.Callback):  # type: ignore[misc]
    """Saves a model with its tables after each epoch of `fit`, and resumes from the latest.

    It also saves the rows whenever another callback takes the weights, as `ModelCheckpoint` and
    `EarlyStopping` do. When the model is given those weights again, it gets those rows too.

    Args:
        directory: A folder or an fsspec URL, for this run alone.
        keep_last: How many epochs to keep.
        resume: False starts at the first epoch, whatever has been saved.
        storage_options: For the URL's file system.
    """

    def __init__(
        self,
        directory: FilePath,
        *,
        keep_last: int = 1,
        resume: bool = True,
        storage_options: StorageOptions | None = None,
    ) -> None:
        super().__init__()
        self._directory = os.fsdecode(directory).rstrip("/")
        self._keep_last = keep_last
        self._resume = resume
        self._options: dict[str, Any] = {"storage_options": storage_options}
        self._tables: list[Table] = []
        self._has_trained = False  # In this `fit`.
        self._taken_at: dict[str, list[int]] = {}  # The steps saved for each other callback.

    def set_model(self, model: Any) -> None:
        """`fit` calls this. Call it yourself before `load_weights` in a process that does not."""
        layers = [one for one in model._flatten_layers() if isinstance(one, Embedding)]
        if not layers:
            raise InvalidArgumentError("the model has no embank.keras.Embedding in it")
        self._tables = list(dict.fromkeys(layer.table for layer in layers))
        self._clients = list(dict.fromkeys(layer.table.client for layer in layers))
        for client in self._clients:
            if set(client.addresses).isdisjoint(self._clients[0].addresses):
                raise InvalidArgumentError("the model's tables must all be on one cluster")
        for layer in layers:
            layer._trigger.keeper = self
        super().set_model(model)

    def on_train_begin(self, logs: Any = None) -> None:
        """Goes back to the latest epoch that was saved, unless this model has got beyond it."""
        finished = _finished.setdefault(self.model, set())
        resumes = self._resume and self._directory not in finished
        finished.discard(self._directory)
        self._has_trained = False
        path = latest_checkpoint(self._path("epochs"), **self._options) if resumes else None
        if path is None:
            return
        epochs, values = _decoded(read_extra(path, **self._options))
        if not self.model.built:
            raise FailedPreconditionError(
                "to resume, build the model before fit, or give it an Input"
            )
        if not self.model.optimizer.built:
            self.model.optimizer.build(self.model.trainable_variables)
        variables = self._variables()
        if [tuple(one.shape) for one in variables] != [one.shape for one in values]:
            raise InvalidArgumentError(
                f"{path} was saved from another model or optimizer; use another directory"
            )
        self._restore(path, self._tables)
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        self.model._initial_epoch = epochs  # As Keras's BackupAndRestore does.
        if epochs >= self.params["epochs"]:
            warn_caller(f"{path} has had {epochs} epochs already, so fit has none left to run")

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        """Keeps a later `fit` without this callback from skipping epochs."""
        self._has_trained = True
        self.model._initial_epoch = None

    def on_train_end(self, logs: Any = None) -> None:
        """The same, if there was no epoch."""
        if self._has_trained:
            _finished[self.model].add(self._directory)
        self.model._initial_epoch = None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        """Saves the epoch."""
        extra = _encoded(epoch + 1, self._variables())
        self._save(self._path(f"epochs/{epoch + 1}"), extra, keep_last=self._keep_last)

    def weights_were_read(self) -> None:
        """Saves the rows for the callback that is running, in place of those it had before."""
        reader = _running_callback()
        steps = [table._known_step() for table in self._tables]
        if reader is None or self._taken_at.get(reader) == steps:
            return
        kept = list(self._kept())
        own = (path for path in kept if read_extra(path, **self._options) == reader.encode())
        self._save(next(own, self._path(f"kept/{len(kept)}")), reader.encode())
        self._taken_at[reader] = steps

    def go_back(self, table: Table, stamp: float) -> bool:
        """Restores the table to the step with this stamp, if those rows were saved."""
        latest = latest_checkpoint(self._path("epochs"), **self._options)
        paths = [*self._kept(), *filter(None, [latest])]
        infos = [
            (inspect_checkpoint(path, progress=False, **self._options), path) for path in paths
        ]
        for info, path in sorted(
            infos, key=lambda pair: pair[0].chain[0].saved_at_ns, reverse=True
        ):
            if any(one.name == table.name and stamp_of(one.step) == stamp for one in info.tables):
                self._restore(path, [table])
                return True
        return False

    def _kept(self) -> Iterator[FilePath]:
        paths = (self._path(f"kept/{number}") for number in itertools.count())
        return itertools.takewhile(lambda path: latest_checkpoint(path, **self._options), paths)

    def _path(self, name: str) -> str:
        return f"{self._directory}/{name}"

    def _variables(self) -> list[Any]:
        """The weights, the states of random generators, and the optimizer's."""
        metrics = set(map(id, self.model.metrics_variables))
        own = [one for one in self.model.variables if id(one) not in metrics]
        return [one for one in own + self.model.optimizer.variables if not isinstance(one, Trigger)]

    def _save(self, path: FilePath, extra: bytes, keep_last: int | None = None) -> None:
        for client in self._clients:
            client.flush()
        names = [table.name for table in self._tables]
        self._clients[0].save(
            path, extra, names, keep_last=keep_last, progress=False, **self._options
        )

    def _restore(self, path: FilePath, tables: list[Table]) -> None:
        restorer: Client = tables[0].client
        saved = {
            one.name for one in inspect_checkpoint(path, progress=False, **self._options).tables
        }
        for table in tables:
            if table.name not in saved:
                raise InvalidArgumentError(about(table.name, f"it is not in {os.fsdecode(path)}"))
        choices = {table.name: table for table in tables}
        restorer.restore(path, tables=choices, progress=False, **self._options)
        self._taken_at.clear()
        for client in self._clients:
            if client is not restorer:  # A model that was loaded has one for each layer.
                client.reconnect()


def _running_callback() -> str | None:
    """A name for it that stays the same when the program is run again."""
    for frame in frames():
        if "callback" in frame.f_code.co_varnames:
            callbacks = frame.f_locals.get("self")
            if isinstance(callbacks, keras.callbacks.CallbackList):
                callback = frame.f_locals["callback"]
                alike = [one for one in callbacks.callbacks if type(one) is type(callback)]
                return f"{type(callback).__name__} {alike.index(callback)}"
    return None


def _encoded(epochs: int, variables: list[Any]) -> bytes:
    arrays = (keras.ops.convert_to_numpy(variable) for variable in variables)
    values = [one.astype(np.float32) if one.dtype.name == "bfloat16" else one for one in arrays]
    file = io.BytesIO()
    np.savez(file, *values, format=_FORMAT, epochs=epochs)
    return file.getvalue()


def _decoded(extra: bytes) -> tuple[int, list[Any]]:
    try:
        with np.load(io.BytesIO(extra), allow_pickle=False) as arrays:
            if arrays["format"] <= _FORMAT:
                return int(arrays["epochs"]), [arrays[f"arr_{i}"] for i in range(len(arrays) - 2)]
    except (ValueError, KeyError, EOFError) as error:
        raise InvalidArgumentError(
            "embank.keras.Checkpoint did not write the checkpoint"
        ) from error
    raise FailedPreconditionError("the checkpoint is from a newer embank; upgrade this one")

"""Restoring a model with its tables, or either alone."""

import contextlib
import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from embank._client import Client
from embank._errors import FailedPreconditionError, warn_caller
from embank._files import FilePath
from embank._storage.arguments import TableChoices
from embank._storage.inspection import inspect_checkpoint, read_extra
from embank._storage.paths import StorageOptions
from embank.torch._base import table_modules
from embank.torch._checkpoints.dense import DenseLoad, Stateful
from embank.torch._checkpoints.stored import Stored, decode, decode_if_ours
from embank.torch._checkpoints.tables import (
    Saved,
    Targets,
    as_mapping,
    check_filled,
    client_of,
    name_of,
    on_any_rank,
    tables_of,
    targets_of,
    warnings_of_others,
    warnings_of_seeds,
)
from embank.torch._checkpoints.together import Together


def restore(
    path: FilePath,
    model: torch.nn.Module,
    *others: Stateful,
    progress: bool | None = None,
    tables: TableChoices | None = None,
    weights_only: bool = False,
    lost_only: bool = False,
    parallel: bool = False,
    storage_options: StorageOptions | None = None,
) -> Any:
    """Restores what `save` wrote, given the same objects in the same order, and returns `extra`.

    No row changes until every object has accepted its state. If the call fails, they keep the
    state that they had. The model's tables keep their settings, and may have more rows than were
    saved. Under `torch.distributed` every rank must call it.

    Args:
        tables: Which of the checkpoint's to restore: a list of names, or a dict from each to a new
            name or a `Table`. By default all, and they must then fill every table of the model.
        weights_only: Loads only the model's state and the tables' weights. The tables' optimizers
            start afresh, and `others` are left as they are.
        parallel: Has every rank read a share of the files. Otherwise only rank 0 reads `path`.
        progress, lost_only, storage_options: As for `Client.restore`.
    """
    client = client_of(model)
    call = _Restore(path, client, progress, weights_only, lost_only, parallel, storage_options)
    chosen = None if tables is None else as_mapping(tables)
    together, checkpoint = call.begin(chosen)
    own = tables_of(model)
    everyones = together.agree(
        {name: (table.spec, table._id) for name, table in own.items()},
        lambda reports: {name: table for one in reports for name, table in one.items()},
    )
    with together.on_each():
        stored = decode(checkpoint.extra)
        dense = DenseLoad(stored, model, others, weights_only=weights_only)
        rows = dense.rows if chosen is None and not lost_only else {}
        targets = targets_of(checkpoint.tables, on_any_rank(own, everyones, client), chosen)
        cautions = warnings_of_seeds(checkpoint.tables, targets)
        if chosen is None:
            check_filled(own.keys() - {module.table.name for module in rows}, checkpoint.tables)
        if chosen is None and not stored.own_tables:
            cautions += warnings_of_others(checkpoint.tables, everyones)
        for caution in cautions:
            warn_caller(caution)

    with contextlib.ExitStack() as stack:
        with together.on_each():
            stack.enter_context(dense.undone_on_failure())
            dense.load()
        call.fill(together, checkpoint, targets)
        with together.on_each():
            _start_afresh(model)
            for module, weights in rows.items():
                module._write_rows(weights)
    return stored.extra


def restore_tables(
    path: FilePath,
    client: Client,
    *,
    progress: bool | None = None,
    tables: TableChoices | None = None,
    weights_only: bool = False,
    lost_only: bool = False,
    parallel: bool = False,
    storage_options: StorageOptions | None = None,
) -> bytes:
    """The first half of `restore`, which needs no model. It returns what `load_state` takes.

    A new process cannot open tables on a cluster that has lost a shard. So it calls this, then
    builds its model, and then calls `load_state`. Under `torch.distributed` every rank must call
    it. The options are those of `restore`.
    """
    call = _Restore(path, client, progress, weights_only, lost_only, parallel, storage_options)
    chosen = None if tables is None else as_mapping(tables)
    together, checkpoint = call.begin(chosen)
    with together.on_each():
        stored = decode_if_ours(checkpoint.extra)
        targets = targets_of(checkpoint.tables, {}, chosen)
        cautions = warnings_of_seeds(checkpoint.tables, targets)
        if chosen is None and stored is not None and not stored.own_tables:
            own = [*client._named_tables, *_trained_tables(stored)]
            cautions += warnings_of_others(checkpoint.tables, own)
        for caution in cautions:
            warn_caller(caution)
    call.fill(together, checkpoint, None if chosen is None else targets)
    return checkpoint.extra


def load_state(
    state: bytes, model: torch.nn.Module, *others: Stateful, weights_only: bool = False
) -> Any:
    """The second half of `restore`, for what `restore_tables` or `Client.restore` returned."""
    stored = decode(state)
    dense = DenseLoad(stored, model, others, weights_only=weights_only)
    with dense.undone_on_failure():
        dense.load()
        _start_afresh(model)
        for module, weights in dense.rows.items():
            module._write_rows(weights)
    return stored.extra


def load_dense(
    path: FilePath, model: torch.nn.Module, *, storage_options: StorageOptions | None = None
) -> Any:
    """Loads only the model's dense weights from what `save` wrote, and returns `extra`.

    It calls no shard and no other rank, so it suits a read-only token and serving shards.
    """
    stored = decode(read_extra(path, storage_options=storage_options))
    dense = DenseLoad(stored, model, (), weights_only=True)
    with dense.undone_on_failure():
        dense.load()
    return stored.extra


class _Checkpoint(NamedTuple):
    tables: Saved
    extra: bytes


@dataclasses.dataclass(frozen=True)
class _Restore:
    """The part of a restore that reads the checkpoint and changes the cluster."""

    path: FilePath
    client: Client
    progress: bool | None
    weights_only: bool
    lost_only: bool
    parallel: bool
    storage_options: StorageOptions | None

    def begin(self, chosen: Targets | None) -> tuple[Together, _Checkpoint]:
        """Meets the other ranks, and reads all but the rows."""
        together = Together("embank.torch.restore()", self.client)
        together.check_same(
            tables=chosen and {name: name_of(target) for name, target in chosen.items()},
            weights_only=bool(self.weights_only),
            lost_only=bool(self.lost_only),
            parallel=bool(self.parallel),
        )
        with together.on_each():  # No rank's earlier write may land on the restored rows.
            self.client._connection.ready_to_restore()
        if not self.parallel:
            return together, together.on_first(self._read)
        with together.on_each():
            checkpoint = self._read()
        return together, checkpoint

    def fill(self, together: Together, checkpoint: _Checkpoint, targets: Targets | None) -> None:
        """Restores the tables, by default all. Afterwards every rank's client can use them."""
        if targets == {}:
            return
        channel = together.channel() if self.parallel else None

        def work() -> None:
            extra = self.client.restore(
                self.path,
                tables=targets,
                weights_only=self.weights_only,
                lost_only=self.lost_only,
                parallel=channel.parallel() if channel else self.parallel,
                storage_options=self.storage_options,
                progress=self.progress if together.is_first else False,
            )
            if together.is_first and extra != checkpoint.extra:
                error = FailedPreconditionError(
                    "the checkpoint was saved over while it was being restored; restore it again"
                )
                error.maybe_applied = True
                raise error

        if channel:
            with channel.sharing_failure():
                work()
            channel.finish()
            return
        together.on_first(work)
        with together.on_each():
            if not together.is_first:
                names = set(map(name_of, targets.values()) if targets else checkpoint.tables)
                self.client._connection.abandoned.discard_writes_to(names)
                self.client.reconnect()

    def _read(self) -> _Checkpoint:
        info = inspect_checkpoint(self.path, storage_options=self.storage_options, progress=False)
        tables = {table.name: table for table in info.tables}
        return _Checkpoint(tables, read_extra(self.path, storage_options=self.storage_options))


def _start_afresh(model: torch.nn.Module) -> None:
    """Forgets what was looked up and gathered before the restore."""
    for module in table_modules([model]):
        module._prefetched.clear()
        module._gradient.clear()
        module.table._refreshed()  # Fails if the restored table is not the model's.


def _trained_tables(stored: Stored) -> Iterable[str]:
    """The names in the saved state of an `embank.torch.Optimizer`."""
    optimizers = (state for state in stored.states[1:] if isinstance(state, dict))
    groups = (group for state in optimizers for group in state.get("param_groups", ()))
    return (group["table"] for group in groups if "table" in group)

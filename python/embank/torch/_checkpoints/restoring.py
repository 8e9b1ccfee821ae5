"""Restoring a model with its tables, or either alone."""

import contextlib
import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch

from embank._client import Client
from embank._errors import FailedPreconditionError, after_changes, warn_caller
from embank._files import FilePath
from embank._storage.arguments import TableChoices, choices_of
from embank._storage.file_call import FileCall
from embank._storage.inspection import inspect_checkpoint, read_extra
from embank._storage.parallel import ranks_for
from embank._storage.paths import StorageOptions
from embank.torch._base import TableModule
from embank.torch._checkpoints.dense import DenseLoad, Stateful
from embank.torch._checkpoints.stored import Stored, decode, decode_if_ours
from embank.torch._checkpoints.tables import (
    Saved,
    Targets,
    as_mapping,
    check_filled,
    client_of,
    clients_of,
    modules_of,
    new_names,
    on_any_rank,
    tables_of,
    targets_of,
    warnings_of_others,
    warnings_of_rollbacks,
    warnings_of_strays,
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
            name or a `Table`. By default all, and they must then fill every table of the model
            and of `others`. A table's rate in an `Optimizer` goes with the table.
        weights_only: Loads only the model's state and the tables' weights. The tables' optimizers
            start afresh, and `others` are left as they are.
        parallel: Has every rank read a share of the files. Otherwise only rank 0 reads `path`.
        progress, lost_only, storage_options: As for `Client.restore`.
    """
    client = client_of(model)
    call = _Restore(path, client, progress, weights_only, lost_only, parallel, storage_options)
    chosen = None if tables is None else as_mapping(tables)
    together, checkpoint = call.begin(chosen)
    with together.on_each():
        modules, elsewhere = modules_of(model, others)
    own = tables_of(modules)
    everyones = together.agree(
        {name: (table.spec, table._id) for name, table in own.items()},
        lambda reports: {name: table for one in reports for name, table in one.items()},
    )
    with together.on_each():
        stored = decode(checkpoint.extra)
        targets = targets_of(checkpoint.tables, on_any_rank(own, everyones, client), chosen)
        restored = new_names(targets)
        if chosen is None:  # The rows of these are restored apart, but their rates are here.
            restored |= {name: name for name in tables_of(elsewhere)}
        dense = DenseLoad(stored, model, others, weights_only=weights_only, restored=restored)
        rows = dense.rows if chosen is None and not lost_only else {}
        if chosen is None:
            needed = tables_of(modules_of(model, ())[0]) if weights_only else own
            check_filled(needed.keys() - {module.table.name for module in rows}, checkpoint.tables)
        else:
            for caution in warnings_of_strays(targets, everyones.keys()):
                warn_caller(caution)
    if chosen is None:
        call.warn_of_others(together, checkpoint, stored, everyones)

    with contextlib.ExitStack() as stack:
        with together.on_each():
            stack.enter_context(dense.undone_on_failure())
            dense.load()
        adopt = chosen is not None or stored.own_tables
        call.fill(together, checkpoint, targets, clients_of(modules), adopt=adopt)
        with after_changes(), together.on_each():
            _start_afresh(modules)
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
    if chosen is None and stored is not None:
        own = stored.needed_tables if stored.own_tables else client._named_tables
        call.warn_of_others(together, checkpoint, stored, [*own, *_trained_tables(stored)])
    adopt = chosen is not None or (stored is not None and stored.own_tables)
    call.fill(together, checkpoint, None if chosen is None else targets, [client], adopt=adopt)
    return checkpoint.extra


def load_state(
    state: bytes,
    model: torch.nn.Module,
    *others: Stateful,
    tables: TableChoices | None = None,
    weights_only: bool = False,
) -> Any:
    """The second half of `restore`, for what `restore_tables` or `Client.restore` returned.

    Give it the same `tables` and `weights_only` as the first half.
    """
    stored = decode(state)
    restored = None if tables is None else new_names(as_mapping(tables))
    dense = DenseLoad(stored, model, others, weights_only=weights_only, restored=restored)
    modules, _ = modules_of(model, others)
    with dense.undone_on_failure():
        dense.load()
        for client in clients_of(modules)[1:]:  # The restore has fenced them.
            client.reconnect()
        _start_afresh(modules)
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
            tables=chosen and new_names(chosen),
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

    def warn_of_others(
        self, together: Together, checkpoint: _Checkpoint, stored: Stored, models: Iterable[str]
    ) -> None:
        """Before all the tables are restored, names those that may be another job's."""

        def judge(created: list[set[str]]) -> list[str]:
            if not stored.own_tables:
                return warnings_of_others(checkpoint.tables, models)
            if self.lost_only:  # That restore says itself what goes back.
                return []
            own = set(models).union(*created)
            return warnings_of_rollbacks(checkpoint.tables, own, self.client)

        cautions = together.agree(set(self.client._created_tables), judge)
        with together.on_each():
            for caution in cautions:
                warn_caller(caution)

    def fill(
        self,
        together: Together,
        checkpoint: _Checkpoint,
        targets: Targets | None,
        clients: Sequence[Client],
        *,
        adopt: bool,
    ) -> None:
        """Restores the tables, by default all. Afterwards every rank's `clients` can use them.

        With `adopt`, later saves of the job take them too.
        """
        choices = choices_of(targets)
        names = set(checkpoint.tables) if choices is None else {one.name for one in choices}
        with together.on_each():  # Otherwise the first call after the restore would raise these.
            for client in clients:
                client._connection.wait_for_writes()
                if choices is not None:
                    client._connection.abandoned.check_writes_beyond(names)
        if choices == []:
            return
        channel = together.channel() if self.parallel else None

        def work() -> None:
            call = FileCall(
                self.path,
                self.storage_options,
                channel.parallel() if channel else ranks_for(self.client, self.parallel),
            )
            progress = self.progress if together.is_first else False
            extra = self.client._restore(call, choices, self.weights_only, self.lost_only, progress)
            if together.is_first and extra != checkpoint.extra:
                error = FailedPreconditionError(
                    "the checkpoint was saved over while it was being restored; restore it again"
                )
                error.maybe_applied = True
                raise error

        if channel:
            with channel.sharing_failure():
                work()
        else:
            together.on_first(work)
        with after_changes():
            if channel:
                channel.finish()
            with together.on_each():
                if adopt:
                    self.client._named_tables |= names
                for client in clients:
                    if client is not self.client or not (channel or together.is_first):
                        client._forget_writes(choices)
                        client.reconnect()

    def _read(self) -> _Checkpoint:
        info = inspect_checkpoint(self.path, storage_options=self.storage_options, progress=False)
        tables = {table.name: table for table in info.tables}
        return _Checkpoint(tables, read_extra(self.path, storage_options=self.storage_options))


def _start_afresh(modules: list[TableModule]) -> None:
    """Forgets what was looked up and gathered before the restore."""
    for module in modules:
        module._prefetched.clear()
        module._gradient.clear()
        module.table._refreshed()  # Fails if the restored table is not the model's.


def _trained_tables(stored: Stored) -> Iterable[str]:
    """The names in the saved state of an `embank.torch.Optimizer`."""
    optimizers = (state for state in stored.states[1:] if isinstance(state, dict))
    groups = (group for state in optimizers for group in state.get("param_groups", ()))
    return (group["table"] for group in groups if "table" in group)

"""Saving a model with its tables."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from embank._client import Client
from embank._errors import InvalidArgumentError, warn_caller
from embank._files import FilePath
from embank._pending import Pending
from embank._specs import about
from embank._storage.arguments import save_arguments
from embank._storage.paths import StorageOptions
from embank._table import Table
from embank.torch._checkpoints.background import SaveOnAllRanks
from embank.torch._checkpoints.dense import Stateful, dense_state_of, parts_of
from embank.torch._checkpoints.stored import encode, map_tensors
from embank.torch._checkpoints.tables import client_of, clients_of, modules_of, tables_of
from embank.torch._checkpoints.together import Together
from embank.torch._distributed.ranks import portable
from embank.torch._distributed.sharded import is_sharded


class _Report(NamedTuple):
    """One rank's, before a save."""

    needed: set[str]  # Tables.
    named: set[str]  # Tables that are saved unless they have been dropped.
    sharded: list[tuple[int, ...]]  # The shapes of its DTensors.
    failure: Exception | None  # Of taking its state.


def save(
    path: FilePath,
    model: torch.nn.Module,
    *others: Stateful,
    extra: Any = None,
    keep_last: int | None = None,
    progress: bool | None = None,
    tables: Iterable[str | Table] | None = None,
    background: bool = False,
    incremental: bool = False,
    parallel: bool = False,
    storage_options: StorageOptions | None = None,
) -> Pending[None] | None:
    """Saves a job's tables, the model's `state_dict()` and the others', in one commit.

    Under `torch.distributed` every rank must call it, and rank 0's state is saved. What
    `fully_shard` has spread over the ranks is saved whole.

    Args:
        others: Optimizers, schedulers, scalers and more modules.
        extra: Tensors, numbers and text, in lists and dicts, which `restore` returns.
        tables: Which to save. By default those of the model and of `others`, and any other that
            the model's client has created, opened by name or restored, on any rank.
        background: Returns a `Pending` once the dense state is copied and the shards have marked
            the moment. Training may then go on, and the checkpoint still holds this step.
        parallel: Has every rank write a share of the files. All must then see `path`.
        keep_last, progress, incremental, storage_options: As for `Client.save`. A background save
            shows no progress.
    """
    client = client_of(model)
    together = Together("embank.torch.save()", client)
    together.check_same(background=bool(background), parallel=bool(parallel))
    with together.on_each():
        parts = parts_of(model, others)
        chosen = save_arguments(b"", tables, keep_last, incremental).tables
        client._connection.ready_to_save(queued=background and together.ranks is None)
        modules, elsewhere = modules_of(model, others)
        for one in clients_of(modules):
            one.flush()
        for name in tables_of(elsewhere) if chosen is None else ():
            problem = "it is not saved, because it is on another cluster than the model's tables"
            warn_caller(about(name, f"{problem}; save it apart, and list the rest in tables="))

    content: Any = None
    failure: Exception | None = None
    try:
        content = ([dense_state_of(part) for part in parts], extra)
    except Exception as error:  # A ZeroRedundancyOptimizer has its state only on rank 0.
        failure = error if together.is_first else portable(error)
    report = _Report(
        set(tables_of(modules) if chosen is None else chosen),
        set(client._named_tables) if chosen is None else set(),
        _shapes_of_sharded(content),
        failure,
    )
    names, needed, sharded = together.agree(report, functools.partial(_plan, client))
    if sharded:
        content = map_tensors(content, functools.partial(_whole, keep=together.is_first))

    channel = together.channel() if background or parallel else None
    options: dict[str, Any] = {
        "keep_last": keep_last,
        "incremental": incremental,
        "parallel": channel.parallel() if channel and parallel else parallel,
        "storage_options": storage_options,
    }
    pending: Pending[None] | None = None

    def write() -> None:
        nonlocal pending
        data = encode(content[0], content[1], needed) if together.is_first else b""
        if background:
            pending = client.save_async(path, data, names, **options)
        else:
            bar = progress if together.is_first else False
            client.save(path, data, names, progress=bar, **options)

    if channel and parallel:
        with channel.sharing_failure():
            write()
    else:
        together.on_first(write)
    if channel and background:
        return client._connection.pending_save(SaveOnAllRanks(pending, channel))
    if channel:
        channel.finish()
    return pending


def _plan(client: Client, reports: list[_Report]) -> tuple[list[str], list[str], bool]:
    """The tables to save, the needed ones among them, and whether to gather the dense state."""
    first = reports[0]
    for rank, report in enumerate(reports):
        if report.failure is not None and (rank == 0 or first.sharded):
            raise report.failure
        if first.sharded and report.sharded != first.sharded:
            raise InvalidArgumentError(
                f"the state has other sharded tensors on rank {rank} than on rank 0; all ranks "
                "must save the same model and optimizers"
            )
    needed = {name for report in reports for name in report.needed}
    if named := {name for report in reports for name in report.named} - needed:
        named &= {table.name for table in client.tables()}
    return sorted(needed | named), sorted(needed), bool(first.sharded)


def _shapes_of_sharded(content: Any) -> list[tuple[int, ...]]:
    tensors: list[torch.Tensor] = []
    map_tensors(content, tensors.append)
    return [tuple(tensor.shape) for tensor in tensors if is_sharded(tensor)]


def _whole(tensor: Any, *, keep: bool) -> Any:
    """A collective. It gathers one tensor at a time, since a GPU may have no room for all."""
    if not is_sharded(tensor):
        return tensor
    whole = tensor.detach().full_tensor()
    return whole.to("cpu", copy=True) if keep else None

"""Which tables a model's checkpoint takes, and where a restore puts them."""

import contextlib
from collections.abc import Iterable, Mapping, Set
from typing import Any, TypeAlias

import torch

from embank._client import Client
from embank._errors import Error, InvalidArgumentError
from embank._specs import TableSpec, about, checked_name, list_some
from embank._storage.arguments import TableChoices
from embank._storage.inspection import CheckpointTable
from embank._table import Table
from embank.torch._base import TableModule, table_modules
from embank.torch._checkpoints.dense import parts_of
from embank.torch._training.optimizer import Optimizer

Saved: TypeAlias = dict[str, CheckpointTable]
Targets: TypeAlias = dict[str, str | Table]  # From a name in the checkpoint.


def client_of(model: torch.nn.Module) -> Client:
    clients: set[Client] = {module.table.client for module in table_modules([model])}
    if len(clients) != 1:
        raise InvalidArgumentError(
            f"the model's embank.torch modules must share one client, but they have {len(clients)}"
        )
    return clients.pop()


def modules_of(
    model: torch.nn.Module, others: Iterable[Any]
) -> tuple[list[TableModule], list[TableModule]]:
    """The modules that these objects hold or train: on the model's cluster, and on any other."""
    parts = parts_of(model, others)
    modules = table_modules(part for part in parts if isinstance(part, torch.nn.Module))
    modules += [
        one for part in parts if isinstance(part, Optimizer) for one in part._sender.modules
    ]
    clients = clients_of(modules)
    shards = set(clients[0].addresses) if clients else set()
    near = {client for client in clients if shards.intersection(client.addresses)}
    return (
        [module for module in modules if module.table.client in near],
        [module for module in modules if module.table.client not in near],
    )


def tables_of(modules: list[TableModule]) -> dict[str, Table]:
    return {module.table.name: module.table for module in reversed(modules)}


def clients_of(modules: list[TableModule]) -> list[Client]:
    return list(dict.fromkeys(module.table.client for module in modules))


def as_mapping(tables: TableChoices) -> Targets:
    if isinstance(tables, Mapping):
        return {checked_name(name): _checked(target) for name, target in tables.items()}
    listed = [tables] if isinstance(tables, str | Table) else tables
    return {name_of(table): table for table in listed}


def name_of(table: str | Table) -> str:
    return table.name if isinstance(table, Table) else checked_name(table)


def new_names(targets: Targets) -> dict[str, str]:
    return {name: name_of(target) for name, target in targets.items()}


def on_any_rank(
    own: dict[str, Table], everyones: dict[str, tuple[TableSpec, int]], client: Client
) -> dict[str, Table]:
    """Adds handles on the tables that only other ranks' models have."""
    return {name: Table(client, *table) for name, table in everyones.items()} | own


def targets_of(saved: Saved, models: dict[str, Table], chosen: Targets | None) -> Targets:
    """Where each saved table goes. One that takes the name of a model's table goes into that."""
    targets = as_mapping(list(saved)) if chosen is None else chosen
    for name in targets:
        if name not in saved:
            problem = f"it is not in the checkpoint, which has {list_some(sorted(saved))}"
            raise InvalidArgumentError(about(name, problem))
    return {name: models.get(name_of(target), target) for name, target in targets.items()}


def check_filled(needed: Iterable[str], saved: Saved) -> None:
    if unfilled := sorted(name for name in needed if name not in saved):
        problem = (
            f"the model has it, but the checkpoint has only {list_some(sorted(saved))}; fill it "
            f"with tables={{SAVED_NAME: {unfilled[0]!r}}}, or list in tables= only those to restore"
        )
        others = f" (the same goes for {list_some(unfilled[1:])})" if unfilled[1:] else ""
        raise InvalidArgumentError(about(unfilled[0], problem + others))


def warnings_of_strays(targets: Targets, models: Set[str]) -> list[str]:
    """For a `tables=` that may have a typo."""
    names = set(new_names(targets).values())
    strays, unfilled = sorted(names - models), sorted(models - names)
    if not strays or not unfilled:
        return []
    return [
        f"tables= fills {list_some(strays)}, which the model does not have, and leaves the model's "
        f"{list_some(unfilled)} unfilled; check the names"
    ]


def warnings_of_rollbacks(saved: Saved, own: Set[str], client: Client) -> list[str]:
    """For tables that this job may only have read, and that have been trained since the save."""
    others, steps = saved.keys() - own, {}
    if others:
        native = client._connection.ready_to_restore()
        with contextlib.suppress(Error):  # The restore heals a broken cluster, or says why not.
            steps = {table.spec.name: table.step for table in native.list_tables()}
    return [
        about(
            name,
            f"the restore rolls it back from step {steps[name]} to {saved[name].step}, though it "
            "is not the model's and may be another job's; list in tables= only those to restore",
        )
        for name in sorted(others)
        if steps.get(name, 0) > saved[name].step
    ]


def warnings_of_others(saved: Saved, own: Iterable[str]) -> list[str]:
    """For a checkpoint that took all of a cluster's tables, and is restored whole."""
    others = ", ".join(map(repr, sorted(saved.keys() - set(own))))
    if not others or len(saved) == 1:
        return []
    return [
        f"this older checkpoint holds all the tables that its cluster had, so restoring it also "
        f"rolls back {others}, which may be another job's; pass tables= to restore only yours"
    ]


def _checked(table: str | Table) -> str | Table:
    return table if isinstance(table, Table) else checked_name(table)

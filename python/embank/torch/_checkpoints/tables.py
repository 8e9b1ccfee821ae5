"""Which tables a model's checkpoint takes, and where a restore puts them."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import torch

from embank._client import Client
from embank._errors import InvalidArgumentError
from embank._specs import Constant, TableSpec, about, checked_name, list_some
from embank._storage.arguments import TableChoices
from embank._storage.inspection import CheckpointTable
from embank._table import Table
from embank.torch._base import table_modules

Saved: TypeAlias = dict[str, CheckpointTable]
Targets: TypeAlias = dict[str, str | Table]  # From a name in the checkpoint.


def client_of(model: torch.nn.Module) -> Client:
    clients: set[Client] = {module.table.client for module in table_modules([model])}
    if len(clients) != 1:
        raise InvalidArgumentError(
            f"the model's embank.torch modules must share one client, but they have {len(clients)}"
        )
    return clients.pop()


def tables_of(model: torch.nn.Module) -> dict[str, Table]:
    return {module.table.name: module.table for module in table_modules([model])}


def as_mapping(tables: TableChoices) -> Targets:
    if isinstance(tables, Mapping):
        return {checked_name(name): _checked(target) for name, target in tables.items()}
    listed = [tables] if isinstance(tables, str | Table) else tables
    return {name_of(table): table for table in listed}


def name_of(table: str | Table) -> str:
    return table.name if isinstance(table, Table) else checked_name(table)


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


def warnings_of_seeds(saved: Saved, targets: Targets) -> list[str]:
    """A growing table's checkpoint lacks the rows that were never written."""
    return [
        about(
            target.name,
            f"its seed is {target.spec.seed}, but {name!r} was saved with {saved[name].seed}, so "
            "the rows that were never written will read differently; create it with that seed",
        )
        for name, target in targets.items()
        if isinstance(target, Table)
        and saved[name].grow
        and saved[name].seed != target.spec.seed
        and not (isinstance(target.spec.init, Constant) and target.spec.init == saved[name].init)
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

"""What a module's `state_dict()` has in place of the rows: which table, and at which step."""

from collections.abc import Callable, Container, MutableMapping
from typing import Any

import torch

from embank._errors import warn_caller
from embank._integration.identity import identity_of, is_another
from embank._integration.mode import Mode
from embank._specs import Frozen, about
from embank._table import Table

STAMP_KEYS = ("table_id", "table_step")
without_stamps = Mode("without_stamps")

# Each says whether the load that is under way will be followed by a restore of its rows.
restorers: list[Callable[[], bool]] = []


def stamp_of(table: Table) -> dict[str, torch.Tensor]:
    """It calls no shard, so that a model's state can be saved after its cluster has gone."""
    table._connection.wait_for_writes()
    values = (identity_of(table), table._known_step())
    return {
        key: torch.tensor(value, device="cpu")
        for key, value in zip(STAMP_KEYS, values, strict=True)
    }


def take_stamp(state: MutableMapping[str, Any], prefix: str) -> tuple[Any, Any] | None:
    """Removes a module's stamp from `state`. The states of embank 0.1.0 have none."""
    identity, step = (state.pop(prefix + key, None) for key in STAMP_KEYS)
    return None if identity is None or step is None else (identity.tolist(), step.tolist())


def drop_stamps(state: MutableMapping[str, Any], keep: Container[str]) -> None:
    for key in [key for key in state if key.rpartition(".")[2] in STAMP_KEYS and key not in keep]:
        del state[key]


def check_stamp(table: Table, identity: Any, step: Any) -> None:
    if is_another(table, identity):
        problem = "the state was saved with another table"
    elif table.optimizer == Frozen():  # Its step is not that of the table that it was made from.
        return
    elif step != table._known_step() and -1 not in (step, table._known_step()):
        problem = f"the state is from step {step}, but its rows are at {table._known_step()}"
    else:
        return
    if not any(will_restore() for will_restore in restorers):
        remedy = "a state_dict holds no rows, so use embank.torch.save and restore"
        warn_caller(about(table.name, f"{problem}; {remedy}"))


def check_part_of_stamp(table: Table, key: str, value: Any) -> None:
    """Transformers' `from_pretrained` assigns each loaded value, and junk for those it lacks."""
    if getattr(value, "_is_hf_initialized", False):
        own = {"table_id": identity_of(table), "table_step": -1}
        check_stamp(table, *{**own, key: value.tolist()}.values())

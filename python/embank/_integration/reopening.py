"""How a saved model names a table, and opens it again."""

import os
from collections.abc import Callable
from typing import Any

from embank._client import Client
from embank._errors import FailedPreconditionError, InvalidArgumentError
from embank._specs import about
from embank._table import Table

_FORMAT = 1


def describe(table: Table) -> dict[str, Any]:
    """It can be written as JSON."""
    shape, addresses = list(table.shape), table.client.addresses
    return {"format": _FORMAT, "name": table.name, "shape": shape, "addresses": addresses}


def reopen(saved: dict[str, Any], connect: Callable[[str], Client]) -> Table:
    """Opens the table by name, at EMBANK_CLUSTER if that is set and otherwise where it was."""
    if saved["format"] > _FORMAT:
        raise FailedPreconditionError("the model was saved by a newer embank; upgrade this one")
    addresses = os.environ.get("EMBANK_CLUSTER") or ",".join(saved["addresses"])
    table = connect(addresses).table(saved["name"])
    if list(table.shape) != list(saved["shape"]):
        problem = f"it is {table.shape}, but was {tuple(saved['shape'])} in the saved model"
        raise InvalidArgumentError(about(table.name, problem))
    return table

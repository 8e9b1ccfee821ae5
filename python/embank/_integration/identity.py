"""How saved weights tell which table's rows they go with."""

import contextlib

from embank._errors import Error
from embank._keys import hash_keys
from embank._specs import Frozen
from embank._table import Table


def identity_of(table: Table) -> list[int]:
    """Two numbers, from the table's name and from its creation."""
    return [int(hash_keys(table.name)), table._id >> 1]


def is_another(table: Table, identity: list[int]) -> bool:
    """It asks the shards, which also brings the table's known step up to date."""
    restored = False
    with contextlib.suppress(Error):  # Whatever uses the rows next will say what is wrong.
        table._connection.wait_for_writes()
        restored = table._refreshed().was_restored
    own = identity_of(table)
    # A checkpoint gives a table another ID on another cluster, as do a mirror and a frozen copy.
    is_copy = restored or table.optimizer == Frozen()
    return identity[0] != own[0] or (identity[1] != own[1] and not is_copy)

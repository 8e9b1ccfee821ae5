"""A whole table in this process's memory."""

import os

import numpy as np

from embank._arrays import Floats
from embank._errors import InvalidArgumentError, OutOfMemoryError
from embank._specs import about
from embank._table import Table

_FLOATS_AT_ONCE = 1 << 22


def download(table: Table) -> Floats:
    """All its rows, after this client's background writes."""
    advice = "serve it from shards, or use table.export"
    if table.rows is None:
        problem = f"any key is a row of it, so no built-in layer can hold it; {advice}"
        raise InvalidArgumentError(about(table.name, problem))
    needed = 4 * table.rows * table.dim
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > memory:
        problem = f"its rows take {needed / 2**30:.1f} GiB, and this host has {memory / 2**30:.1f}"
        raise OutOfMemoryError(about(table.name, f"{problem}; {advice}"))
    table.client.flush()
    rows = np.empty((table.rows, table.dim), np.float32)
    size = max(_FLOATS_AT_ONCE // table.dim, 1)
    for start in range(0, table.rows, size):
        part = rows[start : start + size]
        table.lookup(np.arange(start, start + len(part)), out=part)
    return rows

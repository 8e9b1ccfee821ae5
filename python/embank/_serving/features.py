"""Many bag features, looked up in one call that costs little."""

from collections.abc import Iterable, Sequence

import numpy as np

from embank import _native
from embank._arrays import ArrayLike, Floats, as_floats, as_ids
from embank._batches import BagMode
from embank._errors import InvalidArgumentError, InvalidTypeError
from embank._table import Table


class BagFeatures:
    """The bag features of a model that is being served, each with its table.

    Args:
        tables: Of one client. Features may share a table.
        mode: "sum" or "mean", or a list with one of them for each feature.

    Attributes:
        width: The sum of the tables' dims.
    """

    def __init__(self, tables: Iterable[Table], mode: BagMode | Sequence[BagMode] = "sum") -> None:
        self.tables = tuple(tables)
        if not self.tables or not all(isinstance(table, Table) for table in self.tables):
            raise InvalidTypeError(f"expected one or more tables, not {self.tables!r}")
        modes = list(mode) if isinstance(mode, list | tuple) else [mode] * len(self.tables)
        if len(modes) != len(self.tables) or any(one not in ("sum", "mean") for one in modes):
            problem = (
                f'mode must be "sum" or "mean", or a list with one for each table, not {mode!r}'
            )
            raise InvalidArgumentError(problem)
        self.width = sum(table.dim for table in self.tables)
        self._means = [one == "mean" for one in modes]
        # What errors about the arrays name. If any table has keys, an ID may have all 64 bits.
        self._spec = min(
            (table.spec for table in self.tables), key=lambda one: one.rows is not None
        )

    def lookup(self, ids: ArrayLike, lengths: ArrayLike, weights: ArrayLike = None) -> Floats:
        """For each sample, its features' pooled rows side by side: samples x `width`.

        The arrays are as in TorchRec's `KeyedJaggedTensor`.

        Args:
            ids: The first feature's bags, sample after sample; then the second's, and so on.
            lengths: How many IDs each of those bags has, as features x samples or flat.
            weights: A factor for each ID, with "sum" only.
        """
        ids, lengths = as_ids(ids, self._spec), as_ids(lengths, self._spec, "length")
        count = len(self.tables)
        if ids.ndim != 1 or lengths.size % count or lengths.shape[:-1] not in ((), (count,)):
            raise InvalidArgumentError(
                f"expected 1-D IDs, and lengths for {count} features x samples; "
                f"got IDs of shape {ids.shape} and lengths of shape {lengths.shape}"
            )
        if weights is not None:
            weights = as_floats(weights, ids.shape, self._spec, "weights")
        out = np.empty((lengths.size // count, self.width), np.float32)
        client = self.tables[0]._connection.ready()
        handles = [table._handle() for table in self.tables]
        _native.lookup_jagged(client, handles, self._means, ids, lengths, weights, out)
        return out

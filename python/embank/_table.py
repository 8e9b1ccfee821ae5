"""The handle on one table."""

from collections.abc import Iterable, Iterator, Sequence
from types import EllipsisType
from typing import Any, NoReturn, TypeAlias

import numpy as np

from embank import _files, _native
from embank._arrays import ArrayLike, Floats, Ids, as_floats, as_ids, check_count
from embank._batches import (
    BagMode,
    Bags,
    Batch,
    Lookup,
    Update,
    copy_lookup,
    copy_update,
    lookup_item,
    update_item,
)
from embank._connection import Connection
from embank._errors import InvalidTypeError, NotFoundError, OutOfRangeError, warn_caller
from embank._files import FileFormat, FilePath
from embank._pending import Pending
from embank._serving import search
from embank._serving.mirror import Mirror
from embank._serving.stats import TableStats, html_table, stats_of
from embank._specs import (
    DType,
    Optimizer,
    TableSpec,
    about,
    native_dtype,
    to_native,
    usual_optimizer,
)
from embank._storage.file_call import FileCall
from embank._storage.paths import StorageOptions


class Table:
    """A table on the shards, from `Client.create_table` or `Client.table`.

    IDs may be lists or arrays of any integer type and shape, in any order and with repeats. Rows
    go in as any float type and come out as float32. A call with bad input changes nothing.
    In a lookup or an update, `Bags` or an `IdPlan` may stand for the IDs.

    It is safe across threads. Copying or pickling it gives another handle on the same rows.

    Attributes:
        client: The `Client` that it calls through.
        spec: The settings that it was created with.
    """

    def __init__(
        self, client: Any, spec: TableSpec, table_id: int, native: _native.Table | None = None
    ) -> None:
        self.client = client  # Typed as Any, because the Client class is built on this one.
        self.spec = spec
        self._connection: Connection = client._connection
        self._id = table_id
        self._opened = native  # An unpickled handle opens the table when first used.

    @property
    def name(self) -> str:
        """Its name in the cluster."""
        return self.spec.name

    @property
    def rows(self) -> int | None:
        """The number of rows, whose IDs run from 0; or None, if any 64 bits are a key."""
        return self.spec.rows

    @property
    def dim(self) -> int:
        """The number of weights in a row."""
        return self.spec.dim

    @property
    def shape(self) -> tuple[int | None, int]:
        """`(rows, dim)`."""
        return self.rows, self.dim

    @property
    def dtype(self) -> DType:
        """How the shards store the weights."""
        return self.spec.dtype

    @property
    def optimizer(self) -> Optimizer:
        """What the shards apply to a gradient."""
        return self.spec.optimizer

    @property
    def step(self) -> int:
        """The number of updates so far. This asks the shards."""
        return self._refreshed().step

    @property
    def stored_rows(self) -> int:
        """The number of rows that take memory. This asks the shards."""
        return self._refreshed().stored_rows

    def lookup(self, ids: Batch, *, out: Floats | None = None) -> Floats:
        """Returns the rows of `ids`, in the shape `ids.shape + (dim,)`, in `out` if given.

        It sees every write that was acknowledged before it began.
        """
        client = self._connection.ready()
        item = lookup_item(client, self._handle(), self.spec, ids, out)
        client.lookup([item])
        return item[3]

    def update(
        self,
        ids: Batch,
        gradients: ArrayLike,
        *,
        lr: float | None = None,
        beta1: float | None = None,
    ) -> None:
        """Takes one optimizer step, after summing the gradients of each repeated ID.

        `gradients` has the shape that `lookup(ids)` returns. `lr` replaces the table's rate for
        this step, and `beta1` the first of an Adam's betas.
        """
        client = self._connection.ready()
        client.update([update_item(self._handle(), self.spec, ids, gradients, lr, beta1)])

    def assign(self, ids: ArrayLike, values: ArrayLike) -> None:
        """Overwrites rows. Optimizer state and the step stay; a repeated ID takes its last row."""
        _native.assign(*self._assignment(ids, values))

    def lookup_bags(
        self,
        ids: ArrayLike,
        offsets: ArrayLike | None,
        mode: BagMode,
        *,
        per_sample_weights: ArrayLike | None = None,
        include_last_offset: bool = False,
    ) -> Floats:
        """Returns a pooled row for each bag. `Bags` explains the arguments."""
        return self.lookup(
            Bags(
                ids,
                offsets,
                mode,
                per_sample_weights=per_sample_weights,
                include_last_offset=include_last_offset,
            )
        )

    def update_bags(
        self,
        ids: ArrayLike,
        offsets: ArrayLike | None,
        gradients: ArrayLike,
        mode: BagMode,
        *,
        per_sample_weights: ArrayLike | None = None,
        include_last_offset: bool = False,
        lr: float | None = None,
        beta1: float | None = None,
    ) -> None:
        """Takes one optimizer step, given the gradient of each row that `lookup_bags` returned."""
        bags = Bags(
            ids,
            offsets,
            mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=include_last_offset,
        )
        self.update(bags, gradients, lr=lr, beta1=beta1)

    def delete(self, ids: ArrayLike) -> int:
        """Removes rows from a table that grows, and returns how many of them were stored.

        A removed row reads as its initial value, and starts again with fresh optimizer state.
        """
        self._connection.ready()
        return _native.delete(self._handle(), as_ids(ids, self.spec))

    def evict(self, idle_steps: int) -> int:
        """Removes the rows that have not been written for `idle_steps` steps; returns how many."""
        self._connection.ready()
        return _native.evict(self._handle(), _files.whole_number("idle_steps", idle_steps))

    def items(self, batch_size: int = 65_536) -> Iterator[tuple[Ids, Floats]]:
        """Yields `(ids, rows)` for all the stored rows, in batches, in no useful order.

        Under concurrent writes it meets each row that stays stored exactly once.
        """
        self._connection.ready()
        scanner = _native.scan(self._handle(), _files.whole_number("batch_size", batch_size))
        while len((found := scanner.next())[0]) > 0:
            yield found[0], found[1].reshape(-1, self.dim)

    def keys(self) -> Ids:
        """The IDs of all the stored rows, ascending. It fetches no rows."""
        self._connection.ready()
        return _native.keys(self._handle())

    def nearest(
        self, queries: ArrayLike, k: int, metric: search.Metric = "dot", *, exclude: Any = None
    ) -> tuple[Ids, Floats]:
        """The IDs and scores of the `k` stored rows that score highest for each query, best first.

        It is exact, runs on the shards, and gives the same on any shards. A tie goes to the lower
        ID. If there are fewer than `k` rows, the rest have the ID -1 and the score -inf.

        Args:
            queries: One row, or any array of rows. The results have `k` in place of the dim.
            k: At most 10,000, and 2**26 for all the queries together.
            metric: "dot" or "cosine".
            exclude: For each query, an ID or any number of IDs that it must not find.
        """
        self._connection.ready()
        return search.nearest(self._handle(), self.spec, queries, k, metric, exclude)

    def stats(self) -> TableStats:
        """How the stored rows are faring. The shards read them all, and send only the counts."""
        self._connection.ready()
        return stats_of(self._handle())

    def copy(
        self,
        name: str,
        *,
        to: Any = None,
        rows: int | EllipsisType | None = ...,
        dtype: DType | None = None,
        optimizer: Optimizer | None = None,
        max_rows: int | EllipsisType | None = ...,
        replace: bool = False,
        progress: bool | None = None,
    ) -> "Table":
        """Makes a table from a snapshot of this one, after this client's background writes.

        Args:
            to: A `Client` of the cluster that gets the copy; by default this one.
            rows: More than this table has, or None for any key. New rows start as usual.
            dtype: By default this table's.
            optimizer: By default this table's, or `Frozen()` if the dtype needs that. With the same
                kind, the copy keeps the optimizer's state and the step.
            max_rows: By default this table's. Under a lower one, the oldest rows go.
            replace: If the name is taken, drops that table once the copy is whole.
            progress: Whether to show a bar; by default, on a terminal.
        """
        to, dtype = self._target(to), self.dtype if dtype is None else dtype
        optimizer = usual_optimizer(dtype, self.optimizer) if optimizer is None else optimizer
        size = self.rows if isinstance(rows, EllipsisType) else rows
        bound = self.spec.max_rows if isinstance(max_rows, EllipsisType) else max_rows
        settings = to_native(
            TableSpec(name, size, self.dim, dtype, self.spec.init, optimizer, None, max_rows=bound)
        )
        self._connection.flush()
        with _files.progress_bar("copying", "B", progress) as show:
            made, notes = _native.copy(
                self._handle(), to._connection.ready(), settings, bool(replace), show
            )
        copied: Table = to._created(made)
        for note in notes:
            warn_caller(note.decode(errors="replace"))
        return copied

    def mirror(self, to: Any, dtype: DType | None = None) -> Mirror:
        """A frozen copy under the same name in another cluster, which `Mirror.sync` keeps fresh.

        It sends nothing yet.

        Args:
            to: A `Client` of that cluster.
            dtype: By default this table's.
        """
        self._connection.ready()
        stored = None if dtype is None else native_dtype(self.name, dtype)
        target = self._target(to)._connection.ready()
        return Mirror(self._connection, _native.mirror(self._handle(), target, stored))

    def export(
        self,
        path: FilePath,
        words: Iterable[str] | None = None,
        *,
        format: FileFormat | None = None,
        reserved_rows: int = 0,
        stored_only: bool = False,
        dtype: DType = "float32",
        progress: bool | None = None,
        storage_options: StorageOptions | None = None,
    ) -> None:
        """Writes the weights to a file that appears whole or not at all.

        Args:
            path: Ends in .npy, .safetensors, .txt or .vec (word2vec text) or .bin (word2vec
                binary), and then in .gz to have it gzipped. It may be an fsspec URL.
            words: One for each row that is written. By default a row's word is its ID.
            format: In place of what the path's ending says.
            reserved_rows: Leaves out this many first rows.
            stored_only: Of a table that grows, writes only the stored rows, with their IDs. Where
                any key is a row, that is implied.
            dtype: .safetensors takes any, and .npy also "float16".
            progress: Whether to show a bar; by default, on a terminal.
            storage_options: For the URL's file system, such as its keys and its endpoint.
        """
        text, ends = (b"", None) if words is None else _files.joined(words)
        name = None if format is None else ascii(format).strip("'")
        options = (_files.whole_number("reserved_rows", reserved_rows), bool(stored_only))
        stored = native_dtype(self.name, dtype)
        call = FileCall(path, storage_options)
        self._connection.flush()
        with call, _files.progress_bar("exporting", " rows", progress) as show:
            _native.export(self._handle(), call, name, text, ends, *options, stored, show)

    def lookup_async(self, ids: Batch) -> Pending[Floats]:
        """`lookup` in the background."""
        client = self._connection.ready()
        item = copy_lookup(lookup_item(client, self._handle(), self.spec, ids))
        return self._connection.pending_lookup(client.lookup_async([item]), item[3])

    def prefetch(self, ids: Batch) -> Pending[Floats]:
        """`lookup` in the background, in its turn among this client's background writes."""
        client = self._connection.ready()
        item = copy_lookup(lookup_item(client, self._handle(), self.spec, ids))
        return self._connection.pending_lookup(client.prefetch([item]), item[3])

    def update_async(
        self,
        ids: Batch,
        gradients: ArrayLike,
        *,
        lr: float | None = None,
        beta1: float | None = None,
    ) -> Pending[None]:
        """`update` in the background. The arguments are copied, and may be reused at once."""
        item = copy_update(update_item(self._handle(), self.spec, ids, gradients, lr, beta1))
        return self._connection.pending_write(self._connection.ready().update_async([item]))

    def assign_async(self, ids: ArrayLike, values: ArrayLike) -> Pending[None]:
        """`assign` in the background. The arguments are copied, and may be reused at once."""
        table, id_array, value_array = self._assignment(ids, values)
        call = _native.assign_async(table, id_array.copy(), value_array.copy())
        return self._connection.pending_write(call)

    def __getitem__(self, index: ArrayLike | slice) -> Floats:
        """`lookup`, which here also takes a slice. No ID counts from the end."""
        return self.lookup(self._ids_of(index))

    def __setitem__(self, index: ArrayLike | slice, values: ArrayLike) -> None:
        """`assign`, which here also takes a slice, and one number for all the weights."""
        ids = as_ids(self._ids_of(index), self.spec)
        self.assign(ids, np.full((*ids.shape, self.dim), values) if np.isscalar(values) else values)

    def __len__(self) -> int:
        if self.rows is None:
            raise InvalidTypeError(about(self.name, "it has no length, but it has stored_rows"))
        return self.rows

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> NoReturn:
        problem = "iterating would make a call for each row; use table.items(), or take slices"
        raise InvalidTypeError(about(self.name, problem))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Table) and self._id == other._id

    def __hash__(self) -> int:
        return hash(self._id)

    def __repr__(self) -> str:
        rows, grows = self.rows or "any key", ", growing" if self.spec.grow else ""
        return f"<embank.Table {self.name!r}: {rows} x {self.dim} {self.dtype}{grows}>"

    def _repr_html_(self) -> str:
        spec = self.spec
        facts: dict[str, object] = {
            "table": spec.name,
            "rows": "any key" if spec.rows is None else f"{spec.rows:,}" + ", growing" * spec.grow,
            "dim": spec.dim,
            "dtype": spec.dtype,
            "init": spec.init,
            "optimizer": spec.optimizer,
            **({"max_rows": f"{spec.max_rows:,}"} if spec.max_rows else {}),
        }
        if self._opened is not None:  # Showing it must not wait for a cluster that is down.
            facts["step"] = f"{self._opened.step:,}, when last heard"
            facts["stored rows"] = f"{self._opened.stored_rows:,}, when last asked"
        return html_table({**facts, "more": "stats() tells how its rows are faring"})

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.client, self.spec, self._id)

    def __deepcopy__(self, memo: object) -> "Table":
        return self

    def _handle(self) -> _native.Table:
        if self._opened is None:
            opened = self._connection.ready().open_table(self.name)
            if opened.id != self._id:
                raise NotFoundError(about(self.name, "it was replaced, so open it again"))
            self._opened = opened
        return self._opened

    def _target(self, client: Any) -> Any:
        if not isinstance(client, type(self.client) | None):
            raise InvalidTypeError(about(self.name, f"to must be a Client, not {client!r}"))
        return client or self.client

    def _known_step(self) -> int:
        """As of this client's latest call on it; or -1, for an unpickled handle before one."""
        return -1 if self._opened is None else self._opened.step

    def _refreshed(self) -> _native.Table:
        self._connection.ready()
        self._handle().refresh()
        return self._handle()

    def _assignment(self, ids: ArrayLike, values: ArrayLike) -> tuple[_native.Table, Ids, Floats]:
        self._connection.ready()
        id_array = as_ids(ids, self.spec)
        shape = (*id_array.shape, self.dim)
        return self._handle(), id_array, as_floats(values, shape, self.spec, "values")

    def _ids_of(self, index: ArrayLike | slice) -> ArrayLike:
        if isinstance(index, tuple):
            problem = "an index picks whole rows; write table[ids][..., columns], or a list of IDs"
            raise InvalidTypeError(about(self.name, problem))
        if not isinstance(index, slice):
            return index
        if self.rows is None:
            problem = "its keys have no order to slice; give a list of them, or use table.items()"
            raise InvalidTypeError(about(self.name, problem))
        try:
            ids = range(self.rows)[index]
        except (TypeError, ValueError) as error:
            raise InvalidTypeError(about(self.name, str(error))) from None
        for bound in (index.start, index.stop):
            if bound is not None and bound < 0:
                problem = f"slice bound {bound} is out of range [0, {self.rows}]"
                raise OutOfRangeError(about(self.name, problem))
        check_count(len(ids), self.spec)
        return np.arange(ids.start, ids.stop, ids.step, dtype=np.int64)


# One table's part in a call on several.
LookupItem: TypeAlias = tuple[Table, Batch]
UpdateItem: TypeAlias = (
    tuple[Table, Batch, ArrayLike] | tuple[Table, Batch, ArrayLike, float | None]
)


def as_lookups(client: _native.Client, items: Iterable[LookupItem]) -> list[Lookup]:
    """Checks the items of a lookup in several tables, and allocates their outputs."""
    return [
        lookup_item(client, table._handle(), table.spec, ids)
        for table, ids in _checked_items(items, (2,), "(table, ids)")
    ]


def as_updates(
    items: Iterable[UpdateItem], lr: float | None, beta1: float | None = None
) -> list[Update]:
    """Checks the items of an update of several tables. `lr` is for those without a rate."""
    return [
        update_item(table._handle(), table.spec, ids, gradients, rate[0] if rate else lr, beta1)
        for table, ids, gradients, *rate in _checked_items(items, (3, 4), "(table, ids, gradients)")
    ]


def _checked_items(items: Iterable[Any], sizes: tuple[int, ...], form: str) -> list[Sequence[Any]]:
    listed = list(items)
    for position, item in enumerate(listed):
        if not (isinstance(item, tuple | list) and len(item) in sizes and type(item[0]) is Table):
            raise InvalidTypeError(f"expected a list of {form}, but item {position} is not one")
    return listed

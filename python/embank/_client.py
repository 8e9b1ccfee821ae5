"""The client: the calls on a cluster, and on several of its tables at once."""

import numbers
import uuid
import weakref
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias, get_args

from embank import _files, _native, _specs
from embank._arrays import ArrayLike, Floats
from embank._batches import copy_lookup, copy_update
from embank._connection import Connection, Reference, as_addresses, cluster_addresses
from embank._errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    InvalidTypeError,
    StaleClientError,
    after_changes,
    warn_caller,
)
from embank._files import FilePath
from embank._group import Group, Reduce
from embank._pending import Pending
from embank._specs import Adagrad, DType, Initializer, Normal, Optimizer, TableSpec, checked_name
from embank._storage.arguments import Choice, TableChoices, choices_of, save_arguments
from embank._storage.file_call import FileCall
from embank._storage.imports import Import
from embank._storage.parallel import Parallel, ranks_for
from embank._storage.paths import StorageOptions
from embank._storage.saves import BackgroundSave
from embank._table import LookupItem, Table, UpdateItem, as_lookups, as_updates

Transport: TypeAlias = Literal["auto", "tcp", "grpc"]

_PICKLE_FORMAT = 1
_clients: weakref.WeakValueDictionary[str, "Client"] = weakref.WeakValueDictionary()


def connect(
    addresses: str | Iterable[str] | None = None,
    timeout: float = 30.0,
    transport: Transport = "auto",
    *,
    pool_on_shards: bool = True,
    wire_dtype: _specs.TrainedDType = "float32",
    tls_ca: FilePath | None = None,
    token: str | None = None,
    token_file: FilePath | None = None,
) -> "Client":
    """Connects to a cluster, or forms one if all the shards are blank.

    Args:
        addresses: HOST:PORT for each shard, as a list or separated by commas. By default, the
            variable EMBANK_CLUSTER. Once a cluster has formed, any live member is enough.
        timeout: How many seconds a call may go without progress. Within it, lost connections and
            replies are retried.
        transport: "auto" takes shared memory to shards on this host and TCP to the others, or gRPC
            if one is older or behind an HTTP/2 proxy. "tcp" and "grpc" always take that one. The
            bits are the same.
        pool_on_shards: Lets bags and their gradients travel pooled when that moves fewer bytes.
            The last bits of a sum then depend on the number of shards.
        wire_dtype: "bfloat16" halves the bytes of lookups and updates, by rounding rows and summed
            gradients to the nearest on the way. Assignments stay exact.
        tls_ca: A PEM file with the certificates that vouch for the shards'. It turns TLS on. By
            default EMBANK_TLS_CA; "" stands for none.
        token: The shards' token. By default EMBANK_TOKEN, or what the file EMBANK_TOKEN_FILE holds.
            It is never pickled, so another process takes that default.
        token_file: A file that holds the token. Its path is pickled.
    """
    if not isinstance(timeout, numbers.Real) or not timeout > 0:
        raise InvalidArgumentError(f"timeout must be a number of seconds above 0, not {timeout!r}")
    if transport not in get_args(Transport):
        raise InvalidArgumentError(f'transport must be "auto", "tcp" or "grpc", not {transport!r}')
    if _specs.dtype_name(wire_dtype) not in get_args(_specs.TrainedDType):
        problem = f'wire_dtype must be "float32" or "bfloat16", not {wire_dtype!r}'
        raise InvalidArgumentError(problem)
    if not isinstance(token, str | None):
        raise InvalidTypeError(f"token must be a str, not {type(token).__name__}")
    options = {
        "tls_ca": _files.absolute(tls_ca),
        "token_file": _files.absolute(token_file),
        "timeout": float(timeout),
        "pool_on_shards": bool(pool_on_shards),
        "transport": transport,
        "wire_dtype": _specs.dtype_name(wire_dtype),
    }
    client = Client(Reference(uuid.uuid4().hex, cluster_addresses(addresses), options), token)
    client._connection.ready()
    return client


def _unpickle(version: int, identity: str, addresses: tuple[str, ...], options: Any) -> "Client":
    """Stored pickles name this function and its module, so neither can be renamed."""
    if version > _PICKLE_FORMAT:
        raise FailedPreconditionError("this client was pickled by a newer embank; upgrade this one")
    known = _clients.get(identity)
    if known is not None and not known._connection.closed:
        return known
    return Client(Reference(identity, addresses, options))


class Client:
    """A connection to a cluster, from `embank.connect`. A `with` block closes it.

    It is safe across threads, and its calls release the GIL. It pickles as the shards' addresses,
    and connects again when first used in a spawned process. In a forked one, calls fail.
    """

    def __init__(self, reference: Reference, token: str | None = None) -> None:
        self._connection = Connection(reference, token)
        self._named_tables: set[str] = set()  # Created, imported, or opened or restored by name.
        self._created_tables: set[str] = set()  # Or imported.
        _clients[reference.identity] = self

    @property
    def addresses(self) -> list[str]:
        """The addresses of all the cluster's shards, as of this client's latest call."""
        return list(self._connection.reference.addresses)

    @property
    def transports(self) -> list[str]:
        """How rows would travel to each shard right now: "shm" (shared memory), "tcp" or "grpc"."""
        return self._connection.ready().transports

    def create_table(
        self,
        name: str,
        rows: int | None,
        dim: int,
        *,
        dtype: DType = "float32",
        init: Initializer = Normal(),
        optimizer: Optimizer = Adagrad(),
        seed: int | None = None,
        exist_ok: bool = False,
        replace: bool = False,
        grow: bool = False,
        admit_probability: float = 1.0,
        max_rows: int | None = None,
    ) -> Table:
        """Creates a table on every shard or on none. If it does not fit, raises `MemoryError`.

        Args:
            name: Any text without control characters.
            rows: IDs run from 0 to `rows - 1`. With None, any 64 bits are a key, and it grows.
            dim: The number of weights in a row.
            dtype: "float32" or "bfloat16", for the stored weights. Under `Frozen()` it may also be
                "float16", "int8" or "float8".
            init: How rows start.
            optimizer: What the shards apply to a gradient.
            seed: For initial values and bfloat16's rounding. By default, a hash of the name.
            exist_ok: If the name is taken by a table with the same settings, opens that.
            replace: If the name is taken, drops that table once the new one is whole.
            grow: Takes memory only for rows that have been written. The others read as their
                initial values.
            admit_probability: In a table that grows, the share of a row's updates that store it,
                if it is not stored. The rest are dropped, which keeps rare IDs out.
            max_rows: In a table that grows, the most rows that are stored. It makes room for new
                ones by removing those that were written longest ago.
        """
        growth = (grow, admit_probability, max_rows)
        wanted = TableSpec(name, rows, dim, dtype, init, optimizer, seed, *growth)
        spec = _specs.to_native(wanted)
        return self._created(
            self._connection.ready().create_table(spec, bool(exist_ok), bool(replace))
        )

    def table(self, name: str) -> Table:
        """Opens a table, or raises `KeyError`."""
        return self._named(self._connection.ready().open_table(checked_name(name)))

    def tables(self) -> list[Table]:
        """All the cluster's tables, in order of name."""
        return [self._wrap(table) for table in self._connection.ready().list_tables()]

    def drop_table(self, name: str) -> None:
        """Frees a table's memory. Its handles then raise `KeyError`."""
        self._connection.ready().drop_table(checked_name(name))
        self._named_tables.discard(name)
        self._created_tables.discard(name)

    def lookup_many(self, items: Iterable[LookupItem]) -> list[Floats]:
        """Looks up each `(table, ids)` in one round trip. The IDs are as for `Table.lookup`."""
        lookups = as_lookups(self._connection.ready(), items)
        self._connection.ready().lookup(lookups)
        return [lookup[3] for lookup in lookups]

    def update_many(
        self, items: Iterable[UpdateItem], *, lr: float | None = None, beta1: float | None = None
    ) -> None:
        """Applies each `(table, ids, gradients)` in one round trip, as `Table.update` would.

        Bad input in one item leaves all the tables unchanged. Items that share a table make one
        step. A fourth element is that item's rate, in place of `lr` or the table's.
        """
        self._connection.ready().update(as_updates(items, lr, beta1))

    def lookup_many_async(self, items: Iterable[LookupItem]) -> Pending[list[Floats]]:
        """`lookup_many` in the background."""
        lookups = [copy_lookup(lookup) for lookup in as_lookups(self._connection.ready(), items)]
        call = self._connection.ready().lookup_async(lookups)
        return self._connection.pending_lookup(call, [lookup[3] for lookup in lookups])

    def prefetch_many(self, items: Iterable[LookupItem]) -> Pending[list[Floats]]:
        """A background lookup that takes its turn among this client's background writes.

        It sees all that were started before it, and none that are started after.
        """
        lookups = [copy_lookup(lookup) for lookup in as_lookups(self._connection.ready(), items)]
        call = self._connection.ready().prefetch(lookups)
        return self._connection.pending_lookup(call, [lookup[3] for lookup in lookups])

    def update_many_async(
        self, items: Iterable[UpdateItem], *, lr: float | None = None, beta1: float | None = None
    ) -> Pending[None]:
        """`update_many` in the background. The arguments are copied, and may be reused at once."""
        updates = [copy_update(update) for update in as_updates(items, lr, beta1)]
        return self._connection.pending_write(self._connection.ready().update_async(updates))

    def group(self, name: str, *, rank: int, world_size: int, reduce: Reduce = "mean") -> Group:
        """A rank's place in a synchronous group. It asks nothing of the shards, and waits for none.

        Args:
            name: The same on all the ranks, and not that of another job on the cluster.
            rank: From 0 to `world_size - 1`.
            reduce: "mean" or "sum", over all the ranks, also those that lack an ID.
        """
        return Group(self, name, rank, world_size, reduce)

    def add_shards(self, addresses: str | Iterable[str], *, progress: bool | None = None) -> int:
        """Makes blank shards members, while training goes on, and returns the partitions moved.

        It moves the fewest that share the rows out by the shards' memory limits. If it is cut
        short, by Ctrl-C too, nothing is lost and it can be called again.

        Args:
            addresses: As for `connect`. `embank serve` starts a blank shard.
            progress: Whether to show a bar; by default, on a terminal.
        """
        with _files.progress_bar("moving", " partitions", progress, scale=False) as show:
            return self._connection.ready().add_shards(as_addresses(addresses), show)

    def remove_shards(self, addresses: str | Iterable[str], *, progress: bool | None = None) -> int:
        """Moves these shards' partitions to the others, like `add_shards`. Then they are blank.

        If the rows would not fit, it raises `MemoryError` and moves none. An address that is no
        member's is passed over.
        """
        with _files.progress_bar("moving", " partitions", progress, scale=False) as show:
            return self._connection.ready().remove_shards(as_addresses(addresses), show)

    def flush(self) -> None:
        """Waits for all background writes, and raises a failure that nobody else will hear of.

        It does not wait for a background save.
        """
        self._connection.flush()

    def save(
        self,
        path: FilePath,
        extra: bytes = b"",
        tables: Iterable[str | Table] | None = None,
        *,
        keep_last: int | None = None,
        progress: bool | None = None,
        incremental: bool = False,
        parallel: Parallel | bool = False,
        storage_options: StorageOptions | None = None,
    ) -> None:
        """Writes a checkpoint, with the optimizers' state, to the folder or fsspec URL `path`.

        It first waits for this client's background writes and saves. Whatever happens, a
        checkpoint that was there stays whole until the new one is.

        Args:
            extra: The trainer's own state, which `restore` returns.
            tables: Which to save; by default all.
            keep_last: Afterwards, removes all but this many of the newest checkpoints beside it
                that have the same tables' names, and were saved with `keep_last` too. It spares
                one that another builds on, or that was copied or renamed.
            progress: Whether to show a bar; by default, on a terminal.
            incremental: Writes only what has changed since the last incremental save beside it.
                The first is whole.
            parallel: Has every rank write a share of the files; all must make the call. True
                takes the ranks of torch.distributed, if there are any.
            storage_options: For the URL's file system, such as its keys and its endpoint.
        """
        arguments = save_arguments(extra, tables, keep_last, incremental)
        call = FileCall(path, storage_options, ranks_for(self, parallel))
        client = self._connection.ready_to_save()
        with call, _files.progress_bar("saving", "B", progress) as show:
            _native.save(client, call, *arguments, show)

    def save_async(
        self,
        path: FilePath,
        extra: bytes = b"",
        tables: Iterable[str | Table] | None = None,
        *,
        keep_last: int | None = None,
        incremental: bool = False,
        parallel: Parallel | bool = False,
        storage_options: StorageOptions | None = None,
    ) -> Pending[None]:
        """`save` in the background, of the tables as they are now, while training goes on.

        It first waits for this client's background writes. Saves run in turn. One goes on if its
        `Pending` is dropped, and `close` and the interpreter's exit wait for it. A failure that
        nobody has seen is raised by the next save or `close`, or else printed. A restore warns of
        it, and goes on.
        """
        arguments = save_arguments(extra, tables, keep_last, incremental)
        call = FileCall(path, storage_options, ranks_for(self, parallel))
        client = self._connection.ready_to_save(queued=not parallel)
        started = _native.save_async(client, call, *arguments)
        return self._connection.pending_save(BackgroundSave(started, call))

    def restore(
        self,
        path: FilePath,
        *,
        tables: TableChoices | None = None,
        weights_only: bool = False,
        lost_only: bool = False,
        parallel: Parallel | bool = False,
        storage_options: StorageOptions | None = None,
        progress: bool | None = None,
    ) -> bytes:
        """Replaces the tables that are in the checkpoint, and returns its `extra`.

        A damaged checkpoint raises `DataLossError`, and one that does not fit `MemoryError`, before
        any shard changes. On a whole cluster, other tables and their clients notice nothing. One
        that has lost rows is formed anew, from the addresses that this client was given, and a
        warning names the tables that it drops.

        This client's handles go on working. Other clients of the restored tables raise
        `StaleClientError` until they reconnect.

        Args:
            tables: Which to restore; by default all. A dict gives each saved name a new name, or a
                `Table` to fill, which keeps its settings and its size.
            weights_only: The optimizer's state and the step start afresh.
            lost_only: After shards were lost, keeps the others' rows and fills only the lost
                partitions. A warning says how much went back how far.
            parallel, storage_options, progress: As for `save`.
        """
        choices = choices_of(tables)
        call = FileCall(path, storage_options, ranks_for(self, parallel))
        extra = self._restore(call, choices, weights_only, lost_only, progress)
        self._named_tables.update(choice.name for choice in choices or ())
        return extra

    def import_table(
        self,
        name: str,
        path: FilePath | ArrayLike,
        reserved_rows: int = 0,
        *,
        tensor: str | None = None,
        header: bool | None = None,
        has_words: bool | None = None,
        words_are_ids: bool = False,
        dtype: DType = "float32",
        optimizer: Optimizer = _specs.NOT_CHOSEN,
        grow: bool = False,
        replace: bool = False,
        progress: bool | None = None,
        storage_options: StorageOptions | None = None,
    ) -> tuple[Table, list[str] | None]:
        """Creates a table from a file of vectors, an array, a DataFrame or Arrow batches.

        A file is .npy, .safetensors or their index, word2vec, GloVe, .vec, CSV, TSV or a plain
        matrix, gzipped or not. The format is told from the content. Input that cannot be right, or
        is ambiguous, raises `ValueError` and leaves no table.

        Args:
            reserved_rows: Rows of zeros before the file's, for padding and unknown IDs.
            tensor: Which of a safetensors file or a mapping, if several could be a table.
            header: Whether the first line of a text file is a header, where that is ambiguous.
            has_words: Whether the first column is words, where that is ambiguous.
            words_are_ids: Stores each row under its word, in a table that takes any key.
            dtype, grow, replace: As for `create_table`.
            optimizer: By default `Adagrad()`, or `Frozen()` if the dtype needs that.
            progress, storage_options: As for `save`. The path may be a URL here too.

        Returns:
            The table, and the file's words or None. Word i has the ID `reserved_rows + i`. Bytes
            that are not UTF-8 are decoded with "surrogateescape".
        """
        optimizer = _specs.usual_optimizer(dtype) if optimizer is _specs.NOT_CHOSEN else optimizer
        spec = TableSpec(name, 1, 1, dtype, Normal(), optimizer, None, grow)
        job = Import(spec, reserved_rows, replace, tensor, header, has_words, words_are_ids)
        table, words, messages = job.run(self._connection.ready(), path, storage_options, progress)
        imported = self._created(table)
        for message in messages:
            warn_caller(message)
        return imported, words

    def reconnect(self) -> None:
        """Connects to all the shards again, as it must after another client's `restore`.

        If every one has restarted, it forms a new cluster.
        """
        self._connection.abandoned.discard(StaleClientError)
        self._connection.ready().reconnect()

    def close(self) -> None:
        """Waits for background calls and saves, and closes the connections. Later calls fail."""
        self._connection.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<embank.Client of {','.join(self.addresses)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        reference = self._connection.reference
        arguments = (_PICKLE_FORMAT, reference.identity, reference.addresses, reference.options)
        return _unpickle, arguments

    def __deepcopy__(self, memo: object) -> "Client":
        return self

    def _restore(
        self,
        call: FileCall,
        choices: list[Choice] | None,
        weights_only: bool,
        lost_only: bool,
        progress: bool | None,
    ) -> bytes:
        client = self._connection.ready_to_restore()
        with call, _files.progress_bar("restoring", "B", progress) as show:
            extra, notes = _native.restore(
                client, call, choices, bool(weights_only), bool(lost_only), show
            )
        with after_changes():
            self._forget_writes(choices)
            for note in notes:
                warn_caller(note.decode(errors="replace"))
        return extra

    def _forget_writes(self, restored: list[Choice] | None) -> None:
        """It no longer matters whether writes to these tables had failed."""
        if restored is None:
            self._connection.abandoned.discard()
        else:
            self._connection.abandoned.discard_writes_to({choice.name for choice in restored})

    def _wrap(self, table: _native.Table) -> Table:
        return Table(self, _specs.from_native(table.spec), table.id, table)

    def _named(self, table: _native.Table) -> Table:
        wrapped = self._wrap(table)
        self._named_tables.add(wrapped.name)
        return wrapped

    def _created(self, table: _native.Table) -> Table:
        named = self._named(table)
        self._created_tables.add(named.name)
        return named

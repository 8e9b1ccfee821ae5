"""Synchronous training: the ranks' gradients make one step."""

from collections.abc import Iterable
from typing import Any, Literal, TypeAlias, get_args

from embank import _native
from embank._arrays import ArrayLike
from embank._batches import BagMode, Bags, Batch, copy_update
from embank._connection import Connection
from embank._errors import InvalidArgumentError, InvalidTypeError
from embank._files import whole_number
from embank._pending import Pending
from embank._specs import checked_name
from embank._table import Table, UpdateItem, as_updates

Reduce: TypeAlias = Literal["mean", "sum"]


class Group:
    """One rank's place in a synchronous group, from `Client.group`.

    Every rank makes the same updates in the same order: on the same tables and at the same rates,
    with IDs of its own or none. The shards combine the gradients in the order of the ranks, so two
    runs give the same bits. An update returns once the step has been applied. If a rank stays away
    for the client's timeout, the others get a `TimeoutError` that names it.

    Bad input is refused before anything is sent, and the rank may then send the step again. After
    an error whose `maybe_applied` is true, some rows may have had the step: restore a checkpoint,
    or let all the ranks meet before they go on.

    Attributes:
        client: The `Client` that it calls through, which the tables must come from.
        name, rank, world_size, reduce: As given to `Client.group`.
    """

    def __init__(self, client: Any, name: str, rank: int, world_size: int, reduce: Reduce) -> None:
        if reduce not in get_args(Reduce):
            raise InvalidArgumentError(f'reduce must be "mean" or "sum", not {reduce!r}')
        self.client = client  # Typed as Any, because the Client class is built on this one.
        self.name = checked_name(name, "group")
        self.rank = whole_number("rank", rank)
        self.world_size = whole_number("world_size", world_size)
        self.reduce = reduce
        self._connection: Connection = client._connection
        self._joined: _native.Group = self._connection.ready().join_group(
            self.name, self.rank, self.world_size, reduce == "mean"
        )

    def update(
        self,
        table: Table,
        ids: Batch,
        gradients: ArrayLike,
        *,
        lr: float | None = None,
        beta1: float | None = None,
    ) -> None:
        """This rank's part in a step of `table`. The other arguments are `Table.update`'s."""
        self.update_many([(table, ids, gradients)], lr=lr, beta1=beta1)

    def update_bags(
        self,
        table: Table,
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
        """`update` with the arguments of `Table.update_bags`."""
        bags = Bags(
            ids,
            offsets,
            mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=include_last_offset,
        )
        self.update(table, bags, gradients, lr=lr, beta1=beta1)

    def update_many(
        self, items: Iterable[UpdateItem], *, lr: float | None = None, beta1: float | None = None
    ) -> None:
        """This rank's part in a step of several tables, with `Client.update_many`'s arguments."""
        self._handle().update(as_updates(items, lr, beta1))

    def update_async(
        self,
        table: Table,
        ids: Batch,
        gradients: ArrayLike,
        *,
        lr: float | None = None,
        beta1: float | None = None,
    ) -> Pending[None]:
        """`update` in the background. The arguments are copied, and may be reused at once."""
        return self.update_many_async([(table, ids, gradients)], lr=lr, beta1=beta1)

    def update_many_async(
        self, items: Iterable[UpdateItem], *, lr: float | None = None, beta1: float | None = None
    ) -> Pending[None]:
        """`update_many` in the background, in its turn among the client's background writes.

        So ranks that share a process each need a client of their own for this.
        """
        updates = [copy_update(update) for update in as_updates(items, lr, beta1)]
        return self._connection.pending_write(self._handle().update_async(updates))

    def __repr__(self) -> str:
        return f"<embank.Group {self.name!r}: rank {self.rank} of {self.world_size}>"

    def __reduce__(self) -> Any:
        raise InvalidTypeError("a rank cannot be copied; call client.group() in the other process")

    def _handle(self) -> _native.Group:
        self._connection.ready()
        return self._joined

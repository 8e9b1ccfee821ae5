"""The link to a cluster that a client shares with its tables and groups."""

import dataclasses
import os
import threading
import weakref
from collections.abc import Iterable
from typing import Any

from embank import _native
from embank._errors import FailedPreconditionError, InvalidArgumentError, InvalidTypeError
from embank._integration import reruns
from embank._pending import Abandoned, Pending, T
from embank._storage.saves import Save, Saves


@dataclasses.dataclass(frozen=True)
class Reference:
    """All that another process needs to connect in the same way, except the token."""

    identity: str  # Lets all that is unpickled from one client share a connection.
    addresses: tuple[str, ...]
    options: dict[str, Any]


class Connection:
    """Connects when first used, and keeps track of the background calls. Safe across threads.

    Attributes:
        abandoned: The background writes whose failure nobody is waiting to hear of.
        saves: The background saves, which only another save, a restore and `close` wait for.
        closed: Whether `close` has ended it.
    """

    def __init__(self, reference: Reference, token: str | None) -> None:
        self._reference = reference
        self._token = None if token is None else token.encode(errors="replace")
        self._native: _native.Client | None = None
        self._connecting = threading.RLock()
        self.closed = False
        self.abandoned = Abandoned()
        weakref.finalize(self, self.abandoned.finish)
        self.saves = Saves()
        weakref.finalize(self, self.saves.orphan)
        reruns.note_connection(self, reference.addresses)

    @property
    def reference(self) -> Reference:
        """Has the addresses of the cluster's shards as of the latest call."""
        members = () if self._native is None else tuple(self._native.addresses)
        return dataclasses.replace(self._reference, addresses=members or self._reference.addresses)

    @property
    def timeout(self) -> float:
        """How many seconds a call may go without progress."""
        return float(self._reference.options["timeout"])

    def ready(self) -> _native.Client:
        """The extension's client. Every call starts here, and so hears of an abandoned failure."""
        if self.closed:
            raise FailedPreconditionError("the client has been closed")
        if self.abandoned.calls:
            self.abandoned.check()
        return self._native or self._connect()

    def ready_to_restore(self) -> _native.Client:
        """Waits for the background saves and writes, and raises none of their failures.

        A save's becomes a warning, and a write's stays for a later call.
        """
        if self.closed:
            raise FailedPreconditionError("the client has been closed")
        self.saves.warn()
        self.wait_for_writes()
        return self._native or self._connect()

    def ready_to_save(self, *, queued: bool = False) -> _native.Client:
        """Waits for the background saves and writes, and raises a failure that nobody has seen.

        A save that is `queued` waits only if a few are ahead of it, each of which holds a snapshot.
        """
        self.saves.check(leave_running=3 if queued else 0)
        self.flush()
        return self.ready()

    def pending_save(self, save: Save) -> Pending[None]:
        """The handle on a background save, which goes on without it."""
        self.saves.add(save)
        return Pending(save, None, None, write=True)

    def pending_lookup(self, call: _native.BackgroundCall, rows: T) -> Pending[T]:
        """The handle on a background lookup that is filling `rows`."""
        return Pending(call, rows, self.abandoned)

    def pending_write(self, call: _native.BackgroundCall) -> Pending[None]:
        """The handle on a background write. If it is dropped, a later call raises its failure."""
        return Pending(call, None, self.abandoned, write=True)

    def wait_for_writes(self) -> None:
        """Waits for the background writes and prefetches, and raises none of their failures."""
        if self._native is not None:
            self._native.wait_for_writes()

    def flush(self) -> None:
        """Waits for the background writes, and raises the first failure of an abandoned one."""
        self.ready()
        self.wait_for_writes()
        self.abandoned.check(leave_running=0)

    def close(self) -> None:
        """Flushes and disconnects. Ctrl-C during the wait leaves the connection open."""
        self.wait_for_writes()
        self.saves.wait()
        try:
            self.abandoned.check(leave_running=0)
            self.saves.check()
        finally:
            self.closed = True
            self._reference = self.reference
            if self._native is not None:
                self._native.close()

    def _connect(self) -> _native.Client:
        with self._connecting:
            if self._native is None:
                options = self._reference.options
                self._native = _native.connect(
                    self._reference.addresses,
                    options["timeout"],
                    options["pool_on_shards"],
                    _native.Transport[options["transport"]],
                    _native.DType[options["wire_dtype"]],
                    options.get("tls_ca"),
                    self._token,
                    options.get("token_file"),
                )
            return self._native


def cluster_addresses(addresses: str | Iterable[str] | None) -> tuple[str, ...]:
    """The addresses given, or else those in EMBANK_CLUSTER."""
    if addresses is None:
        addresses = os.environ.get("EMBANK_CLUSTER")
    if addresses is None:
        raise InvalidArgumentError(
            "no addresses were given and EMBANK_CLUSTER is not set; give the shards' addresses, "
            "run this under `embank local`, or start an embank.LocalCluster"
        )
    return as_addresses(addresses)


def as_addresses(addresses: str | Iterable[str]) -> tuple[str, ...]:
    """Takes a list of addresses, or one str in which commas separate them."""
    if isinstance(addresses, str):
        addresses = [part.strip() for part in addresses.split(",") if part.strip()]
    listed = tuple(addresses) if isinstance(addresses, Iterable) else (addresses,)
    for address in listed:
        if not isinstance(address, str) or not address.isascii():
            raise InvalidTypeError(f'an address is a str such as "ps0:7070", not {address!r}')
    return listed

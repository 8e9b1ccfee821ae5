"""Stops the local shards that a notebook has left behind by running a cell again.

Shards outlive their `LocalCluster`, because only their addresses may have been kept. So they are
stopped only once the same top-level code has run again in the same namespace, and their clients and
addresses have gone. A script runs its top level once, and is not affected.
"""

import dataclasses
import gc
import os
import sys
import weakref
from collections.abc import Iterable
from types import FrameType
from typing import Any

from embank._integration.callers import frames


@dataclasses.dataclass(eq=False)
class _Started:
    addresses: list[str]  # The very list that the program was given.
    command: list[str]
    cell: FrameType
    stop: Any  # A weakref.finalize.
    users: weakref.WeakSet[Any]  # The `LocalCluster`, and the connections to it.
    was_connected: bool = False  # If not, its addresses may have gone to another process.
    is_superseded: bool = False

    def is_abandoned(self) -> bool:
        if not (self.is_superseded and self.was_connected) or list(self.users):
            return False
        if sys.getrefcount(self.addresses) > 2:  # Besides this object and that call.
            return False
        values = [os.environ.get("EMBANK_CLUSTER"), *self.cell.f_globals.values()]
        firsts = (one[0] if type(one) in (list, tuple) and one else one for one in values)
        texts = (one for one in firsts if type(one) is str)
        return not any(address in text for text in texts for address in self.addresses)


_started: list[_Started] = []


def note_start(cluster: Any, command: list[str], stop: Any) -> None:
    cell = next((frame for frame in frames() if frame.f_code.co_name == "<module>"), None)
    if cell is None:
        return
    for earlier in list(_started):
        earlier.is_superseded |= earlier.command == command and _is_rerun(earlier.cell, cell)
    if any(one.is_superseded for one in _started):
        gc.collect()  # A model and its optimizer refer to each other.
    _started.append(_Started(cluster.addresses, command, cell, stop, weakref.WeakSet()))
    _use(_started[-1], cluster)
    _sweep()


def note_connection(connection: Any, addresses: Iterable[str]) -> None:
    for started in list(_started):
        if not set(started.addresses).isdisjoint(addresses):
            started.was_connected = True
            _use(started, connection)


def _is_rerun(earlier: FrameType, cell: FrameType) -> bool:
    """Whether it is the same statement in the same namespace, though perhaps on another line."""
    return (
        earlier is not cell
        and earlier.f_globals is cell.f_globals
        and earlier.f_code.co_code == cell.f_code.co_code
        and earlier.f_code.co_names == cell.f_code.co_names
    )


def _use(started: _Started, user: Any) -> None:
    weakref.finalize(user, _sweep).atexit = False
    started.users.add(user)


def _sweep() -> None:
    for started in list(_started):
        if started.is_abandoned():
            started.stop()
            shards = ",".join(started.addresses)
            print(f"embank: stopped the shards at {shards}, from an earlier run", file=sys.stderr)
    _started[:] = [started for started in _started if started.stop.alive]

"""Calls in the background, and what becomes of those that nobody waits for."""

import collections
import contextlib
import math
import os
import sys
import weakref
from collections.abc import Set
from typing import Any, Generic, Protocol, TypeVar

from embank import _native
from embank._errors import DeadlineError, Error

T = TypeVar("T")

_MOST_ABANDONED = 16  # Each holds a batch in memory.


class Running(Protocol):
    """What a `Pending` waits for."""

    def wait_for(self, seconds: float, /) -> bool: ...

    def raise_failure(self) -> None: ...


class Abandoned:
    """One client's background writes whose `Pending` was dropped before anyone asked for it."""

    def __init__(self) -> None:
        self.calls: collections.deque[_native.BackgroundCall] = collections.deque()
        self.unasked: weakref.WeakSet[Pending[Any]] = weakref.WeakSet()  # Writes not yet dropped.
        self._lookups: list[_native.BackgroundCall] = []
        self._pid = os.getpid()

    def park(self, lookup: _native.BackgroundCall) -> None:
        """Keeps a dropped lookup until it ends. Freeing it would wait, and ignore Ctrl-C."""
        running = [call for call in (*self._lookups, lookup) if not call.wait_for(0)]
        self._lookups = running[-_MOST_ABANDONED:]

    def check(self, leave_running: int = _MOST_ABANDONED) -> None:
        """Forgets the writes that have ended, and raises the first failure among them.

        It waits for the oldest until at most `leave_running` are still running.
        """
        if os.getpid() != self._pid:  # They are the parent's to report.
            self.calls.clear()
        while self.calls:
            try:
                call = self.calls.popleft()
            except IndexError:  # Another thread took it.
                return
            ended = False
            try:
                ended = call.wait_for(math.inf if len(self.calls) >= leave_running else 0)
            finally:
                if not ended:
                    self.calls.appendleft(call)
            if not ended:
                return
            _raise_failure_of(call)

    def check_writes_beyond(self, tables: Set[str]) -> None:
        """Raises the first failure among the writes that have ended and touched another table."""
        for call in self.calls.copy():
            if call.wait_for(0) and not tables >= set(call.written) and self._take(call):
                _raise_failure_of(call)

    def discard(self, kind: type[Error] = Error) -> None:
        """Waits for them all, and forgets their failures of this kind."""
        while self.calls:
            with contextlib.suppress(kind):
                self.check(leave_running=0)

    def discard_writes_to(self, tables: Set[str]) -> None:
        """Forgets the writes that have ended and touched no other table, with their failures."""
        for call in self.calls.copy():
            if call.wait_for(0) and tables >= set(call.written):
                self._take(call)

    def finish(self) -> None:
        """Waits for them all, when no later call is left to raise a failure."""
        for pending in list(self.unasked):
            pending._abandon()
        while self.calls:
            try:
                self.check(leave_running=0)
            except Error as error:
                print(f"embank: {error}", file=sys.stderr)

    def _take(self, call: _native.BackgroundCall) -> bool:
        try:
            self.calls.remove(call)
        except ValueError:  # Another thread took it.
            return False
        return True


def _raise_failure_of(write: _native.BackgroundCall) -> None:
    try:
        write.raise_failure()
    except Error as error:
        error.args = (f"an earlier background write failed: {error}",)
        raise


class Pending(Generic[T]):
    """A call that is running in the background.

    One client's background writes run in the order they were started. A write goes on if its
    `Pending` is dropped, and a failure is then raised by a later call of the same client. So does
    a save, whose failure the next save or `close` raises.
    """

    def __init__(
        self, call: Running, value: T, abandoned: Abandoned | None, *, write: bool = False
    ) -> None:
        self._call: Any = call  # The extension's own, if there is an `abandoned` to take it.
        self._value = value
        self._abandoned = abandoned
        self._write = self._unasked = write
        if write and abandoned is not None:
            abandoned.unasked.add(self)

    def done(self) -> bool:
        """Whether the call has ended, well or badly."""
        return bool(self._call.wait_for(0))

    def result(self, timeout: float | None = None) -> T:
        """Waits for the call, and returns what its plain form would or raises its error.

        If it outlasts `timeout` seconds, this raises a `TimeoutError` and the call goes on.
        """
        if not self._call.wait_for(math.inf if timeout is None else timeout):
            error = DeadlineError(f"the background call is still running after {timeout} s")
            error.maybe_applied = self._write
            raise error
        self._unasked = False
        self._call.raise_failure()
        return self._value

    wait = result

    def _abandon(self) -> None:
        if self._unasked and self._abandoned is not None:
            self._unasked = False
            self._abandoned.calls.append(self._call)

    def __del__(self) -> None:
        if self._write:
            self._abandon()
        elif self._abandoned is not None:
            self._abandoned.park(self._call)

"""Calls in the background, and what becomes of those that nobody waits for."""

import collections
import math
import os
import sys
from typing import Generic, TypeVar

from embank import _native
from embank._errors import DeadlineError, Error

T = TypeVar("T")

_MOST_ABANDONED = 16  # Each holds a batch in memory.


class Abandoned:
    """One client's background writes whose `Pending` was dropped before anyone asked for it."""

    def __init__(self) -> None:
        self.calls: collections.deque[_native.BackgroundCall] = collections.deque()
        self._pid = os.getpid()

    def check(self, leave_running: int = _MOST_ABANDONED) -> None:
        """Forgets those that have ended, and raises the first failure among them."""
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
            try:
                call.raise_failure()
            except Error as error:
                error.args = (f"an earlier background write failed: {error}",)
                raise

    def finish(self) -> None:
        """Waits for them all, when no later call is left to raise a failure."""
        while self.calls:
            try:
                self.check(leave_running=0)
            except Error as error:
                print(f"embank: {error}", file=sys.stderr)


class Pending(Generic[T]):
    """A call that is running in the background.

    One client's background writes run in the order they were started. A write goes on if its
    `Pending` is dropped, and a failure is then raised by a later call of the same client.
    """

    def __init__(self, call: _native.BackgroundCall, value: T, abandoned: Abandoned | None) -> None:
        self._call = call
        self._value = value
        self._abandoned = abandoned

    def done(self) -> bool:
        """Whether the call has ended, well or badly."""
        return self._call.wait_for(0)

    def result(self, timeout: float | None = None) -> T:
        """Waits for the call, and returns what its plain form would or raises its error.

        If it outlasts `timeout` seconds, this raises a `TimeoutError` and the call goes on.
        """
        if not self._call.wait_for(math.inf if timeout is None else timeout):
            error = DeadlineError(f"the background call is still running after {timeout} s")
            error.maybe_applied = self._abandoned is not None
            raise error
        self._abandoned = None
        self._call.raise_failure()
        return self._value

    wait = result

    def __del__(self) -> None:
        if self._abandoned is not None:
            self._abandoned.calls.append(self._call)

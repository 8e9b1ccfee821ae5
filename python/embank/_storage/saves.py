"""Saves in the background, and what becomes of those that nobody waits for."""

import atexit
import concurrent.futures.thread  # noqa: F401 (See the end.)
import contextlib
import math
import os
import sys
import threading
from typing import Protocol

from embank import _native
from embank._errors import Error, warn_caller
from embank._pending import Running
from embank._storage.file_call import FileCall


class Save(Running, Protocol):
    """What a save's `Pending` waits for.

    Attributes:
        seen: Whether its outcome has been told.
        pid: Of the process that started it.
    """

    seen: bool
    pid: int

    def give_up(self) -> None:
        """Lets the process end without it."""


class BackgroundSave:
    """A `Save` that the extension runs."""

    def __init__(self, native: _native.BackgroundCall, call: FileCall) -> None:
        self.seen = False
        self.pid = os.getpid()
        self._native: _native.BackgroundCall | None = native
        self._call = call
        self._failure: BaseException | None = None
        self._lock = threading.RLock()  # A finalizer may report it on a thread that holds this.

    def wait_for(self, seconds: float, /) -> bool:
        native = self._native
        return native is None or native.wait_for(seconds)

    def raise_failure(self) -> None:
        """For a save that has ended."""
        with self._lock:
            if self._native is not None:
                try:
                    with self._call:
                        self._native.raise_failure()
                except Exception as error:
                    self._failure = error
                self._native = None  # It holds a copy of `extra`.
        self.seen = True
        if self._failure is not None:
            raise self._failure

    def give_up(self) -> None:
        """Freeing the call would wait for a thread that Python stops."""
        if self._native is not None:
            _native.leak(self._native)


class Saves:
    """One client's background saves, until each has ended and its outcome has been told.

    They outlive the client. Its finalizer cannot wait for them, because the garbage collector may
    run it on a thread that a save needs.
    """

    def __init__(self) -> None:
        self._orphaned = False

    def add(self, save: Save) -> None:
        _unreported[save] = self
        # A daemon that kept saves queued would keep the exit waiting for ever.
        if _last_hook_has_run or (_exiting and threading.current_thread().daemon):
            _finish()
        _report_orphans()

    def wait(self) -> None:
        """Waits for them all, and raises nothing of theirs."""
        for save in self._own():
            save.wait_for(math.inf)

    def check(self, leave_running: int = 0) -> None:
        """Waits for all but the last few, and raises the first failure that nobody has seen."""
        saves = self._own()
        for position, save in enumerate(saves):
            if position < len(saves) - leave_running or save.wait_for(0):
                _settle(save)

    def warn(self) -> None:
        """Waits for them all, and warns of each failure that nobody has seen."""
        for save in self._own():
            try:
                _settle(save)
            except Error as error:
                warn_caller(str(error))

    def orphan(self) -> None:
        """No later call is left to raise a failure."""
        self._orphaned = True
        _report_orphans()

    def _own(self) -> list[Save]:
        return [save for save, owner in _unreported.copy().items() if owner is self]


_unreported: dict[Save, Saves] = {}
_exiting = False
_last_hook_has_run = False


def _settle(save: Save) -> None:
    save.wait_for(math.inf)
    # After a fork it is the parent's to report.
    if _unreported.pop(save, None) is None or save.seen or save.pid != os.getpid():
        return
    try:
        save.raise_failure()
    except Error as error:
        if isinstance(error, OSError) and error.strerror:
            error.strerror = f"an earlier background save failed: {error.strerror}"
            error.args = (error.errno, error.strerror)
        else:
            error.args = (f"an earlier background save failed: {error}",)
        raise


def _report(save: Save) -> None:
    try:
        _settle(save)
    except Exception as error:
        print(f"embank: {error}", file=sys.stderr)


def _report_orphans() -> None:
    for save, owner in _unreported.copy().items():
        if owner._orphaned and save.wait_for(0):
            _report(save)


def _finish() -> None:
    """Waits for every save, also those that other threads start meanwhile."""
    global _exiting
    _exiting = True
    try:
        while saves := _unreported.copy():
            for save in saves:
                _report(save)
    except BaseException:  # Ctrl-C has ended the wait.
        while _unreported:
            _unreported.popitem()[0].give_up()
            print("embank: a background save was given up at exit", file=sys.stderr)
        raise


def _last_hook() -> None:
    global _last_hook_has_run
    _last_hook_has_run = True
    _finish()


# `atexit` alone is too late: by then the thread pools that stores look up hosts in take no work.
# Their hook is in the same list as this one, which runs backwards, so it was imported first.
with contextlib.suppress(AttributeError, RuntimeError):
    threading._register_atexit(_finish)  # type: ignore[attr-defined]
atexit.register(_last_hook)

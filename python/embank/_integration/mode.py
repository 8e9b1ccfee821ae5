"""Tells code that a framework calls back, and that can take no further argument, how to act."""

import contextlib
import contextvars
from collections.abc import Iterator


class Mode:
    """True inside `with mode():`, for that thread or task alone."""

    def __init__(self, name: str) -> None:
        self._is_on = contextvars.ContextVar(name, default=False)

    def __bool__(self) -> bool:
        return self._is_on.get()

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        token = self._is_on.set(True)
        try:
            yield
        finally:
            self._is_on.reset(token)

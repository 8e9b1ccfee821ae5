"""Who is calling. A framework tells a layer little of what it is doing, but the stack shows it."""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import TypeVar

T = TypeVar("T")


def frames(start: FrameType | None = None) -> Iterator[FrameType]:
    """From `start`, or else from the caller, outwards."""
    frame: FrameType | None = start or sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def calls_of(kind: type[T], *methods: str) -> Iterator[tuple[T, FrameType]]:
    """The running calls of these methods on objects of this kind, the innermost first."""
    for frame in frames():
        # Reading a frame's locals keeps them alive, so only likely frames are read.
        if frame.f_code.co_name in methods and isinstance(one := frame.f_locals.get("self"), kind):
            yield one, frame

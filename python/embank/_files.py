"""What the calls that read and write files share."""

import operator
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from embank._arrays import Ids
from embank._errors import InvalidArgumentError, InvalidTypeError

FilePath: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
FileFormat: TypeAlias = Literal["npy", "safetensors", "word2vec", "word2vec-binary", "glove"]


def encoded(path: FilePath) -> bytes:
    try:
        name = os.fsencode(path)
    except (TypeError, UnicodeEncodeError):
        raise InvalidTypeError(f"expected a path, not {path!r}") from None
    if b"\0" in name:
        raise InvalidArgumentError(f"the path {path!r} holds a NUL")
    return name


def absolute(path: FilePath | None) -> bytes | None:
    """The path in a form that suits a process with another working directory. "" stays empty."""
    name = None if path is None else encoded(path)
    return name and os.fsencode(Path(os.fsdecode(name)).absolute())


def whole_number(name: str, value: int) -> int:
    """Within 64 bits; the client refuses what is out of range."""
    try:
        return max(min(operator.index(value), 2**63 - 1), -(2**63))
    except TypeError:
        raise InvalidTypeError(f"{name} must be a whole number, not {value!r}") from None


def joined(words: Iterable[str]) -> tuple[bytes, Ids]:
    """The words end to end, and where each stops."""
    if isinstance(words, str | bytes) or not isinstance(words, Iterable):
        raise InvalidTypeError(f"words must be a list of str, not {words!r}")
    text = bytearray()

    def ends() -> Iterator[int]:
        for position, word in enumerate(words):
            try:
                text.extend(word.encode(errors="surrogateescape"))
            except (AttributeError, UnicodeEncodeError):
                raise InvalidTypeError(f"word {position} is {word!r}, which is not text") from None
            yield len(text)

    stops = np.fromiter(ends(), np.int64)
    return bytes(text), stops


@contextmanager
def progress_bar(
    verb: str, unit: str, wanted: bool | None, *, scale: bool = True
) -> Iterator[Callable[[int, int], None]]:
    """By default it shows on a terminal or in a notebook, once the work has taken a second."""
    from tqdm.auto import tqdm

    hidden = None if wanted is None else not wanted
    delay = 0 if wanted else 1
    with tqdm(desc=verb, unit=unit, unit_scale=scale, disable=hidden, delay=delay) as bar:

        def show(done: int, total: int) -> None:
            bar.total = total or None
            bar.update(done - bar.n)

        yield show

"""The exceptions. Each is also the built-in that a Python user would expect."""

import errno
import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """The base of everything that embank raises.

    Attributes:
        maybe_applied: Whether the failed call may have changed some shards. If not, it changed
            nothing.
    """

    maybe_applied: bool = False


class OutOfRangeError(Error, IndexError):
    """An ID is not a row of the table."""


class InvalidArgumentError(Error, ValueError):
    """A wrong shape, offset or setting, or a value that is NaN or infinite."""


class InvalidTypeError(InvalidArgumentError, TypeError):
    """An argument of the wrong type, such as IDs that are floats."""


class NotFoundError(Error, KeyError):
    """The table does not exist, or was dropped or replaced."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes.


class AlreadyExistsError(Error, ValueError):
    """The table's name is taken."""


class OutOfMemoryError(Error, MemoryError):
    """A shard, or this process, has no room for it. The shards live on."""


class DeadlineError(Error, TimeoutError):
    """A shard did not answer in time."""


class UnavailableError(Error, ConnectionError):
    """A shard could not be reached in time."""


class PermissionDeniedError(Error, PermissionError):
    """The token or the certificate is wrong, or the token or the shard is read-only."""


class FailedPreconditionError(Error, RuntimeError):
    """The call cannot work here: the client is closed, say, or this process was forked."""


class DataLossError(Error):
    """A shard has lost its rows, or a checkpoint is damaged."""


class StaleClientError(Error):
    """A checkpoint is being restored, or has been since this client connected; `reconnect()`."""


class FileError(Error, OSError):
    """The system refused to read or write a file. `errno` says why."""


class MissingFileError(FileError, FileNotFoundError):
    """There is no such file or checkpoint."""


class FilePermissionError(FileError, PermissionError):
    """This process may not read or write the file."""


_BY_STATUS_CODE: dict[int, type[Error]] = {
    3: InvalidArgumentError,
    4: DeadlineError,
    5: NotFoundError,
    6: AlreadyExistsError,
    7: PermissionDeniedError,
    8: OutOfMemoryError,
    9: FailedPreconditionError,
    10: StaleClientError,
    11: OutOfRangeError,
    12: FailedPreconditionError,
    14: UnavailableError,
    15: DataLossError,
    16: PermissionDeniedError,
}


_BY_ERRNO = {errno.ENOENT: MissingFileError, errno.EACCES: FilePermissionError}


def from_status(code: int, message: bytes, maybe_applied: bool, file_errno: int) -> Error:
    """The exception for a C++ status. The extension calls this."""
    text = message.decode(errors="replace")
    error: Error
    if file_errno:
        error = _BY_ERRNO.get(file_errno, FileError)(file_errno, text)
    else:
        error = _BY_STATUS_CODE.get(code, Error)(text)
    error.maybe_applied = maybe_applied
    return error


def note_interruption(interruption: BaseException, message: bytes, maybe_applied: bool) -> None:
    """Tells a KeyboardInterrupt what became of the call it broke off. The extension calls this."""
    vars(interruption)["maybe_applied"] = maybe_applied or not message
    if message:
        notes = vars(interruption).setdefault("__notes__", [])
        notes.append(f"embank: {message.decode(errors='replace')}")


@contextmanager
def after_changes() -> Iterator[None]:
    """For the rest of a call that has changed the shards. Whatever it raises is `maybe_applied`."""
    try:
        yield
    except BaseException as error:
        vars(error)["maybe_applied"] = True
        raise


def warn_caller(message: str) -> None:
    """Warns at the line that called into embank, however deep the call has gone since."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("embank."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)

"""The exceptions. Each is also the built-in that a Python user would expect."""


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
    """Something on the way to a shard refused this client."""


class FailedPreconditionError(Error, RuntimeError):
    """The call cannot work here: the client is closed, say, or this process was forked."""


class DataLossError(Error):
    """A shard restarted and lost its rows."""


class StaleClientError(Error):
    """The cluster has begun a new generation, which this client must `reconnect()` to."""


_BY_STATUS_CODE: dict[int, type[Error]] = {
    3: InvalidArgumentError,
    4: DeadlineError,
    5: NotFoundError,
    6: AlreadyExistsError,
    7: PermissionDeniedError,
    8: OutOfMemoryError,
    9: FailedPreconditionError,
    11: OutOfRangeError,
    14: UnavailableError,
    15: DataLossError,
    16: PermissionDeniedError,
}


def from_status(code: int, message: bytes, maybe_applied: bool) -> Error:
    """The exception for a C++ status. The extension calls this."""
    error = _BY_STATUS_CODE.get(code, Error)(message.decode(errors="replace"))
    error.maybe_applied = maybe_applied
    return error


def note_interruption(interruption: BaseException, message: bytes, maybe_applied: bool) -> None:
    """Tells a KeyboardInterrupt what became of the call it broke off. The extension calls this."""
    vars(interruption)["maybe_applied"] = maybe_applied or not message
    if message:
        notes = vars(interruption).setdefault("__notes__", [])
        notes.append(f"embank: {message.decode(errors='replace')}")

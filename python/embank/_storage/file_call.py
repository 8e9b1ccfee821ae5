"""What the extension needs of Python during a call that reads or writes files."""

import collections
import errno
import os

from embank._errors import Error, FileError, InvalidArgumentError
from embank._files import FilePath
from embank._storage.parallel import Parallel
from embank._storage.paths import StorageOptions, Url, locate
from embank._storage.remote import RemoteFiles

# Codes of absl::Status.
_CANCELLED = 1
_NOT_FOUND = 5
_FAILED_PRECONDITION = 9

_MOST_FAILURES = 16  # Each holds its frames, and their buffers.


class FileCall:
    """Where one call's files are, and which ranks share them.

    An exception cannot pass through the C++ client, so this keeps it. A `with` block around the
    call brings it out again: as itself if it is embank's or an interruption, and else as the cause.

    `watch` is for reading a file that has no checksums: see `RemoteFiles`.
    """

    def __init__(
        self,
        path: FilePath,
        storage_options: StorageOptions | None,
        parallel: Parallel | None = None,
        *,
        watch: bool = False,
    ) -> None:
        place = locate(path, storage_options)
        self.path = os.fsencode(place.shown) if isinstance(place, Url) else place
        self.files = RemoteFiles(place, watch=watch) if isinstance(place, Url) else None
        self.parallel = parallel
        self._interruption: BaseException | None = None
        self._failures: collections.deque[tuple[str, Exception]] = collections.deque(
            maxlen=_MOST_FAILURES
        )

    def all_gather(self, message: bytes) -> list[bytes]:
        """The extension calls this."""
        assert self.parallel is not None
        if self._interruption is not None:  # Waiting for the others again would ignore Ctrl-C.
            raise self._interruption
        gathered = self.parallel.all_gather(message)
        if not (
            isinstance(gathered, list | tuple)
            and len(gathered) == self.parallel.world_size
            and all(isinstance(one, bytes | bytearray | memoryview) for one in gathered)
            and gathered[self.parallel.rank] == message
        ):
            raise InvalidArgumentError(
                f"all_gather must return a list of the {self.parallel.world_size} ranks' bytes, "
                "in order of rank"
            )
        return [bytes(one) for one in gathered]

    def failed(self, error: BaseException) -> tuple[int, int, bytes]:
        """The code, the errno and the message of a status. The extension calls this."""
        if not isinstance(error, Exception):
            self._interruption = self._interruption or error
            if self.files is not None:
                self.files.interrupted = True
            return _CANCELLED, 0, b"interrupted"
        number = 0
        if isinstance(error, FileError):
            number, text = error.errno or errno.EIO, str(error.strerror)
        else:
            text = str(error) if isinstance(error, Error) else f"all_gather failed: {error!r}"
        self._failures.append((text, error))
        code = _NOT_FOUND if number == errno.ENOENT else _FAILED_PRECONDITION
        return code, number, text.encode(errors="replace")

    def __enter__(self) -> "FileCall":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        interruption, self._interruption = self._interruption, None
        failure = self._failure_behind(error) if isinstance(error, Error) else None
        self._failures.clear()
        if interruption is not None:
            vars(interruption)["maybe_applied"] = getattr(error, "maybe_applied", True)
            raise interruption from None
        if failure is None or not isinstance(error, Error):
            return
        if isinstance(failure, FileError):
            error.__cause__ = failure.__cause__
        elif isinstance(failure, Error):
            failure.maybe_applied = error.maybe_applied
            raise failure from failure.__cause__
        else:
            error.__cause__ = failure

    def _failure_behind(self, error: Error) -> Exception | None:
        """The client passes over some failures, such as a missing file that it only looked for."""
        quoted = (failure for text, failure in self._failures if text in str(error))
        grave = (one for _, one in self._failures if getattr(one, "errno", 0) != errno.ENOENT)
        return next(quoted, None) or next(grave, None)

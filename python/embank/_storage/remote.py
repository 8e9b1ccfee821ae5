"""The C++ client's FileSystem, on fsspec. The extension calls these classes, on any thread."""

import errno
import importlib.util
import os
import posixpath
import sys
import threading
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from embank._errors import Error, FailedPreconditionError, FileError, InvalidArgumentError
from embank._storage.paths import Url

# The object stores, with the package that fsspec needs for each. They have no folders, and show a
# file only once it is whole.
_PACKAGES = {
    "s3": "s3fs",
    "s3a": "s3fs",
    "gs": "gcsfs",
    "gcs": "gcsfs",
    "az": "adlfs",
    "abfs": "adlfs",
    "abfss": "adlfs",
}

_READ_AHEAD_BYTES = 4 << 20
_MOST_BYTES_AT_ONCE = 16 << 20

# The names under which stores tell one version of a file from the next.
_VERSION_KEYS = (
    *("size", "ETag", "etag", "generation", "ino"),
    *("mtime", "LastModified", "Last-Modified", "last_modified", "modify", "created"),
)

# Stores raise these without a number.
_ERRNOS = {FileNotFoundError: errno.ENOENT, PermissionError: errno.EACCES}


class RemoteFiles:
    """One call's files. It loads fsspec only when used, because `save_async` cannot wait for it.

    Attributes:
        watch: Whether a read fails if its file has been replaced since it was opened.
        interrupted: Makes reads and writes fail, since the client passes over an interruption of
            a listing or a removal. Cleaning up still works.
    """

    def __init__(self, url: Url, *, watch: bool) -> None:
        needed = ["fsspec", *filter(None, [_PACKAGES.get(url.scheme)])]
        if missing := [name for name in needed if not _is_installed(name)]:
            raise FailedPreconditionError(
                f"{url.scheme}:// URLs need {' and '.join(missing)}; "
                f"run `pip install {' '.join(missing)}`"
            )
        self.url, self.watch = url, watch
        self.interrupted = False
        self._fs: Any = None
        self._lock = threading.RLock()

    def open(self, path: bytes) -> "Reader":
        with self.using("read", path) as fs:
            name = self._name_of(path)
            info = self._info(name)
            if info["type"] == "directory":
                raise _system_error(errno.EISDIR)
            if info.get("size") is None:
                raise OSError(errno.ESPIPE, "the store does not tell its size; download it first")
            return Reader(self, path, fs, name, info)

    def create(self, path: bytes) -> "Writer":
        return self._writer(path, whole=False)

    def replace(self, path: bytes) -> "Writer":
        return self._writer(path, whole=True)

    def entries(self, folder: bytes) -> list[tuple[bytes, bool, int]]:
        """Each name in the folder, whether it is a folder, and its size."""
        with self.using("list", folder):
            return [
                (
                    os.fsencode(posixpath.basename(info["name"].rstrip("/"))),
                    info["type"] == "directory",
                    int(info.get("size") or 0),
                )
                for info in self._children(self._name_of(folder))
            ]

    def remove(self, path: bytes) -> None:
        with self.using("remove", path) as fs:
            name = self._name_of(path)
            if self._info(name)["type"] != "directory":
                fs.rm_file(name)
            elif self._children(name):
                raise _system_error(errno.ENOTEMPTY)
            elif self.url.scheme not in _PACKAGES:  # There it could be a bucket.
                fs.rmdir(name)

    @contextmanager
    def using(self, verb: str, path: bytes) -> Iterator[Any]:
        """Gives fsspec's file system. What it raises becomes the cause of a `FileError`."""
        if self.interrupted and verb in ("read", "write"):
            raise KeyboardInterrupt
        try:
            fs = self._connected()
            # Those without an event loop have one connection, which threads cannot share.
            turn: AbstractContextManager[Any] = nullcontext() if fs.async_impl else self._lock
            with turn:
                yield fs
        except Error:
            raise
        except Exception as error:
            number = _errno_of(error)
            reason = os.strerror(number) if number == errno.ENOENT else repr(error)
            if isinstance(error, OSError) and number != errno.ENOENT:
                reason = error.strerror or str(error) or reason
            text = f'cannot {verb} "{os.fsdecode(path)}": {self.url.without_secrets(reason)}'
            failure = FileError(number, text)
            cause = self._as_cause(error)
        else:
            return
        raise failure from cause

    def _connected(self) -> Any:
        with self._lock:
            if self._fs is None:
                import fsspec

                scheme, whole = self.url.scheme, self.url.whole(self.url.shown)
                try:
                    fsspec.get_filesystem_class(scheme)
                except ImportError as error:
                    problem = f"{scheme}:// URLs need another package: {error}"
                    raise FailedPreconditionError(problem) from error
                except ValueError:
                    raise InvalidArgumentError(f"fsspec knows no {scheme}:// URLs") from None
                # An instance of its own, so that no other code fills its caches.
                options = {**self.url.options, "skip_instance_cache": True}
                self._fs = fsspec.core.url_to_fs(whole, **options)[0]
            return self._fs

    def _name_of(self, path: bytes) -> str:
        shown = os.fsdecode(path)
        # Other buckets are not "beside" a checkpoint that fills one.
        if self.url.scheme != "memory" and not self.url.path_of(shown).strip("/"):
            raise _system_error(errno.ENOENT)
        return str(self._fs._strip_protocol(self.url.whole(shown)))

    def _info(self, name: str) -> Any:
        with self._lock:
            self._fs.invalidate_cache()
            return self._fs.info(name)

    def _children(self, name: str) -> list[Any]:
        with self._lock:
            self._fs.invalidate_cache()
            listed = self._fs.ls(name, detail=True)
        # A file lists as itself, and so does the empty object by which some tools mark a folder.
        itself = [info for info in listed if info["name"].strip("/") == name.strip("/")]
        if len(listed) == 1 and itself and itself[0]["type"] == "file" and itself[0].get("size"):
            raise _system_error(errno.ENOTDIR)
        return [info for info in listed if info not in itself]

    def _writer(self, path: bytes, *, whole: bool) -> "Writer":
        with self.using("write", path) as fs:
            name = self._name_of(path)
            if (
                self.url.scheme == "memory"
            ):  # Its `open` shows the file at once, even if told not to.
                from fsspec.implementations.memory import MemoryFile

                return Upload(self, path, MemoryFile(fs, name))
            if self.url.scheme in _PACKAGES:
                file = fs.open(name, "wb", autocommit=False)
                with self._lock:
                    fs.transaction.files.clear()  # It would keep every file, and its buffer.
                return Upload(self, path, file)
            folder = posixpath.dirname(name)
            fs.makedirs(folder, exist_ok=True)
            draft = posixpath.join(folder, f"embank-{uuid.uuid4().hex[:16]}.partial")
            draft = draft if whole else name
            return Draft(self, path, fs.open(draft, "wb"), draft, name)

    def _as_cause(self, error: BaseException) -> BaseException | None:
        """Takes the secrets out of the error and those behind it. None if any would remain."""
        clean = self.url.without_secrets
        chain: list[BaseException] = []
        link: BaseException | None = error
        while link is not None and link not in chain:
            chain.append(link)
            link.args = tuple(clean(one) if isinstance(one, str) else one for one in link.args)
            for field in ("strerror", "filename") if isinstance(link, OSError) else ():
                if isinstance(value := getattr(link, field), str):
                    setattr(link, field, clean(value))
            link = link.__cause__ or link.__context__
        return error if all(clean(str(one)) == str(one) for one in chain) else None


class Reader:
    """Each read is a request for a range. Short ones that follow each other share a request."""

    def __init__(self, files: RemoteFiles, path: bytes, fs: Any, name: str, info: Any) -> None:
        self.size = int(info["size"])
        self._version = _version_in(info)
        self._files, self._path, self._fs, self._name = files, path, fs, name
        self._next = 0  # Where the last read ended.
        self._ahead = memoryview(b"")  # What has been fetched from there on.

    def read_at(self, offset: int, out: memoryview) -> None:
        with self._files.using("read", self._path):
            if offset + len(out) > self.size:
                raise _system_error(errno.ENODATA)
            least = _READ_AHEAD_BYTES
            if offset != self._next:
                self._next, self._ahead, least = offset, memoryview(b""), 0
            done = 0
            while done < len(out):
                if not self._ahead:
                    self._fetch(min(max(len(out) - done, least), _MOST_BYTES_AT_ONCE))
                count = min(len(self._ahead), len(out) - done)
                out[done : done + count] = self._ahead[:count]
                self._ahead = self._ahead[count:] or memoryview(b"")
                self._next += count
                done += count

    def _fetch(self, count: int) -> None:
        end = min(self._next + count, self.size)
        data = self._fs.cat_file(self._name, start=self._next, end=end)
        # After each request, because a reader need not go in order, or as far as the end.
        if self._files.watch and _version_in(self._files._info(self._name)) != self._version:
            raise OSError(errno.ESTALE, "it was replaced while it was being read; try again")
        if len(data) != end - self._next:
            raise OSError(errno.EIO, f"the store sent {len(data)} bytes for {end - self._next}")
        self._ahead = memoryview(data)


class Writer:
    """Ends with `close`, or, if that was not called or failed, with `discard`."""

    def __init__(self, files: RemoteFiles, path: bytes, file: Any) -> None:
        self._files, self._path, self._file = files, path, file

    def write(self, data: memoryview) -> None:
        with self._files.using("write", self._path):
            for start in range(0, len(data), _MOST_BYTES_AT_ONCE):  # The file buffers all it gets.
                self._file.write(data[start : start + _MOST_BYTES_AT_ONCE])

    def close(self) -> None:
        with self._files.using("write", self._path) as fs:
            self._file.close()
            self._publish(fs)

    def discard(self) -> None:
        # The failure that led here is the one to report.
        with suppress(Error), self._files.using("remove", self._path) as fs:
            self._give_up(fs)

    def _publish(self, fs: Any) -> None:
        raise NotImplementedError

    def _give_up(self, fs: Any) -> None:
        raise NotImplementedError


class Upload(Writer):
    """To a store that shows nothing until the commit."""

    def _publish(self, fs: Any) -> None:
        self._file.commit()

    def _give_up(self, fs: Any) -> None:
        try:
            self._file.discard()
        finally:
            with suppress(AttributeError):
                self._file.closed = True  # Or its finalizer would send the rest.


class Draft(Writer):
    """To a file system with folders, where a file is renamed into place."""

    def __init__(self, files: RemoteFiles, path: bytes, file: Any, draft: str, name: str) -> None:
        super().__init__(files, path, file)
        self._draft, self._name = draft, name

    def _publish(self, fs: Any) -> None:
        if self._draft != self._name:
            fs.mv(self._draft, self._name)

    def _give_up(self, fs: Any) -> None:
        try:
            self._file.close()
        finally:
            fs.rm_file(self._draft)


def _version_in(info: Any) -> list[object]:
    """Not `fs.ukey`, which is constant for HTTP, and includes the access time for SFTP."""
    return [info.get(key) for key in _VERSION_KEYS]


def _is_installed(package: str) -> bool:
    return bool(sys.modules.get(package) or importlib.util.find_spec(package))


def _system_error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def _errno_of(error: Exception) -> int:
    for kind, number in _ERRNOS.items():
        if isinstance(error, kind):
            return number
    own = error.errno if isinstance(error, OSError) else None
    return own if isinstance(own, int) and 0 < own < 4096 else errno.EIO

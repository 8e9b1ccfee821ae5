"""An fsspec file system of local files, at "folder://", whose writes a test can hold or fail."""

import threading

import fsspec
from fsspec.implementations.local import LocalFileSystem


class Gate:
    """Lets writes wait until it is opened, and then raises `error` if there is one."""

    def __init__(self, error=None, *, opened=False):
        self.error, self.reached, self.opened = error, threading.Event(), threading.Event()
        if opened:
            self.opened.set()

    def enter(self):
        self.reached.set()
        assert self.opened.wait(120)
        if self.error is not None:
            raise self.error


class FolderFileSystem(LocalFileSystem):
    """Its storage options are a `gate`, and a list `log` that gets the path of each file opened."""

    protocol = "folder"

    def __init__(self, gate=None, log=None, **options):
        super().__init__(**options)
        self.gate, self.log = gate, [] if log is None else log

    @classmethod
    def _strip_protocol(cls, path):
        return LocalFileSystem._strip_protocol(str(path).removeprefix("folder://"))

    def _open(self, path, mode="rb", *arguments, **options):
        self.log.append(path)
        if self.gate is not None and "w" in mode:
            self.gate.enter()
        return super()._open(path, mode, *arguments, **options)

    def cat_file(self, path, start=None, end=None, **options):
        with self.open(path, "rb") as file:
            file.seek(start)
            return file.read(end - start)


fsspec.register_implementation("folder", FolderFileSystem, clobber=True)


def url(path):
    return f"folder://{path}"

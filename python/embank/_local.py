"""Shards on this machine."""

import json
import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Sequence
from typing import IO

from embank._command import BINARY, WRONG_USAGE, as_flags, reason_in
from embank._errors import FailedPreconditionError, InvalidArgumentError
from embank._files import FilePath
from embank._integration import reruns
from embank._specs import DType, dtype_name
from embank._storage.paths import Url, locate


class LocalCluster:
    """Starts shards on this machine, through `embank local`.

    They stop at `close()` or the end of a `with` block, and otherwise with this process, even if
    it is killed. Ctrl-C does not reach them, so interrupting a notebook's cell keeps the tables.
    When a cell is run again, the shards of its earlier run stop once their clients have gone.

    Args:
        shards: How many.
        memory_limit: For each shard, in bytes or as "12GB", "12GiB" or "20%". By default they
            share the memory of the machine, or of their GPU, equally.
        device: Where the rows are held: "cpu" or "cuda:N", or a list to deal the shards over.
        partitions: Of the cluster, a power of two; 256 by default.
        token_file: A file with a token that every call must bring.
        checkpoint: Answers lookups from the checkpoint in this local folder, read-only.
        dtype: Serves the checkpoint's tables frozen, in this type.
        replicas: With 2, each row has a copy on another shard, and any one shard may fail.
        lease: With two copies, how many seconds a shard may be silent; 2 by default.

    Attributes:
        addresses: The shards' addresses, for `embank.connect`.
        pids: Their process IDs, in the same order.
    """

    def __init__(
        self,
        shards: int = 1,
        *,
        memory_limit: int | str | None = None,
        device: str | Sequence[str] = "cpu",
        partitions: int | None = None,
        token_file: FilePath | None = None,
        checkpoint: FilePath | None = None,
        dtype: DType | None = None,
        replicas: int = 1,
        lease: float | None = None,
    ) -> None:
        flags = {
            "shards": shards,
            "memory-limit": memory_limit,
            "device": ",".join(map(str, device)) if isinstance(device, list | tuple) else device,
            "partitions": partitions,
            "token-file": None if token_file is None else os.fsdecode(token_file),
            "checkpoint": None if checkpoint is None else _local_folder(checkpoint),
            "dtype": None if dtype is None else dtype_name(dtype),
            "replicas": None if replicas == 1 else replicas,
            "lease": None if lease is None else f"{lease}s",
            "parent": os.getpid(),
        }
        command = [str(BINARY), "local", "--json", *as_flags(flags)]
        launcher = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        assert launcher.stdout and launcher.stderr
        # Not tied to this object's life: `connect(LocalCluster(2).addresses)` must keep its shards.
        self._stop = weakref.finalize(sys.modules[__name__], _stop, launcher, os.getpid())
        try:
            with launcher.stdout:
                announcement = launcher.stdout.readline()
            if not announcement:
                with launcher.stderr:
                    reason = reason_in(launcher.stderr.read())
                usage = launcher.wait() == WRONG_USAGE
                kind = InvalidArgumentError if usage else FailedPreconditionError
                raise kind(f"the shards did not start: {reason}")
        except BaseException:
            self.close()
            raise
        threading.Thread(target=_relay, args=(launcher.stderr,), daemon=True).start()
        report = json.loads(announcement)
        self.addresses: list[str] = report["addresses"]
        self.pids: list[int] = report["pids"]
        reruns.note_start(self, command, self._stop)

    def close(self) -> None:
        """Stops the shards, whose rows are then lost."""
        self._stop()

    def __enter__(self) -> "LocalCluster":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<embank.LocalCluster at {','.join(self.addresses)}>"


def _local_folder(checkpoint: FilePath) -> str:
    place = locate(checkpoint)
    if isinstance(place, Url):
        raise InvalidArgumentError(
            f"shards serve only a checkpoint in a local folder, not {place.shown!r}; copy or mount "
            "it, or start them without one and call client.restore(url)"
        )
    return os.fsdecode(place)


def _stop(launcher: "subprocess.Popen[str]", owner: int) -> None:
    if os.getpid() == owner:  # A forked child leaves its parent's shards alone.
        launcher.terminate()
        launcher.wait()


def _relay(errors: IO[str]) -> None:
    """Through `sys.stderr`, a notebook also shows that a shard has died."""
    with errors:
        for line in errors:
            print(line, end="", file=sys.stderr)

"""Bytes between two ranks, over a Gloo group. A failure names the rank at the other end."""

import copy
import math
import struct
import time
import weakref
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from embank._errors import UnavailableError

# Gloo must be told a message's size beforehand. So each begins with a frame of one size, which
# holds the length and as much as fits.
_INLINE = 2040
_FRAME = struct.Struct(f"<Q{_INLINE}s")
_LONGEST_WAIT = 10**8  # Seconds. Gloo's clock must not overflow.


class Links:
    """A Gloo group of its own: the tables' gradients are on the host, whatever the model uses.

    Once any wait has timed out, Gloo closes all this rank's links in the group.
    """

    def __init__(self) -> None:
        try:
            group = dist.new_group(backend="gloo")
        except RuntimeError as error:
            raise UnavailableError(
                "the ranks could not form the Gloo group over which embank agrees on each step. "
                "Unlike NCCL, Gloo listens where the host's name resolves, which may be loopback; "
                "on every host, set GLOO_SOCKET_IFNAME to the interface that reaches the others, "
                f"such as eth0 (Gloo said: {error})"
            ) from error
        # Weak, so that destroy_process_group() ends its threads while the interpreter is whole.
        self._group = weakref.ref(group)
        self._tag = 0

    def tagged(self, tag: int) -> "Links":
        """The same group, for messages that meet only those with this tag, on any thread."""
        other = copy.copy(self)
        other._tag = tag
        return other

    def hold(self) -> object:
        """While the result is kept, the links outlive destroy_process_group()."""
        return self._group()

    def transfer(
        self, outgoing: Mapping[int, bytes], senders: Iterable[int], timeout: float
    ) -> tuple[dict[int, bytes], dict[int, RuntimeError]]:
        """Sends each rank its message, and receives one from each of `senders`.

        It goes on after a failure, so that live ranks hear from each other. A message counts as
        sent once its receiver has asked for it. Returns what came, and the failures, by rank.
        """
        deadline = time.monotonic() + min(timeout, _LONGEST_WAIT)
        failures: dict[int, RuntimeError] = {}
        frames = {rank: bytearray(_FRAME.size) for rank in senders}
        own = {rank: _FRAME.pack(len(message), message) for rank, message in outgoing.items()}
        self._move(own, frames, deadline, failures)

        heads = {rank: _FRAME.unpack(frame) for rank, frame in frames.items()}
        rests = {rank: bytearray(max(size - _INLINE, 0)) for rank, (size, _) in heads.items()}
        long = {rank: memoryview(message)[_INLINE:] for rank, message in outgoing.items()}
        # Those that missed the frames are to blame, and not the links that their timeout closed.
        later = dict(failures)
        self._move(long, rests, time.monotonic() + min(timeout, _LONGEST_WAIT), later)
        came = {rank: start[:size] + rests[rank] for rank, (size, start) in heads.items()}
        return came, failures or later

    def _move(
        self,
        outgoing: Mapping[int, bytes | memoryview],
        incoming: Mapping[int, bytearray],
        deadline: float,
        failures: dict[int, RuntimeError],
    ) -> None:
        group: Any = self._group()
        calls = [(group.recv, rank, data) for rank, data in incoming.items() if data]
        calls += [(group.send, rank, bytearray(data)) for rank, data in outgoing.items() if data]
        started = []
        for call, rank, data in calls:
            try:
                if rank not in failures:
                    tensor = torch.frombuffer(data, dtype=torch.uint8)
                    started.append((rank, call([tensor], rank, self._tag)))
            except RuntimeError as error:
                failures[rank] = error
        for rank, work in started:
            milliseconds = math.ceil(1000 * (deadline - time.monotonic()))
            try:
                work.wait(timedelta(milliseconds=max(milliseconds, 1)))  # 0 would mean for ever.
            except RuntimeError as error:
                failures.setdefault(rank, error)

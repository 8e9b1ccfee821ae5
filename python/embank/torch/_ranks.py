"""Messages among the ranks of torch.distributed, whose errors name the rank that is missing."""

import json
import math
import struct
import time
import weakref
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from embank._errors import DeadlineError, FailedPreconditionError, UnavailableError
from embank._table import Table

# Gloo must be told a message's size beforehand. So each begins with a frame of one size, which
# holds the name of the user's call, the length and as much as fits.
_FRAME = struct.Struct("<64sQ952s")
_INLINE = 952
_LONGEST_WAIT = 10**8  # Seconds. Gloo's clock must not overflow.

_by_world: weakref.WeakKeyDictionary[Any, "Ranks"] = weakref.WeakKeyDictionary()


def current_ranks() -> "Ranks | None":
    """The process group's ranks, or None unless there are several.

    The first call in a process group is collective: all ranks must make it.
    """
    if not (dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1):
        return None
    if dist.group.WORLD not in _by_world:
        _by_world[dist.group.WORLD] = Ranks()
    return _by_world[dist.group.WORLD]


def timeout_of(tables: Iterable[Table]) -> float:
    """A rank gets as long to answer as a shard does."""
    return max(table._connection.timeout for table in tables)


class Ranks:
    """Each rank talks to each other directly, since a failed collective cannot tell who failed.

    It has a Gloo group of its own: the tables' gradients are on the host, whatever the model uses.
    """

    def __init__(self) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        # Weak, so that destroy_process_group() ends its threads while the interpreter is whole.
        self._group = weakref.ref(dist.new_group(backend="gloo"))

    def gather(self, call_name: str, value: Any, timeout: float) -> list[Any]:
        """Every rank's `value`, which must suit JSON."""
        messages = [json.dumps(value).encode()] * self.size
        return [json.loads(message) for message in self.exchange(call_name, messages, timeout)]

    def exchange(self, call_name: str, messages: Sequence[bytes], timeout: float) -> list[bytes]:
        """Sends each rank its message, and returns each rank's message for this one.

        `call_name` is that of the user's call, in which all the ranks must be.
        """
        others = [rank for rank in range(self.size) if rank != self.rank]
        label = call_name.encode()
        frames = {rank: bytearray(_FRAME.size) for rank in others}
        own = {rank: _FRAME.pack(label, len(messages[rank]), messages[rank]) for rank in others}
        self._transfer(call_name, own, frames, timeout)

        heads = {rank: _FRAME.unpack(frame) for rank, frame in frames.items()}
        for rank, (theirs, _, _) in heads.items():
            if (other := theirs.rstrip(b"\0")) != label:
                raise FailedPreconditionError(
                    f"rank {self.rank} is in {call_name}, but rank {rank} is in {other.decode()}; "
                    "all ranks must make these calls in the same order"
                )
        rests = {rank: bytearray(max(size - _INLINE, 0)) for rank, (_, size, _) in heads.items()}
        self._transfer(call_name, {r: messages[r][_INLINE:] for r in others}, rests, timeout)
        received = list(messages)
        for rank, (_, size, start) in heads.items():
            received[rank] = start[:size] + rests[rank]
        return received

    def _transfer(
        self,
        call_name: str,
        outgoing: dict[int, bytes],
        incoming: dict[int, bytearray],
        timeout: float,
    ) -> None:
        """Sends and receives, also after a failure, so that live ranks hear from each other."""
        group: Any = self._group()
        calls = [(group.recv, rank, data) for rank, data in incoming.items() if data]
        calls += [(group.send, rank, bytearray(data)) for rank, data in outgoing.items() if data]
        deadline = time.monotonic() + min(timeout, _LONGEST_WAIT)
        started, failures = [], {}
        for call, rank, data in calls:
            try:
                started.append((rank, call([torch.frombuffer(data, dtype=torch.uint8)], rank, 0)))
            except RuntimeError as error:
                failures[rank] = error
        for rank, work in started:
            milliseconds = math.ceil(1000 * (deadline - time.monotonic()))
            try:
                work.wait(timedelta(milliseconds=max(milliseconds, 1)))  # 0 would mean for ever.
            except RuntimeError as error:
                failures.setdefault(rank, error)
        if not failures:
            return
        missing = " and ".join(f"rank {rank}" for rank in sorted(failures))
        advice = "restart the job from its latest checkpoint"
        cause = failures[min(failures)]
        if time.monotonic() >= deadline:
            problem = f"{missing} did not reach {call_name} in {timeout:g} s"
            raise DeadlineError(f"{problem}; {advice}, or raise connect()'s timeout") from cause
        raise UnavailableError(f"{missing} died or gave up before {call_name}; {advice}") from cause

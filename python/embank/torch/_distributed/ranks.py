"""Meetings of the ranks of torch.distributed, whose errors name the rank that is missing."""

import copy
import itertools
import pickle
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import torch.distributed as dist

from embank._errors import DeadlineError, Error, FailedPreconditionError, UnavailableError
from embank._integration.mode import Mode
from embank._specs import list_some
from embank._table import Table
from embank.torch._distributed.links import Links

T = TypeVar("T")

_TIME_TO_HEAR = 2.0  # Seconds that rank 0 gets, beyond its own wait, to say how that went.

_by_world: weakref.WeakKeyDictionary[Any, "Ranks"] = weakref.WeakKeyDictionary()
alone = Mode("alone")  # This rank acts as a process on its own.


def has_ranks() -> bool:
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1 and not alone


def current_ranks() -> "Ranks | None":
    """The process group's ranks, or None unless there are several.

    The first call in a process group is collective: all ranks must make it.
    """
    if not has_ranks():
        return None
    if dist.group.WORLD not in _by_world:
        _by_world[dist.group.WORLD] = Ranks()
    return _by_world[dist.group.WORLD]


def timeout_of(tables: Iterable[Table]) -> float:
    """A rank gets as long to answer as a shard does."""
    return max(table._connection.timeout for table in tables)


def portable(error: Exception) -> Exception:
    """The error itself if it can be sent to another rank, or else one with its text."""
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return Error(f"{type(error).__name__}: {error}")
    return error


class _Verdict(NamedTuple):
    result: Any = None
    error: Exception | None = None
    calls: dict[int, str] | None = None  # Of rank 0 and another, if they are in different ones.


class Ranks:
    """Ranks meet at rank 0, which hears from each and answers each: two messages for a rank.

    A collective would not do, because a failed one cannot tell who failed.
    """

    def __init__(self) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self._links = Links()
        self._spare = Links()  # For saying who was late, because a timeout closes the others.
        # Made now, because the first background save must not wait for a group to form.
        self._background = Links()
        self._tags = itertools.count(1)

    def new_tag(self) -> int:
        """For `apart`. Rank 0 chooses it, and tells the others."""
        return next(self._tags)

    def apart(self, tag: int) -> "Ranks":
        """The same ranks, for meetings that mix with no others, and so may be on any thread.

        Those must have no timeout, which would close the links of every tag.
        """
        other = copy.copy(self)
        other._links = other._spare = self._background.tagged(tag)
        return other

    def hold(self) -> object:
        """While the result is kept, they can meet even after destroy_process_group()."""
        return self._links.hold()

    def decide(
        self, call_name: str, value: Any, judge: Callable[[list[Any]], T], timeout: float
    ) -> T:
        """Rank 0 calls `judge` with every rank's `value`, and all get its result or its exception.

        `call_name` is that of the user's call, in which all the ranks must be.
        """
        if self.rank == 0:
            verdict = self._preside(call_name, value, judge, timeout)
        else:
            verdict = self._attend(call_name, value, timeout)
        if verdict.calls is not None:
            one, other = sorted(verdict.calls, key=lambda rank: rank != self.rank)
            raise FailedPreconditionError(
                f"rank {one} is in {verdict.calls[one]}, but rank {other} is in "
                f"{verdict.calls[other]}; all ranks must make these calls in the same order"
            )
        if verdict.error is not None:
            raise verdict.error
        return cast(T, verdict.result)

    def meet(self, call_name: str, timeout: float) -> None:
        self.decide(call_name, None, lambda _: None, timeout)

    def exchange(self, call_name: str, messages: Sequence[T], timeout: float) -> list[T]:
        """Sends each rank its message, and returns each rank's message for this one.

        A rank makes only log2(size) transfers, in which it also passes on the messages of others.
        """
        self.meet(call_name, timeout)
        # Slot k is for a message that goes k ranks up in all. It takes a hop for each bit of k.
        slots = [messages[(self.rank + k) % self.size] for k in range(self.size)]
        for bit in range((self.size - 1).bit_length()):
            moving = [k for k in range(self.size) if k >> bit & 1]
            up, down = ((self.rank + sign * (1 << bit)) % self.size for sign in (1, -1))
            began = time.monotonic()
            outgoing = {up: pickle.dumps([slots[k] for k in moving])}
            came, failures = self._links.transfer(outgoing, [down], timeout)
            if failures:
                raise _absence(failures, call_name, began, timeout)
            for k, message in zip(moving, pickle.loads(came[down]), strict=True):
                slots[k] = message
        return [slots[(self.rank - sender) % self.size] for sender in range(self.size)]

    def _preside(
        self, call_name: str, value: Any, judge: Callable[[list[Any]], Any], timeout: float
    ) -> _Verdict:
        began, others = time.monotonic(), range(1, self.size)
        came, failures = self._links.transfer({}, others, timeout)
        links = self._links
        if failures:
            verdict = _Verdict(error=_absence(failures, call_name, began, timeout))
            links = self._spare if isinstance(verdict.error, DeadlineError) else links
        else:
            reports = [(call_name, value), *(pickle.loads(came[rank]) for rank in others)]
            verdict = _judged(reports, judge)
        answers = dict.fromkeys(
            (rank for rank in others if rank not in failures), pickle.dumps(verdict)
        )
        # A rank that is lost now is missed at the next meeting, or by the shards.
        links.transfer(answers, [], _TIME_TO_HEAR if failures else timeout)
        return verdict

    def _attend(self, call_name: str, value: Any, timeout: float) -> _Verdict:
        began = time.monotonic()
        came, failures = self._links.transfer({0: pickle.dumps((call_name, value))}, [], timeout)
        if not failures:  # Rank 0 has arrived, and waits no longer than the timeout for the others.
            came, failures = self._links.transfer({}, [0], timeout + _TIME_TO_HEAR)
        if failures:
            error = _absence(failures, call_name, began, timeout)
            came, failures = self._spare.transfer({}, [0], _TIME_TO_HEAR)
            if failures:
                raise error
        return cast(_Verdict, pickle.loads(came[0]))


def _judged(reports: list[tuple[str, Any]], judge: Callable[[list[Any]], Any]) -> _Verdict:
    for rank, (call_name, _) in enumerate(reports):
        if call_name != reports[0][0]:
            return _Verdict(calls={0: reports[0][0], rank: call_name})
    try:
        return _Verdict(judge([value for _, value in reports]))
    except Exception as error:
        return _Verdict(error=portable(error))


def _absence(
    failures: dict[int, RuntimeError], call_name: str, began: float, timeout: float
) -> Error:
    ranks = sorted(failures)
    missing = f"rank {ranks[0]}" if len(ranks) == 1 else f"ranks {list_some(ranks)}"
    advice = "restart the job from its latest checkpoint"
    error: Error = UnavailableError(f"{missing} died or gave up before {call_name}; {advice}")
    if time.monotonic() >= began + timeout:
        problem = f"{missing} did not reach {call_name} in {timeout:g} s"
        error = DeadlineError(f"{problem}; {advice}, or raise connect()'s timeout")
    error.__cause__ = failures[ranks[0]]
    return error

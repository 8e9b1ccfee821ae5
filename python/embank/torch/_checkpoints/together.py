"""The stages of a save or a restore, which succeed on all the ranks or fail on all."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from embank._client import Client
from embank._errors import FailedPreconditionError, InvalidArgumentError
from embank._storage.parallel import Parallel
from embank.torch._distributed.ranks import Ranks, current_ranks, portable

T = TypeVar("T")


def parallel(client: Client) -> Parallel | None:
    """The `parallel=` of one call on `client`, for the ranks of `torch.distributed`.

    Every rank must call it. It returns None unless there are several.
    """
    ranks, call_name = current_ranks(), "embank.torch.parallel()"
    if ranks is None:
        return None
    tag = ranks.decide(call_name, None, lambda _: ranks.new_tag(), client._connection.timeout)
    return Channel(ranks.apart(tag), "a parallel save or restore").parallel()


class Together:
    """The ranks that make one call, or a process on its own.

    Only `check_same`, which comes first, limits the wait. The later stages take as long as their
    work, whose calls have deadlines of their own, and a rank's death ends the wait for it.
    """

    def __init__(self, call_name: str, client: Client) -> None:
        self.ranks = current_ranks()
        self.is_first = self.ranks is None or self.ranks.rank == 0
        self._call_name = call_name
        self._timeout = client._connection.timeout

    def check_same(self, **options: object) -> None:
        """Waits until all ranks have made the call, and refuses it if these options differ."""

        def compare(everyones: list[dict[str, object]]) -> None:
            for rank, theirs in enumerate(everyones):
                for name, value in options.items():
                    if theirs[name] != value:
                        raise InvalidArgumentError(
                            f"{self._call_name} has {name}={value!r} on rank 0, but "
                            f"{theirs[name]!r} on rank {rank}; give all ranks the same"
                        )

        if self.ranks is not None:
            self.ranks.decide(self._call_name, options, compare, self._timeout)

    def agree(self, value: Any, judge: Callable[[list[Any]], T]) -> T:
        """Rank 0 calls `judge` with every rank's `value`, and all get its result or exception."""
        if self.ranks is None:
            return judge([value])
        return self.ranks.decide(self._call_name, value, judge, math.inf)

    def on_first(self, work: Callable[[], T]) -> T:
        """Runs `work` on rank 0 once all have arrived. Each gets its result or exception."""
        return self.agree(None, lambda _: work())

    @contextlib.contextmanager
    def on_each(self) -> Iterator[None]:
        """A block that no rank leaves before all have run it. One rank's error is raised on all."""
        try:
            yield
        except Exception as error:
            with contextlib.suppress(Exception):
                self.agree(portable(error), _raise_any)
            raise
        self.agree(None, _raise_any)

    def channel(self) -> "Channel | None":
        """A new one, unless this process is on its own."""
        if self.ranks is None:
            return None
        return Channel(self.ranks.apart(self.on_first(self.ranks.new_tag)), self._call_name)


class Channel:
    """The messages of one save or restore. They may be sent on any thread, beside training's."""

    def __init__(self, ranks: Ranks, call_name: str) -> None:
        self.ranks = ranks
        self._call_name = call_name
        self._failure: Exception | None = None  # All ranks know of it, and so none meets again.

    def parallel(self) -> Parallel:
        return Parallel(self.ranks.rank, self.ranks.size, self._meet)

    @contextlib.contextmanager
    def sharing_failure(self) -> Iterator[None]:
        """If the block fails, so does what the other ranks next wait for on this channel."""
        try:
            yield
        except Exception as error:
            with contextlib.suppress(Exception):
                self._meet(portable(error))
            raise

    def finish(self) -> None:
        """Waits until every rank has succeeded, or raises the error of one that has not."""
        self._meet(None)

    def _meet(self, report: bytes | Exception | None) -> list[bytes]:
        if self._failure is not None:
            raise self._failure
        try:
            return self.ranks.decide(self._call_name, report, self._messages_in, math.inf)
        except Exception as error:
            self._failure = error
            raise

    def _messages_in(self, reports: list[Any]) -> list[bytes]:
        _raise_any(reports)
        messages = [report for report in reports if report is not None]
        if 0 < len(messages) < len(reports):
            raise FailedPreconditionError(
                f"rank {reports.index(None)} finished {self._call_name} before the others; "
                "all ranks must give it the same arguments"
            )
        return messages


def _raise_any(reports: list[Any]) -> None:
    for rank, report in enumerate(reports):
        if isinstance(report, Exception):
            if rank != 0:
                vars(report).setdefault("__notes__", []).append(f"embank: raised on rank {rank}")
            raise report

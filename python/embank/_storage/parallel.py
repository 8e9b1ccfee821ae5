"""The ranks that share the files of one save or restore."""

import dataclasses
import importlib
import os
import sys
from collections.abc import Callable, Sequence

from embank._errors import FailedPreconditionError, InvalidArgumentError, InvalidTypeError
from embank._files import whole_number


@dataclasses.dataclass(frozen=True)
class Parallel:
    """A rank's place among those that share a save or a restore. All succeed, or all fail.

    Each rank makes the same call, on a client of its own, and must see the same folder.

    Attributes:
        rank: From 0 to `world_size - 1`. Rank 0's `extra` is saved.
        all_gather: Takes this rank's message, and returns every rank's, in order of rank. It should
            raise if a rank stays away. `save_async` calls it on another thread.
    """

    rank: int
    world_size: int
    all_gather: Callable[[bytes], Sequence[bytes]]

    def __post_init__(self) -> None:
        for name in ("rank", "world_size"):
            object.__setattr__(self, name, whole_number(name, getattr(self, name)))
        if not 0 <= self.rank < self.world_size:
            raise InvalidArgumentError(f"rank {self.rank} is out of range [0, {self.world_size})")
        if not callable(self.all_gather):
            raise InvalidTypeError(f"all_gather must be a function, not {self.all_gather!r}")


def ranks_for(client: object, parallel: Parallel | bool | None) -> Parallel | None:
    """What `parallel=` stands for. With True it may be a collective of torch.distributed."""
    if isinstance(parallel, Parallel):
        return parallel
    if not isinstance(parallel, bool | None):
        raise InvalidTypeError(f"parallel must be a bool or an embank.Parallel, not {parallel!r}")
    if not parallel:
        return None
    distributed = getattr(sys.modules.get("torch"), "distributed", None)
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        # By name, because embank.torch is built on this package.
        ranks: Parallel | None = importlib.import_module("embank.torch").parallel(client)
        return ranks
    world_size = os.environ.get("WORLD_SIZE", "").strip()
    if world_size.isdecimal() and int(world_size) > 1:
        raise FailedPreconditionError(
            f"parallel=True finds no process group, though WORLD_SIZE is {world_size}; call "
            "torch.distributed.init_process_group() first, or give an embank.Parallel"
        )
    return None

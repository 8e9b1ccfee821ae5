"""A model's dense state and its tables, in one checkpoint."""

import io
import math
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import torch

from embank._client import Client
from embank._errors import FailedPreconditionError, InvalidArgumentError, InvalidTypeError
from embank._files import FilePath
from embank.torch._base import table_modules
from embank.torch._ranks import current_ranks

_FORMAT = 1

T = TypeVar("T")


class Stateful(Protocol):
    """An optimizer, a scheduler or a scaler."""

    def state_dict(self) -> Any: ...

    def load_state_dict(self, state_dict: Any, /) -> Any: ...


def save(
    path: FilePath,
    model: torch.nn.Module,
    *others: Stateful,
    extra: Any = None,
    keep_last: int | None = None,
    progress: bool | None = None,
) -> None:
    """Saves all the cluster's tables, the model's `state_dict()` and the others', in one commit.

    Under `torch.distributed` every rank must call it, and rank 0's state is saved.

    Args:
        others: Optimizers, schedulers and scalers.
        extra: Tensors, numbers and text, in lists and dicts, which `restore` returns.
        keep_last, progress: As for `Client.save`.
    """
    client = _client_of(model)

    def write() -> None:
        states = [one.state_dict() for one in (_unwrapped(model), *_flat(others))]
        file = io.BytesIO()
        torch.save({"embank.torch": _FORMAT, "states": states, "extra": extra}, file)
        try:  # Find out now whether it can be read back.
            _read(file.getvalue())
        except InvalidArgumentError as error:
            problem = "the state or `extra` holds more than tensors, numbers, text, lists and dicts"
            raise InvalidTypeError(f"{problem}, and could not be restored") from error
        client.save(path, file.getvalue(), keep_last=keep_last, progress=progress)

    client.flush()
    _on_first_rank("embank.torch.save()", client, write)


def restore(
    path: FilePath, model: torch.nn.Module, *others: Stateful, progress: bool | None = None
) -> Any:
    """Restores what `save` wrote, given the same objects in the same order, and returns `extra`.

    Under `torch.distributed` every rank must call it.
    """
    state = restore_tables(path, _client_of(model), progress=progress)
    return load_state(state, model, *others)


def restore_tables(path: FilePath, client: Client, *, progress: bool | None = None) -> bytes:
    """The first half of `restore`, which needs no model. It returns what `load_state` takes.

    A new process cannot open tables on a cluster that has lost a shard. So it calls this, then
    builds its model, and then calls `load_state`. Under `torch.distributed` every rank must call
    it, and only rank 0 reads `path`.
    """
    client._connection.abandoned.discard()
    state = _on_first_rank(
        "embank.torch.restore()", client, lambda: client.restore(path, progress=progress)
    )
    if (ranks := current_ranks()) and ranks.rank != 0:
        client.reconnect()
    return state


def load_state(state: bytes, model: torch.nn.Module, *others: Stateful) -> Any:
    """The second half of `restore`, for what `restore_tables` or `Client.restore` returned."""
    saved = _read(state)
    targets = [_unwrapped(model), *_flat(others)]
    if len(saved["states"]) != len(targets):
        raise InvalidArgumentError(
            f"the checkpoint has the state of a model and {len(saved['states']) - 1} more, but "
            f"{len(targets) - 1} more were given"
        )
    for module in table_modules([model]):
        module._prefetched.clear()
        module._gradient.clear()
        module.table._refreshed()  # Fails if the restored table is not the model's.
    for target, one in zip(targets, saved["states"], strict=True):
        target.load_state_dict(one)
    return saved["extra"]


def _read(state: bytes) -> dict[str, Any]:
    try:  # With weights_only, a checkpoint cannot run code.
        saved = torch.load(io.BytesIO(state), map_location="cpu", weights_only=True)
        version = saved["embank.torch"]
    except MemoryError:
        raise
    except Exception as error:  # Foreign bytes make the unpickler raise nearly anything.
        raise InvalidArgumentError("the checkpoint was not written by embank.torch.save") from error
    if version > _FORMAT:
        raise FailedPreconditionError("the checkpoint is from a newer embank; upgrade this one")
    return dict(saved)


def _unwrapped(model: torch.nn.Module) -> torch.nn.Module:
    """Strips DistributedDataParallel, so that a checkpoint loads with or without it."""
    return model.module if isinstance(model, torch.nn.parallel.DistributedDataParallel) else model


def _flat(others: tuple[Any, ...]) -> list[Stateful]:
    lists = (one if isinstance(one, list | tuple) else [one] for one in others)
    return [item for one in lists for item in one]


def _client_of(model: torch.nn.Module) -> Client:
    clients: set[Client] = {module.table.client for module in table_modules([model])}
    if len(clients) != 1:
        raise InvalidArgumentError(
            f"the model's embank.torch modules must share one client, but they have {len(clients)}"
        )
    return clients.pop()


def _on_first_rank(call_name: str, client: Client, work: Callable[[], T]) -> T:
    """Runs `work` on rank 0 once all ranks have arrived. Each gets its result or exception."""
    ranks = current_ranks()
    if ranks is None:
        return work()
    ranks.meet(call_name, client._connection.timeout)
    # Rank 0's own calls have deadlines, and its death ends the wait.
    return ranks.decide(call_name, None, lambda _: work(), math.inf)

"""Loading the dense state into a model and its optimizers, wholly or not at all."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import torch
from torch.nn.parameter import is_lazy

from embank._errors import InvalidArgumentError
from embank.torch._base import TableModule
from embank.torch._checkpoints.keys import with_keys_of
from embank.torch._checkpoints.stored import Stored, map_tensors
from embank.torch._sharded import is_sharded, refuse_fsdp1, spread_like

# What PyTorch's optimizers keep in the shape of the parameter.
_MOMENTS = ("exp_avg", "exp_avg_sq", "momentum_buffer", "square_avg", "sum")


class Stateful(Protocol):
    """An optimizer, a scheduler or a scaler."""

    def state_dict(self) -> Any: ...

    def load_state_dict(self, state_dict: Any, /) -> Any: ...


def parts_of(model: torch.nn.Module, others: Iterable[Any]) -> list[Stateful]:
    """All that has a state in a checkpoint, in its order there."""
    if isinstance(model, torch.nn.parallel.DistributedDataParallel):
        model = model.module
    lists = (one if isinstance(one, list | tuple) else [one] for one in others)
    parts: list[Stateful] = [model, *(item for one in lists for item in one)]
    refuse_fsdp1(one for one in parts if isinstance(one, torch.nn.Module))
    return parts


class DenseLoad:
    """A checkpoint's states, matched to the objects that are to get them.

    Attributes:
        rows: The weights of layers that were PyTorch's own when saved, and are now over a table.
            They are checked, but left to the caller to write.
    """

    def __init__(
        self, stored: Stored, model: torch.nn.Module, others: Iterable[Any], *, weights_only: bool
    ) -> None:
        parts = parts_of(model, () if weights_only else others)
        states = stored.states[:1] if weights_only else stored.states
        if len(states) != len(parts):
            raise InvalidArgumentError(
                f"the checkpoint has the state of a model and {len(states) - 1} more, but "
                f"{len(parts) - 1} more were given"
            )
        self.rows: dict[TableModule, torch.Tensor] = {}
        self._sharded = any(map(is_sharded, model.state_dict().values()))
        self._loads = [
            (part, self._fitted(part, state)) for part, state in zip(parts, states, strict=True)
        ]

    @contextlib.contextmanager
    def undone_on_failure(self) -> Iterator[None]:
        """If the block fails, every object gets back the state that it had before.

        Only loading a state shows whether an object takes it, so the block calls `load` first.
        """
        with contextlib.ExitStack() as undo:
            for part, _ in self._loads:
                undo.callback(_way_back(part))
            yield
            undo.pop_all()

    def load(self) -> None:
        for part, state in self._loads:
            if isinstance(part, torch.optim.Optimizer):
                _load_optimizer(part, state)
            else:
                part.load_state_dict(state)

    def _fitted(self, part: Stateful, state: Any) -> Any:
        if isinstance(part, torch.optim.Optimizer):
            return state
        if not isinstance(part, torch.nn.Module):
            return _spread_as(part.state_dict(), state) if self._sharded else state
        own = part.state_dict()
        state = with_keys_of(own, state)
        for path, module in part.named_modules(remove_duplicate=False):
            key = f"{path}.weight".lstrip(".")
            if isinstance(module, TableModule) and key in state:
                module._check_rows(state[key], key)
                self.rows[module] = state.pop(key)
        return _spread_as(own, state)


def _spread_as(own: Any, saved: Any) -> Any:
    """`saved`, with this rank's part of each tensor where the state `own` has a DTensor."""
    if is_sharded(own) and isinstance(saved, torch.Tensor):
        return spread_like(saved, own)
    if isinstance(own, dict) and isinstance(saved, dict):
        for key in saved.keys() & own.keys():
            saved[key] = _spread_as(own[key], saved[key])
    elif isinstance(own, list) and isinstance(saved, list) and len(own) == len(saved):
        return list(map(_spread_as, own, saved))
    return saved


def _load_optimizer(optimizer: torch.optim.Optimizer, state: Any) -> None:
    """PyTorch alone would accept another optimizer's state, and fail only in the next step."""
    kind = type(optimizer).__name__
    advice = "pass what was saved, in the same order, or use weights_only=True"
    if _loads_as_usual(optimizer) and not (isinstance(state, dict) and "param_groups" in state):
        raise InvalidArgumentError(
            f"the checkpoint has no optimizer's state in the place of {kind}; {advice}"
        )
    defaults = getattr(optimizer, "defaults", {})  # A wrapper of optimizers may have none.
    settings = [group.keys() & defaults.keys() for group in optimizer.param_groups]
    optimizer.load_state_dict(state)
    for group, needed in zip(optimizer.param_groups, settings, strict=False):
        if missing := sorted(needed - group.keys()):
            raise InvalidArgumentError(
                f"the state saved in the place of {kind} lacks its setting {missing[0]!r}, and so "
                f"is another optimizer's; {advice}"
            )
    built_in = type(optimizer).__module__.startswith("torch.optim.")
    for parameter, entries in getattr(optimizer, "state", {}).items():
        if not isinstance(parameter, torch.Tensor) or not isinstance(entries, dict):
            continue
        for name, value in entries.items():
            if not isinstance(value, torch.Tensor):
                continue
            if built_in and name in _MOMENTS and value.shape != parameter.shape:
                raise InvalidArgumentError(
                    f"the checkpoint gives {kind}'s {name!r} the shape {tuple(value.shape)} "
                    f"for a parameter of {tuple(parameter.shape)}; {advice}"
                )
            if is_sharded(parameter) and value.ndim > 0 and not is_sharded(value):
                entries[name] = spread_like(value, parameter)


def _loads_as_usual(part: Stateful) -> bool:
    """Whether it is an optimizer with PyTorch's own `load_state_dict`."""
    return getattr(type(part), "load_state_dict", None) is torch.optim.Optimizer.load_state_dict


def _way_back(part: Stateful) -> Callable[[], object]:
    """What gives `part` its present state again."""
    if isinstance(part, torch.nn.Module):
        state = part.state_dict()
        for key in [key for key, value in state.items() if is_lazy(value)]:
            del state[key]
        return functools.partial(part.load_state_dict, map_tensors(state, _copy), strict=False)
    if _loads_as_usual(part):
        # That replaces the tensors rather than writing to them, so they need no copy.
        return functools.partial(part.load_state_dict, part.state_dict())
    try:
        state = copy.deepcopy(part.state_dict())
    except RuntimeError:  # As from a ZeroRedundancyOptimizer, which has only a share of its state.
        return lambda: None
    if isinstance(part, torch.optim.lr_scheduler.LRScheduler):
        return functools.partial(_reset_scheduler, part, state, set(vars(part)))
    return functools.partial(part.load_state_dict, state)


def _reset_scheduler(scheduler: Stateful, state: Any, attributes: set[str]) -> None:
    """A scheduler makes an attribute of whatever it is given."""
    for name in vars(scheduler).keys() - attributes:
        delattr(scheduler, name)
    scheduler.load_state_dict(state)


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    """On the host where possible, since a GPU may have no room for a second model."""
    return tensor.clone() if is_sharded(tensor) or tensor.is_meta else tensor.to("cpu", copy=True)

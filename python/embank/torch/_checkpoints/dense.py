"""Loading the dense state into a model and its optimizers, wholly or not at all."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol

import torch
from torch.nn.parameter import is_lazy

from embank._errors import InvalidArgumentError
from embank._specs import about
from embank.torch._base import TableModule
from embank.torch._checkpoints.keys import with_keys_of
from embank.torch._checkpoints.stored import Stored, map_tensors
from embank.torch._distributed.sharded import is_sharded, refuse_fsdp1, spread_like
from embank.torch._identity import drop_stamps, without_stamps
from embank.torch._training.groups import for_table, is_table, places_in, with_dense_places
from embank.torch._training.optimizer import Optimizer

# What PyTorch's optimizers keep in the shape of the parameter.
_MOMENTS = ("exp_avg", "exp_avg_sq", "momentum_buffer", "square_avg", "sum")

# The lists in the states of PyTorch's schedulers: those with an item for each group, and the rest.
_GROUP_LISTS = ("base_lrs", "_last_lr", "lr_lambdas", "min_lrs", "max_lrs")
_OTHER_LISTS = ("_milestones", "_schedule_phases")

_ADVICE = "pass what was saved, in the same order, or use weights_only=True"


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


def dense_state_of(part: Stateful) -> Any:
    """Without the tables' identities and steps, which a checkpoint has beside their rows."""
    with without_stamps():
        return part.state_dict()


class DenseLoad:
    """A checkpoint's states, matched to the objects that are to get them.

    `restored` gives each saved table that is restored its name in the cluster, if that is known.

    Attributes:
        rows: The weights of layers that were PyTorch's own when saved, and are now over a table.
            They are checked, but left to the caller to write.
    """

    def __init__(
        self,
        stored: Stored,
        model: torch.nn.Module,
        others: Iterable[Any],
        *,
        weights_only: bool,
        restored: Mapping[str, str] | None = None,
    ) -> None:
        parts = parts_of(model, () if weights_only else others)
        states = stored.states[:1] if weights_only else stored.states
        if len(states) != len(parts):
            raise InvalidArgumentError(
                f"the checkpoint has the state of a model and {len(states) - 1} more, but "
                f"{len(parts) - 1} more were given"
            )
        states = list(states)
        for position, part in enumerate(parts):
            if isinstance(part, Optimizer):
                _match_groups(part, position, parts, states, restored)
        self.rows: dict[TableModule, torch.Tensor] = {}
        self._sharded = any(map(is_sharded, dense_state_of(model).values()))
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
            try:
                if isinstance(part, torch.optim.Optimizer):
                    _load_optimizer(part, state)
                elif isinstance(part, torch.optim.lr_scheduler.LRScheduler):
                    _load_scheduler(part, state)
                else:
                    part.load_state_dict(state)
            except KeyError as error:
                raise InvalidArgumentError(
                    f"the state saved in the place of {type(part).__name__} lacks {error}; "
                    f"{_ADVICE}"
                ) from error

    def _fitted(self, part: Stateful, state: Any) -> Any:
        if isinstance(part, torch.optim.Optimizer):
            return state
        if not isinstance(part, torch.nn.Module):
            return _spread_as(part.state_dict(), state) if self._sharded else state
        own = dense_state_of(part)
        state = with_keys_of(own, state)
        drop_stamps(state, keep=own)
        for path, module in part.named_modules(remove_duplicate=False):
            key = f"{path}.weight".lstrip(".")
            if isinstance(module, TableModule) and key in state:
                module._check_rows(state[key], key)
                self.rows[module] = state.pop(key)
        return _spread_as(own, state)


def _match_groups(
    optimizer: Optimizer,
    position: int,
    parts: list[Stateful],
    states: list[Any],
    restored: Mapping[str, str] | None,
) -> None:
    """Puts the saved groups in the order of the optimizer's tables, in its schedulers' states too.

    A table that is not restored keeps its group, unless a scheduler goes back to the checkpoint:
    many derive each rate from the last one, which must then be the saved one.
    """
    state = states[position]
    if not (isinstance(state, dict) and "param_groups" in state):
        raise InvalidArgumentError(
            f"the checkpoint has no optimizer's state in the place of Optimizer; {_ADVICE}"
        )
    saved, own = state["param_groups"], optimizer.param_groups
    names = [group["table"] for group in own if is_table(group)]
    schedulers = [
        i for i, part in enumerate(parts) if getattr(part, "optimizer", None) is optimizer
    ]
    by_name: dict[str | None, int] = {
        group["table"]: place for place, group in enumerate(saved) if "table" in group
    }
    places: list[int | None]
    if restored is None or not by_name or len(by_name) < sum(map(is_table, saved)):
        places = list(places_in(saved, own))
    else:
        sources = {new: old for old, new in restored.items()}
        places = [by_name.get(sources.get(name, name if schedulers else None)) for name in names]
        if (filled := sorted(sources.keys() & names)) and set(places) == {None}:
            problem = "the state saved in the place of its Optimizer is for other tables"
            raise InvalidArgumentError(about(filled[0], f"{problem}; {_ADVICE}"))
        places = with_dense_places(places, saved, own)
    if schedulers and None in places:
        problem = (
            "the checkpoint has no rate for it, so the scheduler cannot resume; give the table an "
            "embank.torch.Optimizer of its own that is not restored, or use weights_only=True"
        )
        raise InvalidArgumentError(about(own[places.index(None)]["table"], problem))
    groups = [
        {**group, "params": [0]} if place is None else for_table(saved[place], group)
        for place, group in zip(places, own, strict=True)
    ]
    states[position] = {**state, "param_groups": groups}
    if places != list(range(len(saved))):
        for scheduler in schedulers:
            states[scheduler] = _reordered(states[scheduler], places, len(saved))


def _reordered(state: Any, places: list[Any], groups: int) -> Any:
    """The state of a scheduler of that many groups, for the groups at `places`."""
    if not isinstance(state, dict):
        return state
    changed = dict(state)
    for key, value in state.items():
        if key == "_schedulers":
            changed[key] = [_reordered(inner, places, groups) for inner in value]
        elif isinstance(value, list | tuple) and len(value) == groups and key not in _OTHER_LISTS:
            if key not in _GROUP_LISTS:
                raise InvalidArgumentError(
                    f"the scheduler's {key!r} may have an item for each table, but the tables or "
                    "their order have changed; build the model as saved, or use weights_only=True"
                )
            changed[key] = [value[place] for place in places]
    return changed


def _load_scheduler(scheduler: Stateful, state: Any) -> None:
    """PyTorch alone would accept any dict."""
    own = scheduler.state_dict()
    if isinstance(own, dict) and isinstance(state, dict) and own and not own.keys() & state.keys():
        kind = type(scheduler).__name__
        raise InvalidArgumentError(
            f"the checkpoint has no scheduler's state in the place of {kind}; {_ADVICE}"
        )
    scheduler.load_state_dict(state)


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
    whole = optimizer
    optimizer = (whole.dense if isinstance(whole, Optimizer) else None) or whole
    kind = type(optimizer).__name__
    if _loads_as_usual(optimizer) and not (isinstance(state, dict) and "param_groups" in state):
        raise InvalidArgumentError(
            f"the checkpoint has no optimizer's state in the place of {kind}; {_ADVICE}"
        )
    defaults = getattr(optimizer, "defaults", {})  # A wrapper of optimizers may have none.
    settings = [group.keys() & defaults.keys() for group in optimizer.param_groups]
    whole.load_state_dict(state)
    for group, needed in zip(optimizer.param_groups, settings, strict=False):
        if missing := sorted(needed - group.keys()):
            raise InvalidArgumentError(
                f"the state saved in the place of {kind} lacks its setting {missing[0]!r}, and so "
                f"is another optimizer's; {_ADVICE}"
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
                    f"for a parameter of {tuple(parameter.shape)}; {_ADVICE}"
                )
            if is_sharded(parameter) and value.ndim > 0 and not is_sharded(value):
                entries[name] = spread_like(value, parameter)


def _loads_as_usual(part: object) -> bool:
    """Whether it is an optimizer with PyTorch's own `load_state_dict`."""
    return getattr(type(part), "load_state_dict", None) is torch.optim.Optimizer.load_state_dict


def _way_back(part: Stateful) -> Callable[[], object]:
    """What gives `part` its present state again."""
    if isinstance(part, torch.nn.Module):
        state = dense_state_of(part)
        for key in [key for key, value in state.items() if is_lazy(value)]:
            del state[key]
        return functools.partial(part.load_state_dict, map_tensors(state, _copy), strict=False)
    if _loads_as_usual(part.dense if isinstance(part, Optimizer) else part):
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

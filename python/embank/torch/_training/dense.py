"""The dense optimizer that an `Optimizer` stands for."""

import functools
import inspect
import itertools
import weakref
from collections.abc import Callable
from typing import Any

import torch

from embank._errors import InvalidArgumentError, InvalidTypeError
from embank._specs import SGD, STATE_IS_KEPT
from embank._table import Table
from embank.torch._gradient import Leaf, TableGradient
from embank.torch._training.groups import Group, in_order, is_table

# The dense optimizers that have taken a step or loaded a state.
_under_way: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()


def check_dense(dense: torch.optim.Optimizer) -> None:
    if not isinstance(dense, torch.optim.Optimizer):
        raise InvalidTypeError(
            "dense must be an optimizer such as torch.optim.AdamW(model.parameters()), not a "
            f"{type(dense).__name__}"
        )
    if "_optimizer_load_state_dict_post_hooks" not in vars(dense):
        raise InvalidTypeError(
            f"{type(dense).__name__} only wraps other optimizers; give dense= one from "
            "torch.optim, which may have several parameter groups"
        )
    if any(is_table(group) or Leaf in map(type, group["params"]) for group in dense.param_groups):
        raise InvalidArgumentError(
            'dense must hold only parameters, and no group with the key "table"; give all the '
            "modules with tables to one embank.torch.Optimizer"
        )
    closure = inspect.signature(type(dense).step).parameters.get("closure")
    if closure is not None and closure.default is closure.empty:
        raise InvalidArgumentError(
            f"{type(dense).__name__} evaluates the model several times in a step, which a table "
            "cannot follow; freeze the tables, and use it on its own"
        )


class Dense:
    """Keeps `whole` and `dense` on the same groups and state, whichever a program changes.

    A group stays at its position in `whole`, because schedulers go by that.
    """

    def __init__(
        self,
        whole: torch.optim.Optimizer,
        dense: torch.optim.Optimizer,
        tables: dict[TableGradient, Table],
    ) -> None:
        self._whole, self._dense, self._tables = weakref.proxy(whole), dense, tables
        self._is_stepping = False
        self._first_rates: list[float] | None = None
        whole.defaults, whole.state = dense.defaults, dense.state
        whole.param_groups[:0] = dense.param_groups
        self._shared_groups, self._shared_state = list(dense.param_groups), dense.state
        for hook in (
            dense.register_load_state_dict_post_hook(lambda _: self._note_load()),
            dense.register_step_pre_hook(lambda *_: self._check_caller()),
        ):
            weakref.finalize(whole, hook.remove)
        # There is no hook for this. A scheduler replaces `step` in the same way.
        vars(dense)["zero_grad"] = functools.partial(
            _zero_both, dense.zero_grad, weakref.ref(whole)
        )

    def before_step(self) -> None:
        """Warns of what has been done to the dense groups alone."""
        self._synchronize()
        groups = self._whole.param_groups
        rates = [float(group["lr"]) for group in groups]
        self._first_rates = first = self._first_rates or rates
        is_new = self._dense not in _under_way
        if not is_new and rates[0] == first[0]:
            return
        places = [place for place, group in enumerate(groups) if is_table(group)]
        for place, (gradient, table) in zip(places, self._tables.items(), strict=True):
            if gradient.leaf.gathered is None:
                continue
            has_state = not isinstance(table.optimizer, SGD) and table._known_step() > 0
            if is_new and gradient.steps and has_state:
                gradient.warn_once(STATE_IS_KEPT)
            is_fixed = rates[place] == first[place] and "initial_lr" not in groups[place]
            if is_fixed and rates[0] != first[0]:
                gradient.warn_once(
                    "the dense rate has changed, and its own has not; give the scheduler the "
                    "embank.torch.Optimizer, or set the rate in all of that one's groups"
                )
        _under_way.add(self._dense)

    def step(self) -> None:
        self._is_stepping = True
        try:
            self._dense.step()
        finally:
            self._is_stepping = False

    def state_dict(self) -> dict[str, Any]:
        self._synchronize()
        state = self._dense.state_dict()
        packed = iter(state["param_groups"])
        numbers = itertools.count(sum(len(group["params"]) for group in state["param_groups"]))
        groups = [
            {**group, "params": [next(numbers)]} if is_table(group) else next(packed)
            for group in self._whole.param_groups
        ]
        return {**state, "param_groups": groups}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._synchronize()
        own = self._whole.param_groups
        groups = in_order(state["param_groups"], own)
        others = list(itertools.filterfalse(is_table, groups))
        self._dense.load_state_dict({**state, "param_groups": others})
        own[:] = [
            {**saved, "params": group["params"]} if is_table(group) else group
            for saved, group in zip(groups, own, strict=True)
        ]
        self._note_load()

    def add_param_group(self, group: Group) -> None:
        self._synchronize()
        self._dense.add_param_group(group)
        self._synchronize()

    def _synchronize(self) -> None:
        whole, dense = self._whole, self._dense
        own = list(itertools.filterfalse(is_table, whole.param_groups))
        if list(map(id, own)) != list(map(id, self._shared_groups)):
            dense.param_groups[:] = own
        if whole.state is not self._shared_state:
            dense.state = whole.state
            _under_way.discard(dense)
        theirs = iter(dense.param_groups)
        groups: list[Group | None] = [
            group if is_table(group) else next(theirs, None) for group in whole.param_groups
        ]
        whole.param_groups[:] = [*filter(None, groups), *theirs]
        whole.state = self._shared_state = dense.state
        self._shared_groups = list(dense.param_groups)

    def _note_load(self) -> None:
        self._synchronize()
        self._first_rates = None
        _under_way.add(self._dense)

    def _check_caller(self) -> None:
        for gradient in () if self._is_stepping else self._tables:
            if gradient.leaf.gathered is not None:
                gradient.warn_once(
                    "a step of the dense optimizer does not train it; step the "
                    "embank.torch.Optimizer, which stands for both"
                )


def _zero_both(zero_dense: Callable[..., None], whole: Any, *args: Any, **kwargs: Any) -> None:
    zero_dense(*args, **kwargs)
    for gradient in () if whole() is None else whole()._sender.tables:
        gradient.clear()

"""Idioms that go through `model.parameters()`, which cannot hold a table.

That call does visit each module. The stack then shows what the parameters are wanted for, and the
table either follows or speaks up.
"""

import dis
import functools
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import Any

import torch

from embank._integration.callers import frames
from embank.torch._gradient import CLIPPING_MODULE, TableGradient

_WALKS = ("named_modules", "_named_members", "named_parameters", "parameters")
_COMPREHENSIONS = ("<listcomp>", "<genexpr>")
_CLIPPERS = frozenset(("clip_grad_norm_", "clip_grad_value_"))

_FREEZING = (
    "call requires_grad_(False) on its module to freeze it, or requires_grad_(True) to say that "
    "it should train"
)
_CLIPPING = (
    "clipping model.parameters() leaves its gradient out; use "
    "embank.torch.clip_grad_norm_(model, …) or embank.torch.clip_grad_value_, or embank's callback "
    "or hooks for your trainer"
)


def notice_walk(module: Any, caller: FrameType) -> None:
    """`caller` has asked a table's module for its parameters or its modules."""
    wants_parameters = False
    for user in frames(caller):
        if user.f_code.co_name not in _WALKS:
            break
        wants_parameters |= user.f_code.co_name == "named_parameters"
    if not wants_parameters:
        return
    code, gradient = user.f_code, module._gradient
    sets = _set_in_loop(code, user.f_lasti)
    if code is torch.nn.Module.requires_grad_.__code__:
        module.weight._follow(user.f_locals["requires_grad"])
        module._missed_a_freeze = False
    elif code is torch.nn.Module.zero_grad.__code__:
        _zero_grad(module)
    elif code.co_name == "update_parameters":  # Of AveragedModel, and of Lightning's own.
        if gradient.leaf.requires_grad or module.weight.requires_grad:
            gradient.warn_once(
                "its rows are not averaged, so an AveragedModel has the latest ones; average "
                "embank.torch.to_local(model) instead"
            )
    elif "requires_grad" in sets:
        module._missed_a_freeze = True
    elif gradient.leaf.gathered is not None:
        gradient.leaf.missed_an_edit |= "grad" in sets
        _notice_clipping(gradient, user)


def _zero_grad(module: Any) -> None:
    gradient = module._gradient
    if gradient.leaf.gathered is None or module._copied_at is not None:
        return
    if gradient.leaf.is_beside_dense:
        gradient.clear()
    else:  # A program with two optimizers may count on the gradient being kept.
        gradient.warn_once(
            "zero_grad() on a parent module leaves its gradient, which the next step will apply; "
            "call that on the embank.torch.Optimizer, or give the Optimizer dense="
        )


def _notice_clipping(gradient: TableGradient, user: FrameType) -> None:
    user = next((one for one in frames(user) if one.f_code.co_name not in _COMPREHENSIONS), user)
    if user.f_globals.get("__name__") == CLIPPING_MODULE:
        gradient.warn_once(_CLIPPING)
    elif _CLIPPERS & {user.f_code.co_name, *user.f_code.co_names}:  # It may be embank's.
        gradient.leaf.may_miss_clipping = True


@functools.lru_cache(maxsize=256)
def _set_in_loop(code: CodeType, offset: int) -> frozenset[str]:
    """The attributes that the body of the `for` loop at `offset` sets, if a loop is there."""
    steps = [one for one in dis.get_instructions(code) if one.opname != "EXTENDED_ARG"]
    loops = [one for one in steps if one.opname == "FOR_ITER" and abs(one.offset - offset) <= 2]
    return frozenset(
        one.argval.removesuffix("_")
        for loop in loops
        for one in steps
        if loop.offset < one.offset < loop.argval and isinstance(one.argval, str)
        if one.opname == "STORE_ATTR" or one.argval == "requires_grad_"
    )


def neighbours(
    roots: Iterable[torch.nn.Module], kind: type, above: list[torch.nn.Parameter] | None = None
) -> Iterator[tuple[Any, list[torch.nn.Parameter]]]:
    """Each module of that kind, with the parameters of the nearest one around it that has any."""
    for root in roots:
        if isinstance(root, kind):
            yield root, above or []
        elif any(isinstance(one, kind) for one in root.modules()):
            yield from neighbours(root.children(), kind, list(root.parameters()) or above)


def check_step(module: Any, beside: list[torch.nn.Parameter]) -> None:
    """Before a step, warns of what the program seems to have meant for the module's table too."""
    weight, gradient = module._weight, module._gradient
    if gradient.leaf.may_miss_clipping and not gradient.leaf.is_clipped:
        gradient.warn_once(_CLIPPING)
    if weight._is_chosen or (beside and beside[0].requires_grad and not module._missed_a_freeze):
        return
    trains = [parameter.requires_grad for parameter in beside]
    missed = "a loop that sets requires_grad on parameters() does not reach it"
    if not weight.requires_grad:
        if module._missed_a_freeze and all(trains):
            gradient.warn_once(f"{missed}, so it is still frozen; {_FREEZING}")
    elif gradient.leaf.gathered is None:
        return
    elif beside and not any(trains):
        problem = "every parameter beside it is frozen, but it is still being trained"
        gradient.warn_once(f"{problem}; {_FREEZING}")
    elif module._missed_a_freeze:
        gradient.warn_once(f"{missed}, so it is still being trained; {_FREEZING}")

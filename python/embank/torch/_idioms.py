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
from embank.torch._gradient import CLIPPING_MODULE

_WALKS = ("named_modules", "_named_members", "named_parameters", "parameters")
_FREEZING = (
    "so it is still being trained; call requires_grad_(False) on its module to freeze it, or "
    "requires_grad_(True) to say that it should train"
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
    code, gradient, weight = user.f_code, module._gradient, module.weight
    if code is torch.nn.Module.requires_grad_.__code__:
        weight._follow(user.f_locals["requires_grad"])
    elif code is torch.nn.Module.zero_grad.__code__:
        _zero_grad(module)
    elif user.f_globals.get("__name__") == CLIPPING_MODULE:
        if gradient.leaf.gathered is not None:
            gradient.warn_once(
                "clipping model.parameters() leaves its gradient out; use "
                "embank.torch.clip_grad_norm_(model, …) or embank.torch.clip_grad_value_"
            )
    elif code.co_name == "update_parameters":  # Of AveragedModel, and of Lightning's own.
        if gradient.leaf.requires_grad or weight.requires_grad:
            gradient.warn_once(
                "its rows are not averaged, so an AveragedModel has the latest ones; average "
                "embank.torch.to_local(model) instead"
            )
    elif _sets_requires_grad(code):
        module._missed_a_freeze = True


def _zero_grad(module: Any) -> None:
    gradient = module._gradient
    if gradient.leaf.gathered is None or not module.weight.requires_grad:
        return
    if gradient.leaf.is_beside_dense:
        gradient.clear()
    else:  # A program with two optimizers may count on the gradient being kept.
        gradient.warn_once(
            "zero_grad() on a parent module leaves its gradient, which the next step will apply; "
            "call that on the embank.torch.Optimizer, or give the Optimizer dense="
        )


@functools.lru_cache(maxsize=256)
def _sets_requires_grad(code: CodeType) -> bool:
    return any(
        one.argval == "requires_grad_"
        or (one.opname, one.argval) == ("STORE_ATTR", "requires_grad")
        for one in dis.get_instructions(code)
        if isinstance(one.argval, str)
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


def check_freeze(module: Any, beside: list[torch.nn.Parameter]) -> None:
    """Before a step, warns if the program seems to have meant to freeze the module."""
    weight = module._weight
    if weight._is_chosen or (beside and beside[0].requires_grad and not module._missed_a_freeze):
        return
    if not weight.requires_grad:
        return
    if beside and not any(parameter.requires_grad for parameter in beside):
        module._gradient.warn_once(
            f"every parameter beside it is frozen, but it is not, {_FREEZING}"
        )
    elif module._missed_a_freeze:
        module._gradient.warn_once(
            f"a loop that sets requires_grad on parameters() does not reach it, {_FREEZING}"
        )

"""A call of any number of modules: at once, or as an operator in the graph that is being traced."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch

from embank.torch._eager import never_compiled
from embank.torch._lookups.fetch import Use, fetch, fetch_concatenated, prefetch
from embank.torch._lookups.operators import refusal, traced_outputs
from embank.torch._requests import Purpose

Call: TypeAlias = tuple[Any, Sequence[Any]]  # A module, and the arguments of its forward pass.

_APART, _CONCATENATED = Purpose(), Purpose(concatenated=True)


def outputs_of(calls: Sequence[Call]) -> list[torch.Tensor]:
    if calls and _is_traced():
        return _traced(calls, concatenate=False)
    return _eagerly(calls, None)


def concatenated_output_of(names: Sequence[str], calls: Sequence[Call]) -> torch.Tensor:
    return (_traced(calls, concatenate=True) if _is_traced() else _eagerly(calls, names))[0]


@never_compiled
def prefetch_for(calls: Sequence[Call], max_staleness: int, *, concatenate: bool = False) -> None:
    uses = _uses(calls, Purpose(ahead=True, concatenated=concatenate))
    prefetch(uses, max_staleness, concatenate=concatenate)


def _is_traced() -> bool:
    """make_fx and fake tensors are dispatch modes, which see only operators."""
    return torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() > 0


def _traced(calls: Sequence[Call], *, concatenate: bool) -> list[torch.Tensor]:
    parts = [module._traced(*arguments) for module, arguments in calls]
    return traced_outputs(parts, concatenate)


@never_compiled
def _eagerly(calls: Sequence[Call], names: Sequence[str] | None) -> list[torch.Tensor]:
    if torch._C._get_tracing_state() and calls:  # It would keep the example's rows as constants.
        raise refusal(calls[0][0].table.name, "torch.jit.trace, and so ONNX,")
    if names is None:
        return fetch(_uses(calls, _APART))
    return [fetch_concatenated(names, _uses(calls, _CONCATENATED))]


def _uses(calls: Sequence[Call], purpose: Purpose) -> list[Use]:
    return [(module, module._request(*arguments, purpose=purpose)) for module, arguments in calls]

"""A call of any number of modules: at once, or as an operator in the graph that is being traced."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch

from embank.torch._eager import never_compiled
from embank.torch._lookups.fetch import Use, fetch, fetch_concatenated, prefetch
from embank.torch._lookups.operators import refusal, traced_outputs
from embank.torch._requests import Purpose
from embank.torch._transfers import download, resolved

Call: TypeAlias = tuple[Any, Sequence[Any]]  # A module, and the arguments of its forward pass.

_APART, _CONCATENATED = Purpose(), Purpose(concatenated=True)


def outputs_of(calls: Sequence[Call], device: torch.device | None = None) -> list[torch.Tensor]:
    """`device` is where the IDs were, if the caller has brought them to the host."""
    if calls and is_traced():
        return _traced(calls, concatenate=False)
    return _eagerly(calls, None, device)


def concatenated_output_of(
    names: Sequence[str], calls: Sequence[Call], device: torch.device | None = None
) -> torch.Tensor:
    return (_traced(calls, concatenate=True) if is_traced() else _eagerly(calls, names, device))[0]


@never_compiled
def prefetch_for(
    calls: Sequence[Call],
    max_staleness: int,
    device: torch.device | None = None,
    *,
    concatenate: bool = False,
) -> None:
    whole_rows = concatenate or any(module._prefetched.wants_whole_rows for module, _ in calls)
    uses = _uses(calls, Purpose(ahead=True, concatenated=whole_rows), device)
    prefetch(uses, max_staleness, concatenate=concatenate)


def is_traced() -> bool:
    """make_fx and fake tensors are dispatch modes, which see only operators."""
    return torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() > 0


def _traced(calls: Sequence[Call], *, concatenate: bool) -> list[torch.Tensor]:
    parts = [module._traced(*arguments) for module, arguments in calls]
    return traced_outputs(parts, concatenate)


@never_compiled
def _eagerly(
    calls: Sequence[Call], names: Sequence[str] | None, device: torch.device | None
) -> list[torch.Tensor]:
    if torch._C._get_tracing_state() and calls:  # It would keep the example's rows as constants.
        raise refusal(calls[0][0].table.name, "torch.jit.trace, and so ONNX,")
    if names is None:
        return fetch(_uses(calls, _APART, device))
    return [fetch_concatenated(names, _uses(calls, _CONCATENATED, device))]


def _uses(calls: Sequence[Call], purpose: Purpose, device: torch.device | None) -> list[Use]:
    away = {id(one): one for _, arguments in calls for one in arguments if _must_come(one)}
    on_host = dict(zip(away, download(list(away.values())), strict=True)) if away else {}
    uses = []
    for module, arguments in calls:
        place = device_for(module, arguments, purpose, device)
        own = [on_host.get(id(one), one) for one in arguments] if away else arguments
        uses.append((module, module._request(*own, purpose=purpose, device=place)))
    return uses


def device_for(
    module: Any, arguments: Sequence[Any], purpose: Purpose, of_ids: torch.device | None
) -> torch.device | None:
    """Where the module's output is to be, or None for the host."""
    if module.output_device is not None:
        return resolved(module.output_device)
    if arguments and isinstance(ids := arguments[0], torch.Tensor) and not ids.is_cpu:
        return ids.device
    # DistributedDataParallel moves the IDs to the device after they have been prefetched.
    return module._prefetched.device if purpose.ahead and of_ids is None else of_ids


def _must_come(argument: object) -> bool:
    """Whether it is a tensor on a device that the shards need. Learnt weights stay there."""
    return (
        isinstance(argument, torch.Tensor)
        and not argument.is_cpu
        and not argument.is_meta
        and argument.layout is torch.strided
        and not (argument.requires_grad and torch.is_grad_enabled())
    )

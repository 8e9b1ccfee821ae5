"""A copy of a model with PyTorch's own layers, and the rows inside."""

import copy
import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch.utils._pytree import tree_map_only

from embank._errors import InvalidTypeError
from embank._integration.download import download
from embank._table import Table

# Gives a table's module the parameter that stands for it in the copy.
Weights: TypeAlias = Callable[[Any], torch.nn.Parameter]

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_", "_is_full_backward_hook")


def to_local(model: torch.nn.Module) -> torch.nn.Module:
    """Returns a copy of `model` that needs no shards, for ONNX, TorchScript or a fixed snapshot.

    Each embank module becomes PyTorch's or TorchRec's own. Modules over one table share a weight.
    The rows go to the module's `output_device`, or else to the device of the model's first
    parameter. Wrappers of the whole model, from `torch.compile` and DistributedDataParallel, are
    left off.
    """
    if not isinstance(model, torch.nn.Module):
        raise InvalidTypeError(f"expected a torch.nn.Module, not a {type(model).__name__}")
    while isinstance(model, torch.nn.parallel.DistributedDataParallel) or (
        "_orig_mod" in model._modules
    ):
        model = next(model.children())
    device = next((parameter.device for parameter in model.parameters()), "cpu")

    @functools.cache
    def rows_of(table: Table, dtype: torch.dtype, place: Any) -> torch.Tensor:
        return torch.from_numpy(download(table)).to(place, dtype)

    @functools.cache
    def parameter(table: Table, dtype: torch.dtype, place: Any, trains: bool) -> torch.nn.Parameter:
        return torch.nn.Parameter(rows_of(table, dtype, place), trains)

    def weights(module: Any) -> torch.nn.Parameter:
        place = module.output_device or device
        return parameter(module.table, module.weight.dtype, place, module.weight.requires_grad)

    copies: dict[int, Any] = {}
    for module in model.modules():
        _replace(module, weights, copies)
    return copy.deepcopy(model, copies)


def _replace(module: Any, weights: Weights, copies: dict[int, Any]) -> None:
    """Puts the local form of an embank module, after those inside it, where `deepcopy` finds it."""
    if id(module) in copies or not hasattr(type(module), "_to_local"):
        return
    owner = next(kind for kind in type(module).__mro__ if "forward" in vars(kind))
    if not owner.__module__.startswith("embank."):
        raise InvalidTypeError(
            f"to_local would lose the forward pass of {owner.__name__}; let it hold an embank "
            "module, and not derive from one"
        )
    for inner in list(module.modules())[1:]:
        _replace(inner, weights, copies)
    local = copies[id(module)] = module._to_local(weights, lambda inner: copies[id(inner)])
    local.training = module.training
    for name in vars(module):
        if name.startswith(_HOOKS):
            setattr(local, name, copy.copy(getattr(module, name)))
    if getattr(module, "output_device", None) is not None and not local.weight.is_cpu:
        local.register_forward_pre_hook(_move_inputs, with_kwargs=True)


def _move_inputs(local: Any, args: Any, kwargs: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda one: one.to(local.weight.device), (args, kwargs))

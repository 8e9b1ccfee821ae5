"""Tables under Hugging Face's Accelerate.

optimizer = embank.torch.Optimizer(model, dense=torch.optim.AdamW(model.parameters()))
model, optimizer = accelerator.prepare(model, optimizer)
embank.accelerate.register_hooks(accelerator)
"""

import functools
import inspect
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from embank._errors import InvalidArgumentError
from embank.torch._base import TableModule, table_modules
from embank.torch._checkpoints.rows import restore_rows, save_rows_on_main
from embank.torch._idioms import neighbours
from embank.torch._training.clipping import clip_by_norm, clip_by_value, split_parameters

__all__ = ["register_hooks"]

FOLDER = "embank"  # Of the tables, inside each checkpoint.


def register_hooks(accelerator: Any, *, parallel: bool = False) -> None:
    """Makes `save_state`, `load_state` and the clipping of an `Accelerator` cover the tables.

    The tables are those of the models that it has prepared by the time of each call. Every process
    must make those calls, but without `parallel` the main one may save alone.

    Args:
        parallel: Has every process write and read a share of the tables' files.
    """

    def save(models: list[torch.nn.Module], weights: object, folder: str) -> None:
        path, is_main = Path(folder, FOLDER), accelerator.is_main_process
        save_rows_on_main(path, _with_tables(accelerator), is_main=is_main, parallel=parallel)

    def load(models: list[torch.nn.Module], folder: str) -> None:
        if Path(folder, FOLDER).exists():  # Otherwise the model's own state warns, if it differs.
            restore_rows(Path(folder, FOLDER), _with_tables(accelerator), parallel=parallel)

    for handle in vars(accelerator).get("_embank_hooks", ()):
        handle.remove()
    accelerator._embank_hooks = (
        accelerator.register_save_state_pre_hook(save),
        accelerator.register_load_state_pre_hook(load),
    )
    cover_clipping(accelerator)


def cover_clipping(accelerator: Any) -> None:
    """Accelerate has no hook for clipping, so this replaces its two methods."""
    accelerator.clip_grad_norm_ = functools.partial(_clip_grad_norm_, accelerator)
    accelerator.clip_grad_value_ = functools.partial(_clip_grad_value_, accelerator)


def _clip_grad_norm_(
    accelerator: Any, parameters: Iterable[torch.Tensor], max_norm: float, norm_type: float = 2
) -> Any:
    dense, modules = _parts_of(accelerator, parameters)
    if not modules:
        return type(accelerator).clip_grad_norm_(accelerator, dense, max_norm, norm_type)
    accelerator.unscale_gradients()
    return clip_by_norm(dense, modules, max_norm, norm_type)


def _clip_grad_value_(
    accelerator: Any, parameters: Iterable[torch.Tensor], clip_value: float
) -> None:
    dense, modules = _parts_of(accelerator, parameters)
    accelerator.unscale_gradients()
    clip_by_value(dense, modules, clip_value)


def _parts_of(accelerator: Any, parameters: Any) -> tuple[list[torch.Tensor], list[TableModule]]:
    """The dense parameters, and the tables that they would include if those were parameters."""
    scope = inspect.getgeneratorlocals(parameters) if inspect.isgenerator(parameters) else {}
    if isinstance(owner := scope.get("self"), torch.nn.Module) and "recurse" in scope:
        return list(parameters), table_modules([owner])  # It is `owner.parameters()`.
    listed = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
    dense, modules = split_parameters(listed, accelerator._models)
    if len(dense) < len(listed):  # They are an optimizer's, which has the tables.
        return dense, modules
    return dense, _tables_beside(set(dense), accelerator._models)


def _tables_beside(given: set[torch.Tensor], models: list[Any]) -> list[TableModule]:
    """Those whose neighbours are all among the `given` parameters."""
    modules = [
        module
        for module, beside in neighbours(models, TableModule)
        if given.issuperset(one for one in beside if one.requires_grad)
    ]
    trained = [module for module in modules if module.weight.requires_grad]
    if trained and _may_be_of_a_part(given, models):
        for module in trained:
            module._gradient.warn_once(
                "it is clipped too, though this list of parameters may be meant for a part of the "
                "model; pass parameters() of the model or of that part, without making a list"
            )
    return modules


def _may_be_of_a_part(given: set[torch.Tensor], models: list[Any]) -> bool:
    """Whether a module that has no table has all of them."""
    parts = (part for model in models for part in model.modules())
    return any(not table_modules([part]) and given.issubset(part.parameters()) for part in parts)


def _with_tables(accelerator: Any) -> list[torch.nn.Module]:
    if not table_modules(accelerator._models):
        raise InvalidArgumentError(
            "no model with an embank.torch module in it has been through accelerator.prepare"
        )
    return list(accelerator._models)

"""The layer's calls to the shards, as steps of PyTorch's autograd."""

import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import keras
import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from embank._errors import FailedPreconditionError
from embank._integration.callers import calls_of
from embank._specs import about
from embank.keras._optimizers import cautions_about_decay
from embank.keras._trigger import TOKEN
from embank.torch._distributed.ranks import has_ranks
from embank.torch._eager import never_compiled

_layers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # By trigger.
_noted: dict[int, list[tuple[Any, Any]]] = {}  # What the running backward pass has brought.


def set_up(layer: Any) -> None:
    key = id(layer._trigger.value)
    _layers[key] = layer
    layer._trigger.value.register_hook(lambda _: _end_pass(key))
    layer._trigger.value.__class__ = _Stamped


def is_ragged(inputs: Any) -> bool:
    return False


@never_compiled
def rows_of(layer: Any, inputs: Any) -> Any:
    trains = layer.trainable and torch.is_grad_enabled()
    _check_context(layer.table.name, trains)
    if inputs.is_meta:  # Keras is finding the output's shape.
        rows = inputs.new_empty((*inputs.shape, layer.output_dim), dtype=torch.float32)
    else:
        trigger = layer._trigger.value
        rows = _Rows.apply(trigger if trains else trigger.detach(), layer, inputs)
    return keras.ops.cast(rows, layer.compute_dtype)


def run_after(trigger: Any, function: Callable[..., None], numbers: list[Any]) -> None:
    """Calls `function` with the numbers' values."""
    function(*(float(keras.ops.convert_to_numpy(number)) for number in numbers))


class _Rows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, trigger: torch.Tensor, layer: Any, inputs: torch.Tensor) -> torch.Tensor:
        ctx.ids, rows = layer._lookup(keras.ops.convert_to_numpy(inputs))
        ctx.trigger = trigger
        return torch.from_numpy(rows).to(inputs.device)

    @staticmethod
    def backward(ctx: Any, gradients: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        _noted.setdefault(id(ctx.trigger), []).append((ctx.ids, gradients.numpy(force=True)))
        return ctx.trigger.new_full((), float(TOKEN)), None, None


def _end_pass(key: int) -> None:
    layer = _layers[key]
    earlier = layer._trigger.value.grad
    if earlier is None or not earlier:  # `zero_grad` has been called since the last pass.
        layer._forget_own()
    for ids, gradients in _noted.pop(key, ()):
        layer._keep(ids, gradients)


class _Stamped(torch.nn.Parameter):
    """A trigger's value, which is its table's step in a `state_dict()`.

    A model holds its layers' parameters itself, so hooks on the layer would not be called.
    """

    def detach(self) -> torch.Tensor:
        if sys._getframe(1).f_code.co_name == "_save_to_state_dict" and id(self) in _layers:
            return torch.from_numpy(_layers[id(self)]._trigger.numpy())
        return super().detach()

    def copy_(self, other: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
        if sys._getframe(1).f_code.co_name == "_load_from_state_dict" and id(self) in _layers:
            _layers[id(self)]._trigger.load(float(other))
            return self
        return super().copy_(other, non_blocking)


def _trained_by(optimizer: torch.optim.Optimizer) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each layer that has a gradient, with its group."""
    for group in optimizer.param_groups if _layers else ():
        for parameter in group["params"]:
            if id(parameter) in _layers and parameter.grad is not None:
                yield _layers[id(parameter)], group


def _check_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    for layer, group in _trained_by(optimizer):
        if any(scaler.is_enabled() for scaler, _ in calls_of(torch.amp.GradScaler, "step")):
            problem = "a GradScaler would send scaled gradients to the rows; use bfloat16"
            raise FailedPreconditionError(about(layer.table.name, problem))
        for caution in cautions_about_decay(group.get("weight_decay"), layer.table.optimizer):
            layer._warn_once(caution)


def _send_after_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """PyTorch's own optimizers apply no constraint."""
    for layer, group in _trained_by(optimizer):
        run_after(None, layer._send, [layer._trigger.value.grad, group["lr"]])


def _check_context(name: str, trains: bool) -> None:
    if torch._C._get_tracing_state() or torch.compiler.is_compiling():
        problem = "an exported model cannot call the shards; export embank.keras.to_local(model)"
    elif trains and has_ranks():
        problem = "the layer does not average its gradients over ranks; use embank.torch"
    else:
        return
    raise FailedPreconditionError(about(name, problem))


register_optimizer_step_pre_hook(_check_step)
register_optimizer_step_post_hook(_send_after_step)

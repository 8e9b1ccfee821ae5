"""A table's gradient, in the form that PyTorch's scalers, schedulers and clipping work on."""

import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from embank import _native
from embank._arrays import Floats
from embank._errors import FailedPreconditionError, warn_caller
from embank._specs import about
from embank._table import Table
from embank.torch._distributed.ranks import has_ranks
from embank.torch._gathered import Gathered, PooledGrad, ScalerGrad
from embank.torch._transfers import wait_for
from embank.torch._weight import Switch

CLIPPING_MODULE = "torch.nn.utils.clip_grad"
_SCALER_MODULES = ("torch.amp.grad_scaler", "torch.distributed.fsdp.sharded_grad_scaler")

_by_table: weakref.WeakValueDictionary[int, "TableGradient"] = weakref.WeakValueDictionary()
# What the running backward passes have brought so far, where autograd has it.
_noted: dict["TableGradient", list[tuple[_native.Feature, Floats]]] = {}
_awaited: set[Any] = set()  # The streams on which some of that is still on its way to the host.
_lock = threading.RLock()  # Guards those three, and what is gathered for each table.
with torch.inference_mode(False):
    _zero = torch.zeros((), dtype=torch.float32, device="cpu")


def gradient_of(table: Table) -> "TableGradient":
    """The one that all modules over `table` share, as tied modules share a `Parameter`."""
    with _lock:
        found = _by_table.get(table._id)
        if found is None:
            found = _by_table[table._id] = TableGradient(table)
        return found


def note(gradient: "TableGradient", feature: _native.Feature, rows: Floats) -> None:
    """Called in the backward pass, for each lookup."""
    gradient.is_unreached = False
    if not gradient.leaf.switch.is_on:
        return
    with _lock:
        _noted.setdefault(gradient, []).append((feature, rows))


def await_before_gathering(streams: Iterable[Any]) -> None:
    with _lock:
        _awaited.update(streams)


def gather_noted() -> None:
    """Called at its end. It adds what was noted to the tables' gradients, all at once."""
    with _lock:
        wait_for(_awaited)
        _awaited.clear()
        noted = dict(_noted)
        _noted.clear()
        # A scaler has skipped their step. Any other way than `zero_grad` would leave them for ever.
        for skipped in {
            one for table in noted if table.leaf.is_unscaled for one in table.optimizers
        }:
            for leaf in (one for group in skipped.param_groups for one in group["params"]):
                if isinstance(leaf, Leaf) and leaf.is_unscaled:
                    leaf.clear()
        edited = [one for one in noted if one.leaf.missed_an_edit]
        unsent = [one for one in noted if one.leaf.gathered is not None and not one.optimizers]
        _native.add_gradients([(one.leaf.for_adding(), terms) for one, terms in noted.items()])
    for gradient in edited:
        gradient.warn_once(
            "a loop that sets .grad on parameters() does not reach it, so its gradients add up; "
            "use zero_grad() of the embank.torch.Optimizer"
        )
    for gradient in unsent:
        problem = (
            "it gets gradients, but nothing will send them, so it is not being trained; "
            "step an embank.torch.Optimizer(model), or freeze the module"
        )
        warnings.warn(about(gradient.name, problem), stacklevel=1)


class Leaf(torch.Tensor):
    """What an optimizer holds in place of a table: zeros, in the shape of its `.grad`.

    That has a row for each distinct ID. With none it is empty, not None, wherever a GradScaler must
    find it: in an optimizer without dense parameters, and on several ranks.

    Attributes:
        synchronous: Whether its latest optimizer averages it over the ranks, if there are any.
        agree_on_overflow: If that optimizer has dense parameters too, how its ranks do so.
        is_unscaled, is_clipped: What has been done to the gradient.
        missed_an_edit, may_miss_clipping: What seems to have been done to the dense ones alone.
    """

    synchronous = False
    agree_on_overflow: "weakref.WeakMethod[Callable[[bool], bool]] | None" = None
    is_unscaled = is_clipped = missed_an_edit = may_miss_clipping = False
    switch: Switch
    gathered: Gathered | None = None  # None until a backward pass reaches the table.
    _set_aside: Gathered | None = None  # By `.grad = None`, after which one may be assigned again.
    _grad_read: torch.Tensor | None = None  # So that `.grad` is the same object each time.
    _table_name: str
    _width: int

    def __new__(cls, table: Table) -> "Leaf":
        with torch.inference_mode(False):
            leaf = cls._make_subclass(cls, _zero.expand(0, table.dim), True)
        leaf._table_name, leaf._width, leaf.switch = table.name, table.dim, Switch()
        return leaf

    @property
    def is_beside_dense(self) -> bool:
        return self.agree_on_overflow is not None

    @property
    def requires_grad(self) -> bool:
        return self.switch.requires_grad

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self.switch.requires_grad = requires_grad

    def requires_grad_(self, requires_grad: bool = True) -> "Leaf":
        self.requires_grad = requires_grad
        return self

    # It takes its shape only when a program looks, because that takes counting the distinct IDs.
    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            tree_map_only(cls, cls._take_shape, (args, kwargs))
            return func(*args, **kwargs or {})

    def _take_shape(self) -> None:
        with _lock, torch.inference_mode(False):
            self.data = _zero.expand(self._for_same_ids().shape)

    def _for_same_ids(self) -> Gathered:
        return self.gathered or self._set_aside or Gathered(self._width)

    def for_adding(self) -> _native.Gradient:
        self.gathered = self.gathered or Gathered(self._width)
        self._set_aside = self._grad_read = None
        return self.gathered.for_adding()

    def clear(self) -> None:
        self.gathered = self._set_aside = self._grad_read = None
        self.is_unscaled = self.is_clipped = self.missed_an_edit = self.may_miss_clipping = False

    @property
    def grad(self) -> torch.Tensor | None:
        is_averaged = self.synchronous and has_ranks()
        reader = sys._getframe(1).f_globals.get("__name__")
        if (
            reader in _SCALER_MODULES
            and (scale := sys._getframe(1).f_locals.get("inv_scale")) is not None
        ):
            return self._for_scaler(scale.device, is_averaged)
        self.is_clipped |= reader == CLIPPING_MODULE
        if is_averaged and reader == CLIPPING_MODULE:
            self._object_to_clipping()
        with _lock:
            if is_averaged and self.agree_on_overflow is not None:
                if self._grad_read is None:
                    gathered = self.gathered or Gathered(self._width)
                    self._grad_read = PooledGrad(gathered, self.agree_on_overflow())
                return self._grad_read
            if self.gathered is None:
                return None if self.is_beside_dense else _zero.new_empty(0, self._width)
            if self._grad_read is None or not self.gathered.is_pooled:
                self._grad_read = self.gathered.as_grad()
            return self._grad_read

    @grad.setter
    def grad(self, grad: torch.Tensor | None) -> None:
        with _lock:
            if grad is None:
                self._set_aside = self.gathered or self._set_aside
                self.gathered = self._grad_read = None
            elif grad is not self._grad_read:  # As it is after `leaf.grad *= 2`.
                self._assign(grad)

    @grad.deleter
    def grad(self) -> None:
        self.grad = None

    def _for_scaler(self, device: torch.device, is_averaged: bool) -> torch.Tensor | None:
        self.is_unscaled |= self.is_beside_dense
        agree = self.agree_on_overflow() if is_averaged and self.agree_on_overflow else None
        if self.gathered is None and self.is_beside_dense and agree is None:
            return None
        return ScalerGrad(self.gathered, device, agree)

    def _object_to_clipping(self) -> None:
        problem = (
            "torch.nn.utils would clip this rank's gradient, and not the mean of all; use "
            "embank.torch.clip_grad_norm_(model, …), or embank's callback for your trainer"
        )
        if self.is_beside_dense:  # The ranks' dense weights would drift apart.
            raise FailedPreconditionError(about(self._table_name, problem))
        warn_caller(about(self._table_name, problem))

    def _assign(self, grad: torch.Tensor) -> None:
        earlier = self._for_same_ids()
        if (grad.shape, grad.dtype, grad.device) != (earlier.shape, _zero.dtype, _zero.device):
            problem = (
                f"its gradient must stay float32, on the CPU and of the shape {earlier.shape}, "
                "which is a row for each distinct ID; start from its own .grad"
            )
            raise RuntimeError(about(self._table_name, problem))
        if self.gathered or self._set_aside:
            self.gathered, self._grad_read = earlier.with_rows(grad), None

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self.detach().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)


class TableGradient:
    """What `backward()` has gathered for a table since the last step.

    Attributes:
        leaf: Holds it.
        optimizers: The optimizers that will send it.
        is_unreached: None until it is looked up for training, and then True until a backward pass
            first reaches it.
        steps: How many times an optimizer has sent it.
    """

    def __init__(self, table: Table) -> None:
        self.name = table.name
        self.optimizers: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()
        self.is_unreached: bool | None = None
        self.steps = 0
        self.leaf = Leaf(table)
        self._warned: set[str] = set()

    def expect_backward(self) -> None:
        if self.is_unreached is None:
            self.is_unreached = True

    def warn_once(self, problem: str) -> None:
        if problem not in self._warned:
            warn_caller(about(self.name, problem))
            self._warned.add(problem)

    def take(self) -> _native.Gradient | None:
        """Clears the gradient, and returns it; or None, if no backward pass has reached it."""
        with _lock:
            gathered = self.leaf.gathered
            self.clear()
            return None if gathered is None else gathered.current()

    def clear(self) -> None:
        with _lock:
            _noted.pop(self, None)
            self.leaf.clear()

"""A table's gradient, in the form that PyTorch's scalers, schedulers and clipping work on."""

import threading
import warnings
import weakref
from typing import Any

import torch

from embank import _native
from embank._arrays import Floats
from embank._specs import about
from embank._table import Table
from embank.torch._gathered import Gathered

_by_table: weakref.WeakValueDictionary[int, "TableGradient"] = weakref.WeakValueDictionary()
# What the running backward passes have brought so far, where autograd has it.
_noted: dict["TableGradient", list[tuple[_native.Feature, Floats]]] = {}
_lock = threading.RLock()  # Guards those two, and what is gathered for each table.


def gradient_of(table: Table) -> "TableGradient":
    """The one that all modules over `table` share, as tied modules share a `Parameter`."""
    with _lock:
        found = _by_table.get(table._id)
        if found is None:
            found = _by_table[table._id] = TableGradient(table)
        return found


def note(gradient: "TableGradient", feature: _native.Feature, rows: Floats) -> None:
    """Called in the backward pass, for each lookup."""
    with _lock:
        _noted.setdefault(gradient, []).append((feature, rows))


def gather_noted() -> None:
    """Called at its end. It adds what was noted to the tables' gradients, all at once."""
    with _lock:
        noted = dict(_noted)
        _noted.clear()
        unsent = [one for one in noted if one.leaf.gathered is not None and not one.optimizers]
        _native.add_gradients([(one.leaf.for_adding(), terms) for one, terms in noted.items()])
    for gradient in unsent:
        problem = (
            "it gets gradients, but nothing will send them, so it is not being trained; "
            "step an embank.torch.Optimizer(model), or freeze the module"
        )
        warnings.warn(about(gradient.name, problem), stacklevel=1)


class Leaf(torch.Tensor):
    """What an optimizer holds in place of a table.

    Its `.grad` has a row for each distinct ID. With none it is empty, not None, because a
    GradScaler insists on finding some gradient.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    gathered: Gathered | None = None  # None until a backward pass reaches the table.
    _grad_read: torch.Tensor | None = None  # So that `.grad` is the same object each time.

    def for_adding(self) -> _native.Gradient:
        self.gathered, self._grad_read = self.gathered or Gathered(self.shape[1]), None
        return self.gathered.for_adding()

    def clear(self) -> None:
        self.gathered = self._grad_read = None

    @property
    def grad(self) -> torch.Tensor:
        with _lock:
            if self.gathered is None:
                return self.new_empty(0, self.shape[1])
            if self._grad_read is None or not self.gathered.is_pooled:
                self._grad_read = self.gathered.as_grad()
            return self._grad_read

    @grad.setter
    def grad(self, grad: torch.Tensor | None) -> None:
        with _lock:
            if grad is None:
                self.clear()
            elif grad is not self._grad_read:  # As it is after `leaf.grad *= 2`.
                (self.gathered or Gathered(self.shape[1])).set_rows(grad)

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self.detach().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)


class TableGradient:
    """What `backward()` has gathered for a table since the last step.

    Attributes:
        leaf: Holds it.
        optimizers: The optimizers that will send it.
        synchronous: Whether the latest of them has it averaged over the ranks, if there are any.
        steps: How many times an optimizer has sent it.
    """

    def __init__(self, table: Table) -> None:
        self.name = table.name
        self.optimizers: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()
        self.synchronous = False
        self.steps = 0
        with torch.inference_mode(False):
            empty = torch.empty(0, table.dim, dtype=torch.float32, device="cpu")
            self.leaf = torch.Tensor._make_subclass(Leaf, empty, True)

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

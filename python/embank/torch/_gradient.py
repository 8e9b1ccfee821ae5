"""A table's gradient, in the form that PyTorch's scalers, schedulers and clipping work on."""

import threading
import warnings
import weakref

import torch

from embank._arrays import Ids
from embank._batches import IdPlan
from embank._gradients import SparseGradient, sum_by_id
from embank._specs import about
from embank._table import Table

_by_table: weakref.WeakValueDictionary[int, "TableGradient"] = weakref.WeakValueDictionary()
_registering = threading.Lock()


def gradient_of(table: Table) -> "TableGradient":
    """The one that all modules over `table` share, as tied modules share a `Parameter`."""
    with _registering:
        found = _by_table.get(table._id)
        if found is None:
            found = _by_table[table._id] = TableGradient(table)
        return found


class TableGradient:
    """What `backward()` has gathered for a table since the last step.

    Attributes:
        anchor: An input to every lookup, so that autograd visits the lookups and then, once all
            have run, this.
        leaf: What an optimizer holds. Its `.grad` has a row for each distinct ID; with none it is
            empty, not None, because a GradScaler insists on finding some gradient.
        optimizers: The optimizers that will send it.
        synchronous: Whether the latest of them has it averaged over the ranks, if there are any.
        steps: How many times an optimizer has sent it.
    """

    def __init__(self, table: Table) -> None:
        self._table = table
        self._lock = threading.Lock()  # Guards the next three, and the leaf.
        self._terms: list[SparseGradient] = []
        self._ids: Ids | None = None  # None until a backward pass reaches the table.
        self._plan: IdPlan | None = None  # Of the lookup, if only one has reached it.
        self.optimizers: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()
        self.synchronous = False
        self.steps = 0
        with torch.inference_mode(False):
            self._zero = torch.zeros((), dtype=torch.float32, device="cpu")
            self.anchor = self._zero.clone().requires_grad_()
            self._empty = self._zero.new_empty(0, table.dim)
            self.leaf = self._empty.clone().requires_grad_()
        this = weakref.proxy(self)  # A lookup keeps it alive until the backward pass is over.
        self.anchor.register_post_accumulate_grad_hook(lambda _: this._merge())
        self.clear()

    def add(self, term: SparseGradient) -> None:
        """Called in the backward pass, for each lookup."""
        with self._lock:
            self._terms.append(term)

    def peek(self) -> SparseGradient | None:
        """The gradient, or None if no backward pass has reached the table."""
        with self._lock:
            return self._summed()

    def take(self) -> SparseGradient | None:
        """Returns what `peek` does, and clears the gradient."""
        summed = self.peek()
        self.clear()
        return summed

    def clear(self) -> None:
        with self._lock:
            used = self._ids is not None
            self._terms, self._ids, self._plan = [], None, None
            if used or self.leaf.grad is None:
                self.leaf.grad = None
                self.leaf.data = self.leaf.grad = self._empty

    def _summed(self) -> SparseGradient | None:
        if self._ids is None or self.leaf.grad is None:
            return None
        values = self.leaf.grad.detach().contiguous().numpy()
        return SparseGradient(self._ids, values, plan=self._plan)

    def _set_leaf_grad(self, gradient: torch.Tensor) -> None:
        self.leaf.grad = None
        self.leaf.data = self._zero.expand(gradient.shape)  # `.grad` must have the leaf's shape.
        self.leaf.grad = gradient

    def _merge(self) -> None:
        with self._lock:
            terms, self._terms = self._terms, []
            if not terms:
                return
            earlier = self._summed()
            terms = terms if earlier is None else [earlier, *terms]
            summed = sum_by_id(terms, self._table.dim)
            self._ids, self._plan = summed.ids, summed.plan
            self._set_leaf_grad(torch.from_numpy(summed.values))
        if earlier is not None and not self.optimizers:
            problem = (
                "it gets gradients, but nothing will send them, so it is not being trained; "
                "step an embank.torch.Optimizer(model), or freeze the module"
            )
            warnings.warn(about(self._table.name, problem), stacklevel=1)

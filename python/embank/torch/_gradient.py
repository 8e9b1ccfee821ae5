"""A table's gradient, in the form that PyTorch's scalers, schedulers and clipping work on."""

import threading
import warnings
import weakref

import torch

from embank._arrays import Ids
from embank._gradients import Piece, sum_by_id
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
        optimizers: Those that will send it.
        synchronous: Whether the latest of them has it averaged over the ranks, if there are any.
        steps: How many times one has.
    """

    def __init__(self, table: Table) -> None:
        self._table = table
        self._lock = threading.Lock()  # Guards the next two, and the leaf.
        self._pieces: list[Piece] = []
        self._ids: Ids | None = None  # None until it is used.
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

    def add(self, piece: Piece) -> None:
        """Called in the backward pass, for each lookup."""
        with self._lock:
            self._pieces.append(piece)

    def peek(self) -> Piece | None:
        """The gradient, or None if no backward pass has reached the table."""
        with self._lock:
            return self._summed()

    def take(self) -> Piece | None:
        """The same, which is then cleared."""
        summed = self.peek()
        self.clear()
        return summed

    def clear(self) -> None:
        with self._lock:
            self._pieces, used, self._ids = [], self._ids is not None, None
            if used or self.leaf.grad is None:
                self.leaf.grad = None
                self.leaf.data = self.leaf.grad = self._empty

    def _summed(self) -> Piece | None:
        if self._ids is None or self.leaf.grad is None:
            return None
        return Piece(self._ids, self.leaf.grad.detach().contiguous().numpy())

    def _show(self, gradient: torch.Tensor) -> None:
        self.leaf.grad = None
        self.leaf.data = self._zero.expand(gradient.shape)  # `.grad` must have the leaf's shape.
        self.leaf.grad = gradient

    def _merge(self) -> None:
        with self._lock:
            pieces, self._pieces = self._pieces, []
            if not pieces:
                return
            earlier = self._summed()
            pieces = pieces if earlier is None else [earlier, *pieces]
            summed = sum_by_id(pieces, self._table.dim, self._table._opened)
            self._ids = summed.ids
            self._show(torch.from_numpy(summed.gradients))
        if earlier is not None and not self.optimizers:
            problem = (
                "it gets gradients, but nothing will send them, so it is not being trained; "
                "step an embank.torch.Optimizer(model), or freeze the module"
            )
            warnings.warn(about(self._table.name, problem), stacklevel=1)

"""How a table's gradients wait for the optimizer."""

import collections
import threading
import weakref

import numpy as np

from embank._arrays import Floats, Ids
from embank._batches import IdPlan
from embank._gradients import SparseGradient, sum_by_id
from embank._table import Table

# Each plan holds its batch in memory, and in `predict` no gradient comes to claim it.
_MOST_PLANS = 4
_MOST_IDS = 1 << 18  # The client keeps no plan of a larger batch.

_by_table: weakref.WeakValueDictionary[int, "Outbox"] = weakref.WeakValueDictionary()


def outbox_of(table: Table) -> "Outbox":
    """The one that all layers over `table` share, so that together they make one update."""
    return _by_table.setdefault(table._id, Outbox())


class Outbox:
    """A table's gradients since its last update, and the plans of the lookups that may bring more.

    Only tensors pass from a lookup to its gradient, so the gradient finds its plan by the IDs.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()  # Guards the next three.
        self._plans: collections.deque[tuple[Ids, IdPlan]] = collections.deque(maxlen=_MOST_PLANS)
        self._terms: list[tuple[object, SparseGradient]] = []  # Each with its owner.
        self._decays: dict[object, float] = {}  # Of those owners' regularizers.

    @property
    def decays(self) -> list[float]:
        """For each owner, the factor of a row that it wants added to the row's gradient."""
        with self._lock:
            return list(self._decays.values())

    def plan_for(self, ids: Ids) -> IdPlan:
        """A plan for a lookup of `ids`, which must not change. It is kept for the gradient."""
        plan = IdPlan(ids)
        if ids.size <= _MOST_IDS:
            with self._lock:
                self._plans.appendleft((ids, plan))
        return plan

    def add(self, owner: object, ids: Ids, gradients: Floats, dim: int, decay: float) -> None:
        """Keeps a copy of the gradients, because TensorFlow reuses the arrays' memory."""
        with self._lock:
            plan = next((one for kept, one in self._plans if np.array_equal(kept, ids)), None)
        summed = sum_by_id([SparseGradient(ids, gradients, plan=plan)], dim)
        with self._lock:
            self._terms.append((owner, summed))
            self._decays[owner] = decay

    def forget(self, owner: object) -> None:
        with self._lock:
            self._terms = [term for term in self._terms if term[0] is not owner]
            self._decays.pop(owner, None)

    def take(self) -> list[SparseGradient]:
        with self._lock:
            terms, self._terms = self._terms, []
            self._plans.clear()
            self._decays.clear()
        return [term for _, term in terms]

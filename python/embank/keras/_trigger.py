"""How a table's gradients wait for the optimizer, and are sent when it runs."""

import threading
import weakref
from collections.abc import Callable
from typing import Any

import keras

from embank._gradients import SparseGradient, sum_by_id
from embank._table import Table

_by_table: weakref.WeakValueDictionary[int, "Outbox"] = weakref.WeakValueDictionary()


def outbox_of(table: Table) -> "Outbox":
    """The one that all layers over `table` share, so that together they make one update."""
    return _by_table.setdefault(table._id, Outbox())


class Outbox:
    """A table's gradients since its last update."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # Guards the terms.
        self._terms: list[SparseGradient] = []

    def add(self, term: SparseGradient, dim: int) -> None:
        summed = sum_by_id([term], dim)  # A copy, because TensorFlow reuses the arrays' memory.
        with self._lock:
            self._terms.append(summed)

    def take(self) -> list[SparseGradient]:
        with self._lock:
            terms, self._terms = self._terms, []
        return terms


class Trigger(keras.Variable):  # type: ignore[misc]
    """A trainable scalar that stands in for the table, and calls `send` when it is trained.

    Its gradient is zero, so it adds nothing to a norm. Optimizers apply a variable's constraint
    after each step, and a loop without an optimizer calls `assign_sub` or `assign_add`.
    """

    def __init__(self, send: Callable[[], None]) -> None:
        def constraint(value: Any) -> Any:
            send()
            return value

        super().__init__("zeros", shape=(), dtype="float32", autocast=False, name="table")
        self._constraint = constraint  # The public setter takes only Keras's own classes.

    def assign_sub(self, value: Any) -> Any:
        return self._constraint(super().assign_sub(value))

    def assign_add(self, value: Any) -> Any:
        return self._constraint(super().assign_add(value))

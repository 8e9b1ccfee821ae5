"""The variable that stands in for a table among a layer's weights."""

from collections.abc import Callable
from typing import Any, Protocol

import keras
import numpy as np

from embank._errors import warn_caller
from embank._specs import about
from embank._table import Table

# What each gradient of the rows adds to the trigger's. Its square is 0, so it changes no norm.
TOKEN = np.float32(2.0**-80)

_STEPS = 2**24 - 1  # As many as a float32 tells apart.


class Keeper(Protocol):
    """Keeps the rows that go with weights which a program has taken."""

    def weights_were_read(self) -> None: ...

    def go_back(self, table: Table, stamp: float) -> bool:
        """Restores the table to the step with this stamp, if it has those rows."""


def stamp_of(step: int) -> float:
    """It is never 0, which is what embank 0.1.0 saved at any step."""
    return float(step % _STEPS + 1)


class Trigger(keras.Variable):  # type: ignore[misc]
    """A trainable scalar that calls `send` when it is trained.

    Optimizers apply a variable's constraint after each step, and a loop without an optimizer calls
    `assign_sub` or `assign_add`. As NumPy it reads as the table's step, so that saved weights tell
    which rows go with them.
    """

    def __init__(self, table: Table, send: Callable[[], None]) -> None:
        def constraint(value: Any) -> Any:
            send()
            return value

        super().__init__("zeros", shape=(), dtype="float32", autocast=False, name="table")
        self._constraint = constraint  # The public setter takes only Keras's own classes.
        self._table = table
        self.keeper: Keeper | None = None

    def numpy(self) -> Any:
        if self.keeper is not None:
            self.keeper.weights_were_read()
        return np.array(stamp_of(self._table._known_step()), np.float32)

    def assign(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray | np.generic):
            return super().assign(value)
        stamp = float(np.asarray(value))
        if stamp < 1 or stamp == stamp_of(step := self._table.step):
            return self.value
        if self.keeper is None or not self.keeper.go_back(self._table, stamp):
            problem = (
                f"these weights are from step {stamp - 1:.10g}, but its rows stay at {step}; "
                "to keep the rows that go with them, give fit an embank.keras.Checkpoint"
            )
            warn_caller(about(self._table.name, problem))
        return self.value

    def assign_sub(self, value: Any) -> Any:
        return self._constraint(super().assign_sub(value))

    def assign_add(self, value: Any) -> Any:
        return self._constraint(super().assign_add(value))

"""The variable that stands in for a table among a layer's weights."""

from collections.abc import Callable
from typing import Any, Protocol

import keras
import numpy as np

from embank._errors import warn_caller
from embank._integration.callers import calls_of
from embank._integration.identity import is_another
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
    `assign` or `assign_sub`. As NumPy it reads as the table's step, so that saved weights tell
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
        if isinstance(value, np.ndarray | np.generic):
            self.load(float(value.item()))
            return self.value
        assigned = super().assign(value)
        is_optimizer = any(calls_of(keras.optimizers.Optimizer, "apply"))
        return assigned if is_optimizer else self._constraint(assigned)

    def load(self, stamp: float, identity: list[int] | None = None) -> None:
        """Gets the rows that go with weights which are being loaded, or warns."""
        is_foreign = identity is not None and is_another(self._table, identity)
        if stamp < 1 or (stamp == stamp_of(step := self._table.step) and not is_foreign):
            return
        if self.keeper is not None and self.keeper.go_back(self._table, stamp):
            return
        problem = f"these weights are from step {stamp - 1:.10g}, but its rows stay at {step}"
        if stamp == stamp_of(step):
            problem = "these weights were saved with another table"
        remedy = (
            "to keep the rows that go with them, give fit an embank.keras.Checkpoint; in a new "
            "process, call that one's set_model(model) and then model.load_weights"
        )
        warn_caller(about(self._table.name, f"{problem}; {remedy}"))

    # These two are for tf.train.Checkpoint.

    def _serialize_to_tensors(self) -> dict[str, Any]:
        return {"VARIABLE_VALUE": keras.ops.convert_to_tensor(self.numpy())}

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> None:
        self.load(float(restored_tensors["VARIABLE_VALUE"]))

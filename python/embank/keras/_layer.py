"""The layer."""

import importlib
import math
import weakref
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from embank._arrays import Floats, Ids, as_ids
from embank._client import connect
from embank._errors import FailedPreconditionError, InvalidTypeError, warn_caller
from embank._integration.callers import calls_of
from embank._integration.identity import identity_of
from embank._integration.reopening import describe, reopen
from embank._specs import SGD, STATE_IS_KEPT, Frozen, about
from embank._table import Table
from embank.keras._optimizers import cautions_about, check_optimizer
from embank.keras._outbox import outbox_of
from embank.keras._regularizers import caution_about_rows, decay_to_add, shared_decay
from embank.keras._trigger import TOKEN, Trigger

_IDENTITY, _WEIGHTS_FORMAT = "table", 2  # Beside the trigger, in a file of weights.


def _backend() -> Any:
    name = keras.backend.backend()
    if name not in ("tensorflow", "torch"):
        raise FailedPreconditionError(
            f"embank.keras needs the TensorFlow or PyTorch backend, not {name}; set KERAS_BACKEND"
        )
    return importlib.import_module(f"embank.keras._on_{name}")


class _Training:
    """What a layer remembers between steps. Keras would track these if the layer held them."""

    def __init__(self) -> None:
        self.gradients = 0  # How many it has put in the outbox since its trigger was last trained.
        self.first_rate: float | None = None  # Of the Keras optimizer.
        self.optimizer: weakref.ref[Any] | None = None
        self.warned: set[str] = set()


@keras.saving.register_keras_serializable("embank")
class Embedding(keras.layers.Layer):  # type: ignore[misc]
    """`keras.layers.Embedding` over a table.

    The rows are updated, in one step however often the layer was called, when an optimizer applies
    gradients to the layer's `trainable_variables`. That optimizer's own rule, rate and clipping do
    not reach the rows: the shards apply the optimizer that the table was created with.
    `model.save` stores the table's name and the shards' addresses; `Checkpoint` keeps the rows.

    Args:
        table: From `Client.create_table` or `Client.table`.
        mask_zero: Whether ID 0 is padding, for the layers after this one to skip.
        trainable: Whether the table is trained.
        learning_rate: In place of the table's: a number, a variable, or a schedule, which is given
            the number of updates that the table has had. The attribute may be set at any time.
        embeddings_regularizer: An L2, which acts as a `weight_decay` of twice its factor.
    """

    def __init__(
        self,
        table: Table,
        mask_zero: bool = False,
        trainable: bool = True,
        learning_rate: Any = None,
        embeddings_regularizer: Any = None,
        **layer_options: Any,
    ) -> None:
        backend = _backend()
        if not isinstance(table, Table):
            raise InvalidTypeError(f"expected a table from client.create_table, not {table!r}")
        trainable = trainable and table.optimizer != Frozen()
        super().__init__(trainable=trainable, **{**layer_options, "autocast": False})
        self.table = table
        self.input_dim, self.output_dim = table.shape
        self.mask_zero = self.supports_masking = mask_zero
        self.supports_jit = False
        self.learning_rate = learning_rate
        self.embeddings_regularizer = keras.regularizers.get(embeddings_regularizer)
        self._decay = decay_to_add(self.embeddings_regularizer, table)
        self._outbox = outbox_of(table)
        self._training = _Training()
        with keras.name_scope(self.name, caller=self):  # PyTorch tells parameters apart by path.
            self._trigger = Trigger(table, self._send_in_graph)
        backend.set_up(self)
        self._trigger.trainable = trainable
        self.built = True

    @property
    def learning_rate(self) -> Any:
        """What replaces the table's rate, or None."""
        return self._rate()

    @learning_rate.setter
    def learning_rate(self, rate: Any) -> None:
        self._rate = lambda: rate

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "learning_rate":  # Keras would make a variable here one of the layer's weights.
            object.__setattr__(self, name, value)
        else:
            super().__setattr__(name, value)

    def call(self, inputs: Any) -> Any:
        """Returns a row for each ID, in the shape `inputs.shape + (dim,)`."""
        return _backend().rows_of(self, inputs)

    def discard_gradients(self) -> None:
        """Forgets gradients that were computed and not applied, which would join the next step."""
        _backend().run_after(self._trigger, self._discard, [])

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        masked = self.mask_zero and not _backend().is_ragged(inputs)
        return keras.ops.not_equal(inputs, 0) if masked else None

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (*input_shape, self.output_dim)

    def compute_output_spec(self, inputs: Any) -> Any:
        shape = self.compute_output_shape(inputs.shape)
        return keras.KerasTensor(shape, self.compute_dtype, ragged=getattr(inputs, "ragged", False))

    def save_own_variables(self, store: Any) -> None:
        own: dict[str, Any] = {}
        super().save_own_variables(own)
        for key, variable in own.items():
            store[key] = variable.numpy()
        store[_IDENTITY] = np.array([_WEIGHTS_FORMAT, *identity_of(self.table)], np.int64)

    def load_own_variables(self, store: Any) -> None:
        values = {key: np.asarray(store[key]) for key in list(store.keys())}
        if _IDENTITY in values:  # embank 0.1.0 saved none.
            version, *identity = values.pop(_IDENTITY).tolist()
            if version > _WEIGHTS_FORMAT:
                raise FailedPreconditionError("the weights are from a newer embank; upgrade")
            self._trigger.load(float(values["0"]), identity)
            values["0"] = np.zeros((), np.float32)
        super().load_own_variables(values)

    def get_config(self) -> dict[str, Any]:
        rate = self.learning_rate
        if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule):
            rate = keras.optimizers.schedules.serialize(rate)
        elif rate is not None:
            rate = self._current_rate()
        own = {"table": describe(self.table), "mask_zero": self.mask_zero, "learning_rate": rate}
        if self.embeddings_regularizer is not None:
            own["embeddings_regularizer"] = keras.regularizers.serialize(
                self.embeddings_regularizer
            )
        return {**super().get_config(), **own}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Embedding":
        """Opens the table by name, at EMBANK_CLUSTER if that is set and otherwise where it was."""
        table, rate = reopen(config["table"], connect), config["learning_rate"]
        if isinstance(rate, dict):
            rate = keras.optimizers.schedules.deserialize(rate)
        return cls(**{**config, "table": table, "learning_rate": rate})

    def _send_in_graph(self) -> None:
        """The optimizer is on the stack, and Keras gives a layer no other way to see it."""
        numbers: list[Any] = []
        for optimizer, frame in calls_of(keras.optimizers.Optimizer, "apply"):
            check_optimizer(optimizer, self.table.name)
            for caution in cautions_about(optimizer, self.table.optimizer):
                self._warn_once(caution)
            applied = (frame.f_locals.get(name) or () for name in ("grads", "trainable_variables"))
            for gradient, variable in zip(*applied, strict=False) if not numbers else ():
                if variable is self._trigger:
                    self._note_optimizer(optimizer)
                    numbers = [gradient, optimizer.learning_rate]
        _backend().run_after(self._trigger, self._send, numbers)

    def _note_optimizer(self, optimizer: Any) -> None:
        earlier, self._training.optimizer = self._training.optimizer, weakref.ref(optimizer)
        if earlier and earlier() is not optimizer and not isinstance(self.table.optimizer, SGD):
            self._warn_once(STATE_IS_KEPT)

    # The rest runs in Python at every step, under tf.function too.

    def _lookup(self, inputs: NDArray[Any]) -> list[Any]:
        ids = as_ids(
            self._exact(inputs) if "float" in inputs.dtype.name else inputs, self.table.spec
        )
        ids = ids.copy()
        return [ids, self.table.lookup(self._outbox.plan_for(ids) if self.trainable else ids)]

    def _exact(self, floats: NDArray[Any]) -> Ids:
        """Keras makes inputs floats unless told otherwise, which silently rounds large IDs."""
        limit = {"float16": 2**11, "bfloat16": 2**8, "float32": 2**24}.get(floats.dtype.name, 2**53)
        wide = floats.astype(np.float64)
        for position in np.flatnonzero((wide != np.floor(wide)) | (np.abs(wide) >= limit))[:1]:
            problem = (
                f"ID {wide.flat[position]} at position {position} came as {floats.dtype}, which "
                f"is exact only for whole numbers below {limit}; start the model with "
                'keras.Input(shape, dtype="int64")'
            )
            raise InvalidTypeError(about(self.table.name, problem))
        return wide.astype(np.int64)

    def _keep(self, ids: Ids, gradients: Floats) -> None:
        rows = np.ascontiguousarray(gradients)
        self._outbox.add(self._training, np.asarray(ids), rows, self.output_dim, self._decay)
        self._training.gradients += 1

    def _forget_own(self) -> None:
        self._outbox.forget(self._training)
        self._training.gradients = 0

    def _discard(self) -> None:
        self._outbox.take()
        self._training.gradients = 0

    def _send(self, trigger_gradient: float | None = None, dense_rate: float | None = None) -> None:
        computed, self._training.gradients = self._training.gradients, 0
        if trigger_gradient is not None and not math.isclose(trigger_gradient / TOKEN, computed):
            self._warn_once(
                "the optimizer was not given the plain sum of the gradients computed since its "
                "last step, but the rows get that sum; scale the loss and not the gradients, and "
                "call layer.discard_gradients() after those that you do not apply"
            )
        if self._training.first_rate is None:
            self._training.first_rate = dense_rate
        if dense_rate not in (None, self._training.first_rate) and self.learning_rate is None:
            self._warn_once(
                "the optimizer's rate has changed, and the table's has not; set the layer's "
                "learning_rate to a schedule or a variable, or to a number to keep it as it is"
            )
        decays = self._outbox.decays
        terms = self._outbox.take()
        decay = shared_decay(decays, self.table)
        items = [(self.table, term.batch, term.values) for term in terms]
        if items and decay:
            ids = np.unique(np.concatenate([np.ravel(term.ids) for term in terms]))
            items.append((self.table, ids, np.float32(decay) * self.table.lookup(ids)))
            if len(ids) != self.table.rows:
                self._warn_once(caution_about_rows(decay))
        if items:
            self.table.client.update_many(items, lr=self._current_rate())

    def _current_rate(self) -> float | None:
        rate = self.learning_rate
        if callable(rate):
            rate = rate(self.table._handle().step)
        return None if rate is None else float(keras.ops.convert_to_numpy(rate))

    def _warn_once(self, problem: str) -> None:
        if problem not in self._training.warned:
            warn_caller(about(self.table.name, problem))
            self._training.warned.add(problem)

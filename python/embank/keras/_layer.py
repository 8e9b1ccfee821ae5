"""The layer."""

import os
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from embank._arrays import Floats, Ids, as_ids
from embank._client import connect
from embank._errors import FailedPreconditionError, InvalidArgumentError, InvalidTypeError
from embank._specs import about
from embank._table import Table
from embank.keras._refusals import check_backend, check_context, check_optimizer
from embank.keras._trigger import Trigger, outbox_of

_CONFIG_FORMAT = 1


@keras.saving.register_keras_serializable("embank")
class Embedding(keras.layers.Layer):  # type: ignore[misc]
    """`keras.layers.Embedding` over a table.

    The rows are updated, in one step however often the layer was called, when an optimizer applies
    gradients to the layer's `trainable_variables`. That optimizer's own rule, rate and clipping do
    not reach the rows: the shards apply the optimizer that the table was created with.
    `model.save` stores the table's name and the shards' addresses, and not the rows.

    Args:
        table: From `Client.create_table` or `Client.table`.
        mask_zero: Whether ID 0 is padding, for the layers after this one to skip.
        trainable: Whether the table is trained.
        learning_rate: In place of the table's: a number, a variable, or a schedule, which is given
            the number of updates that the table has had. The attribute may be set at any time.
    """

    def __init__(
        self,
        table: Table,
        mask_zero: bool = False,
        trainable: bool = True,
        learning_rate: Any = None,
        **layer_options: Any,
    ) -> None:
        check_backend()
        if not isinstance(table, Table):
            raise InvalidTypeError(f"expected a table from client.create_table, not {table!r}")
        super().__init__(trainable=trainable, **{**layer_options, "autocast": False})
        self.table = table
        self.input_dim, self.output_dim = table.shape
        self.mask_zero = self.supports_masking = mask_zero
        self.supports_jit = False
        self.learning_rate = learning_rate
        self._outbox = outbox_of(table)
        self._trigger = Trigger(self._send_in_graph)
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
        check_context(self.table.name)
        if isinstance(inputs, tf.RaggedTensor):
            return tf.ragged.map_flat_values(self.call, inputs)
        if isinstance(inputs, tf.SparseTensor):
            problem = "sparse IDs are not taken; use tf.RaggedTensor.from_sparse(ids)"
            raise InvalidTypeError(about(self.table.name, problem))

        @tf.custom_gradient  # type: ignore[untyped-decorator]
        def rows_of(trigger: Any) -> tuple[Any, Any]:
            with tf.control_dependencies([trigger]):
                ids, rows = _run(self._lookup, [inputs], [tf.int64, tf.float32])
            if not tf.executing_eagerly():
                rows.set_shape(inputs.shape.concatenate([self.output_dim]))

            def backward(gradients: Any) -> Any:
                (zero,) = _run(self._keep, [ids, tf.convert_to_tensor(gradients)], [tf.float32])
                return tf.reshape(zero, ())

            return rows, backward

        trigger = tf.convert_to_tensor(self._trigger.value)
        rows = rows_of(trigger if self.trainable else tf.stop_gradient(trigger))
        return tf.cast(rows, self.compute_dtype)

    def discard_gradients(self) -> None:
        """Forgets gradients that were computed and not applied, which would join the next step."""
        _run(lambda: [np.int64(len(self._outbox.take()))], [], [tf.int64])

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        masked = self.mask_zero and not isinstance(inputs, tf.RaggedTensor)
        return keras.ops.not_equal(inputs, 0) if masked else None

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (*input_shape, self.output_dim)

    def compute_output_spec(self, inputs: Any) -> Any:
        shape = self.compute_output_shape(inputs.shape)
        return keras.KerasTensor(shape, self.compute_dtype, ragged=getattr(inputs, "ragged", False))

    def get_config(self) -> dict[str, Any]:
        rate = self.learning_rate
        if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule):
            rate = keras.optimizers.schedules.serialize(rate)
        elif rate is not None:
            rate = self._current_rate()
        table = {
            "format": _CONFIG_FORMAT,
            "name": self.table.name,
            "shape": list(self.table.shape),
            "addresses": self.table.client.addresses,
        }
        own = {"table": table, "mask_zero": self.mask_zero, "learning_rate": rate}
        return {**super().get_config(), **own}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Embedding":
        """Opens the table by name, at EMBANK_CLUSTER if that is set and otherwise where it was."""
        saved, rate = config["table"], config["learning_rate"]
        if saved["format"] > _CONFIG_FORMAT:
            raise FailedPreconditionError("the model was saved by a newer embank; upgrade this one")
        table = connect(os.environ.get("EMBANK_CLUSTER") or saved["addresses"]).table(saved["name"])
        if list(table.shape) != list(saved["shape"]):
            problem = f"it is {table.shape}, but was {tuple(saved['shape'])} in the saved model"
            raise InvalidArgumentError(about(table.name, problem))
        if isinstance(rate, dict):
            rate = keras.optimizers.schedules.deserialize(rate)
        return cls(**{**config, "table": table, "learning_rate": rate})

    def _send_in_graph(self) -> None:
        check_optimizer(self.table.name)
        with tf.control_dependencies([tf.convert_to_tensor(self._trigger.value)]):
            _run(self._send, [], [tf.int64])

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

    def _keep(self, ids: Ids, gradients: Floats) -> list[Any]:
        self._outbox.add(np.asarray(ids), np.ascontiguousarray(gradients), self.output_dim)
        return [np.float32(0)]

    def _send(self) -> list[Any]:
        items = [(self.table, term.batch, term.values) for term in self._outbox.take()]
        if items:
            self.table.client.update_many(items, lr=self._current_rate())
        return [np.int64(len(items))]

    def _current_rate(self) -> float | None:
        rate = self.learning_rate
        if callable(rate):
            rate = rate(self.table._handle().step)
        return None if rate is None else float(np.asarray(rate))


def _run(function: Any, inputs: list[Any], outputs: list[Any]) -> list[Any]:
    """Calls `function` on NumPy arrays: now if eager, and otherwise whenever the graph runs."""
    if tf.executing_eagerly():
        return [tf.constant(array) for array in function(*(np.asarray(x) for x in inputs))]
    results = tf.numpy_function(function, inputs, outputs, stateful=True)
    return results if isinstance(results, list) else [results]

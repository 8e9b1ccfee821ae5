"""The layer's calls to the shards, as steps of TensorFlow's graph."""

import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.saved_model import save_context

from embank._errors import FailedPreconditionError, InvalidTypeError
from embank._integration.callers import frames
from embank._specs import about
from embank.keras._trigger import TOKEN


def set_up(layer: Any) -> None:
    """Nothing is needed on this back end."""


def is_ragged(inputs: Any) -> bool:
    return isinstance(inputs, tf.RaggedTensor)


def rows_of(layer: Any, inputs: Any) -> Any:
    _check_context(layer.table.name)
    if is_ragged(inputs):
        return tf.ragged.map_flat_values(lambda values: rows_of(layer, values), inputs)
    if isinstance(inputs, tf.SparseTensor):
        problem = "sparse IDs are not taken; use tf.RaggedTensor.from_sparse(ids)"
        raise InvalidTypeError(about(layer.table.name, problem))
    tracer = None if tf.executing_eagerly() else threading.get_ident()

    def keep(ids: Any, gradients: Any) -> list[Any]:
        if _is_asked_for(layer._trigger, tracer or threading.get_ident()):
            layer._keep(ids, gradients)
        return [TOKEN]

    @tf.custom_gradient  # type: ignore[untyped-decorator]
    def tracked(trigger: Any) -> tuple[Any, Any]:
        with tf.control_dependencies([trigger]):
            ids, rows = _run(layer._lookup, [inputs], [tf.int64, tf.float32])
        if not tf.executing_eagerly():
            rows.set_shape(inputs.shape.concatenate([layer.output_dim]))

        def backward(gradients: Any) -> Any:
            # A graph drops a step without state unless its result, the trigger's gradient, is used.
            arguments = [ids, tf.convert_to_tensor(gradients)]
            return tf.reshape(_run(keep, arguments, [tf.float32], stateful=False)[0], ())

        return rows, backward

    trigger = tf.convert_to_tensor(layer._trigger.value)
    rows = tracked(trigger if layer.trainable else tf.stop_gradient(trigger))
    return tf.cast(rows, layer.compute_dtype)


def run_after(trigger: Any, function: Callable[..., None], numbers: list[Any]) -> None:
    """Calls `function` with the numbers' values, once the trigger has been assigned."""

    def call(*values: Any) -> list[Any]:
        function(*map(float, values))
        return [np.int64(0)]

    with tf.control_dependencies([tf.convert_to_tensor(trigger.value)]):
        _run(call, [tf.convert_to_tensor(number) for number in numbers], [tf.int64])


def _is_asked_for(trigger: Any, thread: int) -> bool:
    """Outside a graph, a tape computes every gradient that it can, whichever it was asked for."""
    start = sys._current_frames().get(thread)
    for frame in frames(start) if start else ():
        if frame.f_code.co_name == "gradient" and isinstance(
            frame.f_locals.get("self"), tf.GradientTape
        ):
            sources = tf.nest.flatten(frame.f_locals["sources"])
            return any(source is trigger or source is trigger._value for source in sources)
    return True


def _run(
    function: Any, inputs: list[Any], outputs: list[Any], *, stateful: bool = True
) -> list[Any]:
    """Calls `function` on NumPy arrays: now if eager, and otherwise whenever the graph runs."""
    if tf.executing_eagerly():
        return [tf.constant(array) for array in function(*(np.asarray(x) for x in inputs))]
    results = tf.numpy_function(function, inputs, outputs, stateful=stateful)
    return results if isinstance(results, list) else [results]


def _check_context(name: str) -> None:
    if tf.__internal__.get_enclosing_xla_context() is not None:
        problem = "XLA cannot compile a call to the shards; use jit_compile=False"
    elif save_context.in_save_context():
        problem = (
            "a SavedModel cannot hold a call to the shards; export embank.keras.to_local(model)"
        )
    elif tf.distribute.get_strategy().num_replicas_in_sync > 1:
        problem = "the layer does not run under a tf.distribute strategy with several replicas"
    else:
        return
    raise FailedPreconditionError(about(name, problem))

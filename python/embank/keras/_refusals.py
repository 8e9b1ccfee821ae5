"""The settings in which the layer would train wrongly or not run, found before it does."""

import inspect
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.saved_model import save_context

from embank._errors import FailedPreconditionError
from embank._specs import about


def check_backend() -> None:
    backend = keras.backend.backend()
    if backend != "tensorflow":
        raise FailedPreconditionError(
            f"embank.keras needs Keras's TensorFlow backend, not {backend}; set KERAS_BACKEND, "
            "or use embank.torch"
        )


def check_context(name: str) -> None:
    if tf.__internal__.get_enclosing_xla_context() is not None:
        problem = "XLA cannot compile a call to the shards; use jit_compile=False"
    elif save_context.in_save_context():
        problem = (
            "a SavedModel cannot hold a call to the shards; export the layers after this one, and "
            "feed them table.lookup(ids)"
        )
    elif tf.distribute.get_strategy().num_replicas_in_sync > 1:
        problem = "the layer does not run under a tf.distribute strategy with several replicas"
    else:
        return
    raise FailedPreconditionError(about(name, problem))


def check_optimizer(name: str) -> None:
    """Call it from within the optimizer, which Keras gives a layer no other way to see."""
    frame = inspect.currentframe()
    while frame is not None:
        # Reading a frame's locals keeps them alive, so only likely frames are read.
        owner: Any = frame.f_locals.get("self") if frame.f_code.co_name == "apply" else None
        frame = frame.f_back
        if not isinstance(owner, keras.optimizers.Optimizer):
            continue
        if isinstance(owner, keras.optimizers.LossScaleOptimizer) or owner.loss_scale_factor:
            problem = (
                "loss scaling would send scaled gradients to the rows; use mixed_bfloat16, or "
                "compile with auto_scale_loss=False and an optimizer that does not scale"
            )
        elif owner.gradient_accumulation_steps:
            problem = (
                "gradient_accumulation_steps would not hold back the rows; add up the gradients "
                "in a GradientTape loop"
            )
        else:
            continue
        raise FailedPreconditionError(about(name, problem))

"""What a Keras optimizer does that would not reach the rows."""

from collections.abc import Iterator
from typing import Any

import keras

from embank._errors import FailedPreconditionError
from embank._specs import about


def check_optimizer(optimizer: Any, name: str) -> None:
    """Refuses the settings under which the rows would train wrongly."""
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer) or optimizer.loss_scale_factor:
        problem = (
            "loss scaling would send scaled gradients to the rows; use mixed_bfloat16, or "
            "compile with auto_scale_loss=False and an optimizer that does not scale"
        )
    elif optimizer.gradient_accumulation_steps:
        problem = (
            "gradient_accumulation_steps would not hold back the rows; add up the gradients "
            "in a GradientTape loop"
        )
    else:
        return
    raise FailedPreconditionError(about(name, problem))


def cautions_about(optimizer: Any, table_optimizer: Any) -> Iterator[str]:
    for setting in ("clipnorm", "clipvalue", "global_clipnorm"):
        if getattr(optimizer, setting):
            yield f"the optimizer's {setting} does not reach its rows; max_grad_norm can clip them"
    if optimizer.use_ema:
        yield "use_ema does not average its rows, which stay the latest ones"
    yield from cautions_about_decay(optimizer.weight_decay, table_optimizer)


def cautions_about_decay(weight_decay: float | None, table_optimizer: Any) -> Iterator[str]:
    if weight_decay and not getattr(table_optimizer, "weight_decay", 0):
        yield (
            "the optimizer's weight_decay does not reach its rows; create it with "
            "embank.SparseAdam(weight_decay=…), or another optimizer's, if it should"
        )

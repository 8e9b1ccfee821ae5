"""Keras's `embeddings_regularizer`, where it can mean the same as a table's `weight_decay`."""

import math
from typing import Any

import keras

from embank._errors import InvalidArgumentError
from embank._specs import FTRL, SGD, Adagrad, Frozen, RowWiseAdagrad, about
from embank._table import Table


def decay_to_add(regularizer: Any, table: Table) -> float:
    """The factor of a row that the layer must add to its gradient. It is 0 if the shards do so."""
    own = table.optimizer
    if regularizer is None or own == Frozen():
        return 0.0
    kinds = (keras.regularizers.L1, keras.regularizers.L2, keras.regularizers.L1L2)
    decay = 2 * float(getattr(regularizer, "l2", 0))
    l1 = float(getattr(regularizer, "l1", 0))
    if isinstance(own, FTRL) and type(regularizer) in kinds and l1:
        problem = (
            f"its FTRL has its own penalties, l1={own.l1:g} and l2={own.l2:g}; leave out "
            "embeddings_regularizer, and set those when you create it"
        )
    elif type(regularizer) not in kinds or l1:
        problem = (
            "only an L2 embeddings_regularizer can reach its rows; for L1, create it with "
            "embank.FTRL(l1=…), or penalize the rows of a batch with activity_regularizer"
        )
    elif not isinstance(own, SGD | Adagrad | RowWiseAdagrad):
        setting = "weight_decay" if hasattr(own, "weight_decay") else "l2"
        problem = (
            "embeddings_regularizer is for SGD, Adagrad and RowWiseAdagrad; create it with "
            f"embank.{type(own).__name__}({setting}=…), which is that optimizer's own kind of decay"
        )
    elif own.weight_decay == 0 and own.max_grad_norm and decay:
        problem = (
            "its max_grad_norm would clip the decay of embeddings_regularizer too; create it with "
            f"weight_decay={decay:g}, which the shards add after clipping"
        )
    elif own.weight_decay == 0:
        return decay
    elif math.isclose(own.weight_decay, decay, rel_tol=1e-6):
        return 0.0
    else:
        problem = (
            f"embeddings_regularizer means weight_decay={decay:g}, but it was created with "
            f"weight_decay={own.weight_decay:g}; make them agree, or leave one out"
        )
    raise InvalidArgumentError(about(table.name, problem))


def shared_decay(decays: list[float], table: Table) -> float:
    """The one factor for a step of several layers, since `weight_decay` too applies once."""
    least, most = min(filter(None, decays), default=0.0), max(decays, default=0.0)
    if not math.isclose(least, most, rel_tol=1e-6):
        problem = (
            f"its layers have embeddings_regularizers of l2={least / 2:g} and l2={most / 2:g}, but "
            "its rows have one decay; give them the same, or only one of them any"
        )
        raise InvalidArgumentError(about(table.name, problem))
    return most


def caution_about_rows(decay: float) -> str:
    return (
        "embeddings_regularizer shrinks only the rows of each batch, and is not in the loss; to "
        f"accept that, and to spare a lookup, create it with weight_decay={decay:g}"
    )

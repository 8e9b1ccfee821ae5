"""A copy of a model with Keras's own layers, and the rows inside.

Keras copies a layer through its config, which a layer that was given a table does not have. So this
copies attributes.
"""

import functools
import inspect
import types
from typing import Any

import keras

from embank._errors import InvalidTypeError
from embank._integration.download import download
from embank.keras._layer import Embedding

# The lists in which a layer tracks its parts. They fix the order of its weights.
_TRACKED = ("_trainable_variables", "_non_trainable_variables", "_layers", "_seed_generators")
# The beginnings of the attributes that a copy has its own of, or that come from `compile`.
_NOT_COPIED = (
    *_TRACKED,
    *("_tracker", "_metrics", "_inbound_nodes", "_outbound_nodes", "_losses", "_self_", "_torch_"),
    *("_compile", "_loss_tracker", "_eval_epoch_iterator"),
)
_OF_A_COMPILED_MODEL = (
    *("compiled", "optimizer", "loss", "history"),
    *("train_function", "test_function", "predict_function"),
)


def to_local(model: Any) -> Any:
    """Returns a copy of `model` that needs no shards, for `export` or a fixed snapshot.

    Each embank layer becomes a `keras.layers.Embedding`. The copy is not compiled.
    """
    if not isinstance(model, keras.layers.Layer):
        raise InvalidTypeError(f"expected a Keras model or layer, not a {type(model).__name__}")
    return _Copier().copy(model)


class _Copier:
    def __init__(self) -> None:
        self._copies: dict[int, Any] = {}

    def copy(self, value: Any) -> Any:
        """Layers and variables are copied, once each. Other objects are shared."""
        if id(value) in self._copies:
            return self._copies[id(value)]
        if isinstance(value, keras.layers.Layer):
            return self._copies.setdefault(id(value), self._layer(value))
        if isinstance(value, keras.Variable):
            return self._copies.setdefault(id(value), _variable(value))
        if isinstance(value, keras.random.SeedGenerator):
            return self._copies.setdefault(id(value), type(value).from_config(value.get_config()))
        if inspect.ismethod(value) and isinstance(value.__self__, keras.layers.Layer):
            return types.MethodType(value.__func__, self.copy(value.__self__))
        if isinstance(value, functools.partial):
            return functools.partial(
                self.copy(value.func), *self.copy(value.args), **self.copy(value.keywords)
            )
        if inspect.isfunction(value):
            _check_closure(value)
        if isinstance(value, dict):
            return {key: self.copy(item) for key, item in value.items()}
        if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
            items = [self.copy(item) for item in value]
            return items if isinstance(value, list) else tuple(items)
        return value

    def _layer(self, layer: Any) -> Any:
        if isinstance(layer, Embedding):
            return _embedding(layer)
        if isinstance(layer, keras.Sequential | keras.Function):
            _check_call(layer, "a Sequential or Functional model")
            return keras.models.clone_model(layer, clone_function=self.copy)
        copy = self._copies[id(layer)] = object.__new__(type(layer))
        is_model = isinstance(layer, keras.Model)
        (keras.Model if is_model else keras.layers.Layer).__init__(copy, name=layer.name)
        for store in _TRACKED:
            for part in getattr(layer, store):
                copy._tracker.track(self.copy(part))
        own = {"build", "quantize", *(_OF_A_COMPILED_MODEL if is_model else ())}
        if keras.backend.backend() == "torch":
            import torch

            own |= vars(torch.nn.Module()).keys()
        attributes = {
            **vars(layer),
            **vars(layer).get("_modules", {}),
        }  # PyTorch keeps layers apart.
        for name, value in attributes.items():
            if name not in own and not name.startswith(_NOT_COPIED):
                setattr(copy, name, self.copy(value))
        return copy


def _check_call(layer: Any, base: str) -> None:
    if not type(layer).call.__module__.startswith(("keras.", "embank.")):
        raise InvalidTypeError(
            f"to_local would lose the call of {type(layer).__name__}; let it hold {base}, and not "
            "derive from one"
        )


def _check_closure(function: Any) -> None:
    """A function cannot be copied, so it would go on calling the layers of the original."""
    used = inspect.getclosurevars(function)
    for name, value in {**used.globals, **used.nonlocals}.items():
        if isinstance(value, keras.layers.Layer) and value.weights:
            raise InvalidTypeError(
                f"to_local cannot copy {function.__qualname__}, which uses the layer {name!r} of "
                "the model; make that function a method, or a layer"
            )


def _embedding(layer: Embedding) -> Any:
    _check_call(layer, "an embank layer")
    rows = download(layer.table)
    local = keras.layers.Embedding(
        *rows.shape,
        embeddings_initializer="zeros",
        mask_zero=layer.mask_zero,
        weights=rows,
        name=layer.name,
        dtype=layer.dtype_policy,
    )
    local.trainable = layer.trainable
    return local


def _variable(variable: Any) -> Any:
    copy = keras.Variable(
        keras.ops.convert_to_numpy(variable).copy(),
        dtype=variable.dtype,
        trainable=variable.trainable,
        autocast=variable._autocast,
        name=variable.name,
    )
    copy._path = variable.path
    copy.regularizer, copy.constraint = variable.regularizer, variable.constraint
    return copy

"""Swapping embank's collections into a model that was built with TorchRec's."""

from collections.abc import Mapping
from typing import Any, TypeVar, cast

import torch
import torchrec
from torchrec.distributed.types import ShardedModule

from embank._client import Client
from embank._errors import InvalidArgumentError, InvalidTypeError
from embank._specs import Adagrad, Optimizer, about
from embank._table import Table
from embank.torch._transfers import DeviceLike, as_device
from embank.torchrec._collections import EmbeddingBagCollection, EmbeddingCollection
from embank.torchrec._tables import Wanted, open_tables, wanted_for

Model = TypeVar("Model", bound=torch.nn.Module)

_THEIRS = (torchrec.EmbeddingBagCollection, torchrec.EmbeddingCollection)
_DEFAULT = Adagrad()


def convert(
    model: Model,
    client: Client,
    optimizer: Optimizer | Mapping[str, Optimizer] = _DEFAULT,
    *,
    prefix: str = "",
    replace: bool = False,
    output_device: DeviceLike | None = None,
) -> Model:
    """Replaces each of TorchRec's collections in `model` with embank's, and returns the model.

    The weights go into new tables, and frozen ones stay frozen. A collection on the meta device has
    none, so its tables are opened, or created with their configs' initial values. If `model` is
    itself a collection, the result is its replacement.

    Call it before DistributedDataParallel, and before building the dense optimizer. Under
    `torch.distributed` every rank must call it, and rank 0's weights are taken. The other arguments
    are those of `EmbeddingBagCollection`.
    """
    collections, output_device = _collections_in(model), as_device(output_device)
    wanted: dict[torch.nn.Module, list[Wanted]] = {}
    by_weight: dict[torch.Tensor, Wanted] = {}  # Tied weights become one table.
    for collection in collections:
        configs, layers = _parts_of(collection)
        wanted[collection] = [
            by_weight.setdefault(
                layer.weight, one._replace(weights=None if layer.weight.is_meta else layer.weight)
            )
            for one, layer in zip(wanted_for(configs, optimizer, prefix), layers, strict=True)
        ]
    for weight, one in by_weight.items():
        if optimizer is _DEFAULT and hasattr(weight, "_optimizer_classes"):
            problem = "apply_optimizer_in_backward does not carry over; give convert optimizer="
            raise InvalidArgumentError(about(one.name, problem))
    tables = open_tables(client, list(by_weight.values()), replace)
    ours = {old: _over(old, [tables[one.name] for one in own]) for old, own in wanted.items()}
    for new in ours.values():
        new._set_output_device(output_device)
    for parent in list(model.modules()):
        for name, child in list(parent._modules.items()):
            if child in ours:
                setattr(parent, name, ours[child])
    return cast(Model, ours.get(model, model))


def _collections_in(model: torch.nn.Module) -> list[Any]:
    if not isinstance(model, torch.nn.Module):
        raise InvalidTypeError(f"expected a torch.nn.Module, not a {type(model).__name__}")
    for module in model.modules():
        name = type(module).__name__
        if isinstance(module, ShardedModule | torch.nn.parallel.DistributedDataParallel):
            raise InvalidArgumentError(
                f"the model has a {name}; convert it before it is distributed"
            )
        if isinstance(module, _THEIRS) and not any(
            type(module).forward is kind.forward for kind in _THEIRS
        ):
            raise InvalidArgumentError(
                f"{name} has a forward pass of its own, which would be lost; let it hold a "
                "collection, and not derive from one"
            )
    found = [module for module in model.modules() if isinstance(module, _THEIRS)]
    if not found:
        raise InvalidArgumentError(
            "the model has no torchrec.EmbeddingBagCollection or EmbeddingCollection in it"
        )
    return found


def _parts_of(collection: Any) -> tuple[list[Any], list[Any]]:
    """Its configs, and PyTorch's layer for each."""
    if isinstance(collection, torchrec.EmbeddingBagCollection):
        return collection.embedding_bag_configs(), list(collection.embedding_bags.values())
    return collection.embedding_configs(), list(collection.embeddings.values())


def _over(old: Any, tables: list[Table]) -> Any:
    configs, layers = _parts_of(old)
    pooled = isinstance(old, torchrec.EmbeddingBagCollection)
    new: Any = object.__new__(EmbeddingBagCollection if pooled else EmbeddingCollection)
    new._build(configs, tables, old.is_weighted() if pooled else old.need_indices())
    for module, layer in zip(new.get_submodule(new._MODULES).values(), layers, strict=True):
        module.weight._follow(layer.weight.requires_grad)
    for name in vars(old):
        if name.startswith(("_forward_hooks", "_forward_pre_hooks")):
            setattr(new, name, getattr(old, name))
    return new.train(old.training)

"""The tables for TorchRec's configs."""

import collections
import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torchrec.modules.embedding_configs import BaseEmbeddingConfig, DataType

from embank._client import Client
from embank._errors import AlreadyExistsError, InvalidArgumentError, InvalidTypeError
from embank._specs import Constant, DType, Initializer, Optimizer, Uniform, about
from embank._table import Table
from embank.torch._base import check_weights, upload
from embank.torch._checkpoints.together import Together

_DTYPES: dict[DataType, DType] = {
    DataType.FP32: "float32",
    DataType.FP16: "float32",  # Which holds every float16, as bfloat16 would not.
    DataType.BF16: "bfloat16",
}


class Wanted(NamedTuple):
    """A table to open or create. With `weights`, it is to be new and to hold those."""

    name: str
    config: Any
    optimizer: Optimizer
    weights: torch.Tensor | None = None


def wanted_for(
    configs: Sequence[Any], optimizer: Optimizer | Mapping[str, Optimizer], prefix: str
) -> list[Wanted]:
    wanted = []
    for config in configs:
        if not isinstance(config, BaseEmbeddingConfig):
            raise InvalidTypeError(f"expected a list of TorchRec's configs, not {config!r} in it")
        name = prefix + config.name
        if config.data_type not in _DTYPES:
            problem = f"{config.data_type} cannot be trained; use FP32, FP16 or BF16"
            raise InvalidArgumentError(about(name, problem))
        if getattr(config, "use_virtual_table", False):
            problem = "virtual tables are not taken; use embank.torch with a table that grows"
            raise InvalidArgumentError(about(name, problem))
        if isinstance(optimizer, Mapping) and config.name not in optimizer:
            raise InvalidArgumentError(about(name, f"optimizer= has no entry {config.name!r}"))
        own = optimizer[config.name] if isinstance(optimizer, Mapping) else optimizer
        wanted.append(Wanted(name, config, own))
    return wanted


def open_tables(client: Client, wanted: list[Wanted], replace: bool) -> dict[str, Table]:
    """Under `torch.distributed`, every rank must call it if any table is replaced or filled."""
    for name, count in collections.Counter(one.name for one in wanted).items():
        if count > 1:
            raise InvalidArgumentError(about(name, "two configs have this name"))
    if not replace and all(one.weights is None and _initializer(one.config) for one in wanted):
        return {one.name: _create(client, one, exist_ok=True) for one in wanted}
    together = Together("embank.torchrec", client)
    together.check_same(tables=[one.name for one in wanted], replace=bool(replace))
    together.on_first(lambda: _create_and_fill(client, wanted, replace))
    return {one.name: _create(client, one, exist_ok=True) for one in wanted}


def _create_and_fill(client: Client, wanted: list[Wanted], replace: bool) -> None:
    taken = set() if replace else {table.name for table in client.tables()}
    for one in wanted:
        if one.weights is not None:
            check_weights(one.name, one.weights)
            if one.name in taken:
                problem = (
                    "it exists, and the model's weights would overwrite it; pass replace=True, or "
                    "another prefix=, or build the model on the meta device to use it as it is"
                )
                raise AlreadyExistsError(about(one.name, problem))
    with _dropped_on_failure(client) as created:
        for one in wanted:
            if one.name in taken:
                continue
            table = _create(client, one, replace=replace)
            created.append(one.name)
            if one.weights is not None:
                upload(table, one.weights)
            elif _initializer(one.config) is None:
                weights = torch.empty(table.rows or 0, table.dim, device="cpu")
                one.config.init_fn(weights)
                upload(table, weights)


@contextlib.contextmanager
def _dropped_on_failure(client: Client) -> Iterator[list[str]]:
    """A table that is left half filled would pass for a whole one in the next run."""
    names: list[str] = []
    try:
        yield names
    except BaseException:
        for name in names:
            client.drop_table(name)
        raise


def _create(client: Client, wanted: Wanted, **options: Any) -> Table:
    config = wanted.config
    return client.create_table(
        wanted.name,
        config.num_embeddings,
        config.embedding_dim,
        dtype=_DTYPES[config.data_type],
        init=_initializer(config) or Constant(),
        optimizer=wanted.optimizer,
        **options,
    )


def _initializer(config: Any) -> Initializer | None:
    """None for a function that the shards cannot run."""
    function = config.init_fn
    if not isinstance(function, functools.partial) or function.func is not torch.nn.init.uniform_:
        return None
    low, high = function.keywords.get("a", 0.0), function.keywords.get("b", 1.0)
    return Constant(low) if low == high else Uniform(low, high)

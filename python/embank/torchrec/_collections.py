"""The two collections."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torchrec
from torchrec.modules.embedding_configs import pooling_type_to_str
from torchrec.modules.embedding_modules import get_embedding_names_by_table
from torchrec.sparse.tensor_dict import maybe_td_to_kjt

from embank._client import Client
from embank._errors import InvalidArgumentError, NotFoundError
from embank._specs import Adagrad, Optimizer, list_some
from embank._table import Table
from embank.torch._base import table_modules
from embank.torch._collection import Collection
from embank.torch._local import Weights
from embank.torch._lookups.calls import (
    Call,
    concatenated_output_of,
    is_traced,
    outputs_of,
    prefetch_for,
)
from embank.torch._modules import Embedding, EmbeddingBag
from embank.torch._transfers import DeviceLike, Upload, download
from embank.torchrec._tables import open_tables, wanted_for


class _ByConfigs(Collection):
    """What both have: a module for each config, and an output for each of its features."""

    _MODULES: str  # TorchRec's name for the dict of them, which is in the keys of its state.

    def _set_up(self, configs: Sequence[Any], modules: Sequence[torch.nn.Module]) -> None:
        torch.nn.Module.__init__(self)
        self._configs = list(configs)
        for config in self._configs:
            config.feature_names = config.feature_names or [config.name]
        by_name = {config.name: module for config, module in zip(configs, modules, strict=True)}
        self.add_module(self._MODULES, torch.nn.ModuleDict(by_name))
        self._names_by_table: list[list[str]] = get_embedding_names_by_table(self._configs)
        self._names = [name for names in self._names_by_table for name in names]
        self._features = [
            (feature, module)
            for config, module in zip(configs, modules, strict=True)
            for feature in config.feature_names
        ]
        self._place = torch.empty(0, device="cpu")

    @property
    def device(self) -> torch.device:
        """Its `output_device`, or else where it has been moved. That does not move its output."""
        wanted = (module.output_device for module in table_modules([self]))
        return next(filter(None, wanted), self._place.device)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        self._place = fn(self._place)
        return super()._apply(fn, recurse)

    def _inputs(self, features: Any) -> list[Any]:
        """The `JaggedTensor` for each output."""
        by_name = features.to_dict()
        if missing := [name for name, _ in self._features if name not in by_name]:
            problem = f"the batch lacks the features {list_some(missing)}"
            raise NotFoundError(f"{problem}; it has {list_some(list(by_name))}")
        return [by_name[name] for name, _ in self._features]

    def _filled(self, theirs: Any, local: Callable[[Any], Any]) -> torch.nn.Module:
        """Gives TorchRec's collection, built on the meta device, the local modules."""
        modules = theirs.get_submodule(self._MODULES)
        for name, module in self.get_submodule(self._MODULES).named_children():
            modules[name] = local(module)
            theirs._device = modules[name].weight.device
        return theirs  # type: ignore[no-any-return]


class EmbeddingBagCollection(_ByConfigs):
    """`torchrec.EmbeddingBagCollection` over tables, which `embank.torch.Optimizer` trains.

    It opens the table that each config names, or creates it with the config's initial values.

    Args:
        configs: A list of `torchrec.EmbeddingBagConfig`.
        optimizer: What the shards apply: one for all the tables, or a dict by the configs' names.
        is_weighted: Whether each ID's row is multiplied by its weight in the batch.
        prefix: Goes before each table's name, to keep it apart from those of other jobs.
        replace: Starts afresh, in place of tables that exist.
        output_device: As for `embank.torch.Embedding`. The batch can then stay on the host.
    """

    _MODULES = "embedding_bags"

    def __init__(
        self,
        configs: Sequence[Any],
        client: Client,
        optimizer: Optimizer | Mapping[str, Optimizer] = Adagrad(),
        *,
        is_weighted: bool = False,
        prefix: str = "",
        replace: bool = False,
        output_device: DeviceLike | None = None,
    ) -> None:
        self._check(configs := list(configs))
        tables = open_tables(client, wanted_for(configs, optimizer, prefix), replace)
        self._build(configs, list(tables.values()), is_weighted)
        self._set_output_device(output_device)

    def forward(self, features: Any) -> Any:
        """Takes a `KeyedJaggedTensor`, and returns a `KeyedTensor` with a row for each sample."""
        features, device = _on_host(maybe_td_to_kjt(features, None))
        calls = self._calls(features)
        inverse = features.inverse_indices_or_none()
        if inverse is None:
            values = concatenated_output_of(self._names, calls, device)
        else:  # Each feature has only its distinct bags.
            samples = dict(zip(*inverse, strict=True))
            outputs = outputs_of(calls, device)
            indices = _beside(outputs, [samples[name] for name, _ in self._features])
            pairs = zip(outputs, indices, strict=True)
            values = torch.cat([rows.index_select(0, own) for rows, own in pairs], 1)
        return torchrec.KeyedTensor(self._names, self._dims, values.float())

    def prefetch(self, features: Any, *, max_staleness: int = 1) -> None:
        """As `embank.torch.Embedding.prefetch`, in one round trip."""
        features, device = _on_host(maybe_td_to_kjt(features, None))
        whole = features.inverse_indices_or_none() is None
        prefetch_for(self._calls(features), max_staleness, device, concatenate=whole)

    def embedding_bag_configs(self) -> list[Any]:
        """As in TorchRec."""
        return self._configs

    def is_weighted(self) -> bool:
        """As in TorchRec."""
        return self._is_weighted

    @staticmethod
    def _check(configs: list[Any]) -> None:
        for config in configs:
            if getattr(config, "pooling", torchrec.PoolingType.NONE) is torchrec.PoolingType.NONE:
                problem = "must be an EmbeddingBagConfig that pools by SUM or MEAN"
                raise InvalidArgumentError(
                    f"the config {getattr(config, 'name', config)!r} {problem}"
                )

    def _build(self, configs: Sequence[Any], tables: list[Table], is_weighted: bool) -> None:
        modules = [
            EmbeddingBag(table, pooling_type_to_str(config.pooling), include_last_offset=True)
            for config, table in zip(configs, tables, strict=True)
        ]
        self._set_up(configs, modules)
        self._is_weighted = is_weighted
        self._dims = [module.embedding_dim for _, module in self._features]

    def _calls(self, features: Any) -> list[Call]:
        if self._is_weighted and features.weights_or_none() is None:
            raise InvalidArgumentError("the collection is weighted, but the batch has no weights")
        return [
            (module, (one.values(), one.offsets(), one.weights() if self._is_weighted else None))
            for (_, module), one in zip(self._features, self._inputs(features), strict=True)
        ]

    def _to_local(self, weights: Weights, local: Callable[[Any], Any]) -> torch.nn.Module:
        configs, meta = copy.deepcopy(self._configs), torch.device("meta")
        return self._filled(
            torchrec.EmbeddingBagCollection(configs, self._is_weighted, meta), local
        )


class EmbeddingCollection(_ByConfigs):
    """`torchrec.EmbeddingCollection` over tables. See `EmbeddingBagCollection` for the arguments.

    Args:
        configs: A list of `torchrec.EmbeddingConfig`, all of one `embedding_dim`.
        need_indices: Whether each output has its IDs as its weights.
    """

    _MODULES = "embeddings"

    def __init__(
        self,
        configs: Sequence[Any],
        client: Client,
        optimizer: Optimizer | Mapping[str, Optimizer] = Adagrad(),
        *,
        need_indices: bool = False,
        prefix: str = "",
        replace: bool = False,
        output_device: DeviceLike | None = None,
    ) -> None:
        wanted = wanted_for(configs := list(configs), optimizer, prefix)
        if len(dims := sorted({config.embedding_dim for config in configs})) > 1:
            raise InvalidArgumentError(f"the configs must have one embedding_dim, not {dims}")
        self._build(configs, list(open_tables(client, wanted, replace).values()), need_indices)
        self._set_output_device(output_device)

    def forward(self, features: Any) -> dict[str, Any]:
        """Takes a `KeyedJaggedTensor`, and returns a `JaggedTensor` of rows for each feature."""
        inputs = self._inputs(maybe_td_to_kjt(features, None))
        outputs = outputs_of(self._calls(inputs))
        lengths = _beside(outputs, [one.lengths() for one in inputs])
        ids = _beside(outputs, [one.values() for one in inputs]) if self._need_indices else None
        return {
            name: torchrec.JaggedTensor(outputs[i].float(), ids[i] if ids else None, lengths[i])
            for i, name in enumerate(self._names)
        }

    def prefetch(self, features: Any, *, max_staleness: int = 1) -> None:
        """As `embank.torch.Embedding.prefetch`, in one round trip."""
        prefetch_for(self._calls(self._inputs(maybe_td_to_kjt(features, None))), max_staleness)

    def embedding_configs(self) -> list[Any]:
        """As in TorchRec."""
        return self._configs

    def embedding_dim(self) -> int:
        """As in TorchRec."""
        return int(self._configs[0].embedding_dim) if self._configs else -1

    def embedding_names_by_table(self) -> list[list[str]]:
        """As in TorchRec."""
        return self._names_by_table

    def need_indices(self) -> bool:
        """As in TorchRec."""
        return self._need_indices

    def _build(self, configs: Sequence[Any], tables: list[Table], need_indices: bool) -> None:
        self._set_up(configs, [Embedding(table) for table in tables])
        self._need_indices = need_indices

    def _calls(self, inputs: list[Any]) -> list[Call]:
        pairs = zip(self._features, inputs, strict=True)
        return [(module, (one.values(),)) for (_, module), one in pairs]

    def _to_local(self, weights: Weights, local: Callable[[Any], Any]) -> torch.nn.Module:
        configs, meta = copy.deepcopy(self._configs), torch.device("meta")
        return self._filled(torchrec.EmbeddingCollection(configs, meta, self._need_indices), local)


def _on_host(batch: Any) -> tuple[Any, torch.device | None]:
    """The batch, and the device that it has come from, if that takes only one copy.

    Splitting it into features there would take a wait of its own, and kernels for each.
    """
    values, weights, offsets = batch.values(), batch.weights_or_none(), batch.offsets_or_none()
    is_learnt = weights is not None and weights.requires_grad
    if values.is_cpu or is_learnt or batch.variable_stride_per_key() or is_traced():
        return batch, None
    parts = {"values": values, "weights": weights, "offsets": offsets}
    parts["lengths"] = batch.lengths_or_none()
    parts = {name: one for name, one in parts.items() if one is not None}
    parts = dict(zip(parts, download(list(parts.values())), strict=True))
    return torchrec.KeyedJaggedTensor(batch.keys(), **parts, stride=batch.stride()), values.device


def _beside(outputs: list[torch.Tensor], tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """Each tensor on the device of its output."""
    devices = [output.device for output in outputs]
    if is_traced() or len(set(devices)) != 1 or outputs[0].is_cpu or not tensors[0].is_cpu:
        return [one.to(device) for one, device in zip(tensors, devices, strict=True)]
    return Upload([one.numpy() for one in tensors], devices[0]).tensors()

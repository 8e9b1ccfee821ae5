"""Many features in one round trip."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypeAlias, TypeVar, overload

import torch
from torch import Tensor

from embank._errors import InvalidArgumentError, InvalidTypeError, NotFoundError
from embank._specs import list_some
from embank._table import Table
from embank.torch._base import table_modules
from embank.torch._local import Weights
from embank.torch._lookups.calls import Call, concatenated_output_of, outputs_of, prefetch_for
from embank.torch._lookups.fetch import columns_of
from embank.torch._modules import Embedding, EmbeddingBag
from embank.torch._requests import Mode
from embank.torch._transfers import DeviceLike, as_device

# The arguments of one module's forward pass.
Feature: TypeAlias = Tensor | tuple[Tensor | None, ...]

Member = TypeVar("Member")
Self = TypeVar("Self", bound="Collection")


class Collection(torch.nn.Module):
    """A module that holds only modules over tables."""

    def requires_grad_(self: Self, requires_grad: bool = True) -> Self:
        """Freezes or thaws all the features."""
        for member in table_modules([self]):
            member.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Discards the gradients of all the tables."""
        for member in table_modules([self]):
            member.zero_grad()

    def _set_output_device(self, device: DeviceLike | None) -> None:
        for member in table_modules([self]):
            member.output_device = member.output_device or as_device(device)


class EmbeddingBagCollection(Collection):
    """Many features, looked up in one round trip.

    Args:
        features: For each feature's name, a table, an `EmbeddingBag` or an `Embedding`; or a list
            of tables, whose names are then the features'. Features may share a table.
        mode: For those that are given as tables.
        output_device: As for `Embedding`, for each feature that has none of its own.
    """

    def __init__(
        self,
        features: Mapping[str, Table | Embedding | EmbeddingBag] | Iterable[Table],
        mode: Mode = "mean",
        *,
        output_device: DeviceLike | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(features, Mapping):
            tables = list(features)
            if not all(isinstance(table, Table) for table in tables):
                raise InvalidTypeError("expected a list of tables, or a dict of features by name")
            features = {table.name: table for table in tables}
        self._members = {
            name: one if isinstance(one, Embedding | EmbeddingBag) else EmbeddingBag(one, mode)
            for name, one in features.items()
        }
        # Not a ModuleDict, which refuses names such as "items" and "user.id".
        self.members = torch.nn.ModuleList(self._members.values())
        self._set_output_device(output_device)

    def __getitem__(self, name: str) -> Embedding | EmbeddingBag:
        """The module of one feature."""
        return _member(self._members, name)

    @property
    def columns(self) -> dict[str, slice]:
        """Where each feature's rows are in a concatenated output."""
        return dict(zip(self._members, columns_of(self._members.values()), strict=True))

    @overload
    def forward(
        self, features: Mapping[str, Feature], *, concatenate: Literal[False] = False
    ) -> dict[str, Tensor]: ...

    @overload
    def forward(self, features: Mapping[str, Feature], *, concatenate: Literal[True]) -> Tensor: ...

    def forward(
        self, features: Mapping[str, Feature], *, concatenate: bool = False
    ) -> dict[str, Tensor] | Tensor:
        """Returns the rows of each feature given, by name.

        Args:
            features: Each is 2-D IDs, `(ids, offsets)` or `(ids, offsets, per_sample_weights)`.
            concatenate: Returns one `[batch, sum of dims]` tensor, which is faster than joining
                the features afterwards. It takes all the features, and has them side by side in
                the collection's order; see `columns`.
        """
        calls = _calls(self._members, features, concatenate)
        if concatenate:
            return concatenated_output_of(list(self._members), calls)
        return dict(zip(features, outputs_of(calls), strict=True))

    def prefetch(
        self, features: Mapping[str, Feature], *, max_staleness: int = 1, concatenate: bool = False
    ) -> None:
        """As `Embedding.prefetch`, in one round trip. Give `concatenate` as to `forward`."""
        calls = _calls(self._members, features, concatenate)
        prefetch_for(calls, max_staleness, concatenate=concatenate)

    def _to_local(self, weights: Weights, local: Callable[[Any], Any]) -> torch.nn.Module:
        return LocalCollection({name: local(member) for name, member in self._members.items()})


class LocalCollection(torch.nn.Module):
    """What `to_local` makes of an `EmbeddingBagCollection`: the same, over PyTorch's layers."""

    def __init__(self, members: dict[str, torch.nn.Module]) -> None:
        super().__init__()
        self._members = members
        self.members = torch.nn.ModuleList(members.values())

    __getitem__ = EmbeddingBagCollection.__getitem__
    columns = EmbeddingBagCollection.columns

    def forward(
        self, features: Mapping[str, Feature], *, concatenate: bool = False
    ) -> dict[str, Tensor] | Tensor:
        calls = _calls(self._members, features, concatenate)
        outputs = [member(*arguments) for member, arguments in calls]
        return torch.cat(outputs, 1) if concatenate else dict(zip(features, outputs, strict=True))


def _member(members: Mapping[str, Member], name: str) -> Member:
    if name not in members:
        raise NotFoundError(f"there is no feature {name!r}, only {list_some(list(members))}")
    return members[name]


def _calls(
    members: Mapping[str, Any], features: Mapping[str, Feature], concatenate: bool
) -> list[Call]:
    wanted: Mapping[str, Any] = {name: _member(members, name) for name in features}
    if concatenate:
        if missing := [name for name in members if name not in wanted]:
            problem = f"concatenate=True takes every feature, but lacks {list_some(missing)}"
            raise InvalidArgumentError(problem)
        if not (wanted := members):
            raise InvalidArgumentError("there are no features to concatenate")
    calls: list[Call] = []
    for name, member in wanted.items():
        feature = features[name]
        # A DataLoader turns tuples into lists.
        calls.append((member, feature if isinstance(feature, (tuple, list)) else (feature,)))
    return calls

"""The modules."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias, get_args, overload

import torch
from torch import Tensor

from embank._errors import InvalidArgumentError, InvalidTypeError, NotFoundError
from embank._specs import about, list_some
from embank._table import Table
from embank.torch._base import TableModule
from embank.torch._eager import never_compiled
from embank.torch._fetch import Use, columns_of, fetch, fetch_concatenated, prefetch
from embank.torch._requests import Mode, Purpose, Request, bags_request, rows_request

# The arguments of one module's forward pass.
Feature: TypeAlias = Tensor | tuple[Tensor | None, ...]

_FORWARD = Purpose()


class Embedding(TableModule):
    """`torch.nn.Embedding(sparse=True)` over a table. `Optimizer` trains it.

    The output is on the device of the IDs, and only the batch's distinct rows are copied there.
    The module's `state_dict()` is empty, and a copy of it shares the table.

    Args:
        table: From `Client.create_table` or `Client.table`.
        padding_idx: A row that gets no gradient. It reads as what the table holds, which
            `table[padding_idx] = 0` makes zeros. Where any key is a row, -1 is the key -1.
        freeze: Whether to leave the table as it is.
    """

    def __init__(
        self, table: Table, padding_idx: int | None = None, *, freeze: bool = False
    ) -> None:
        super().__init__(table, padding_idx, freeze)

    @never_compiled
    def forward(self, input: Tensor) -> Tensor:
        """Returns a row for each ID, in the shape `input.shape + (dim,)`."""
        return fetch([(self, self._request(input))])[0]

    @never_compiled
    def prefetch(self, input: Tensor, *, max_staleness: int = 1) -> None:
        """Starts looking up, in the background, what a later `forward` with equal IDs will need.

        The rows miss the optimizer steps taken between the two calls. If those are more than
        `max_staleness`, `forward` looks them up again.
        """
        prefetch([(self, self._request(input))], max_staleness)

    def _request(self, input: Tensor, *, purpose: Purpose = _FORWARD) -> Request:
        return rows_request(self.table, input, self.padding_idx, purpose)


class EmbeddingBag(TableModule):
    """`torch.nn.EmbeddingBag` over a table. See also `Embedding`.

    Args:
        table: From `Client.create_table` or `Client.table`.
        mode: "sum", "mean" or "max".
        padding_idx: An ID that is left out of its bag, and so of a mean.
        include_last_offset: Whether `offsets` ends with the number of IDs.
        freeze: Whether to leave the table as it is.
    """

    def __init__(
        self,
        table: Table,
        mode: Mode = "mean",
        *,
        padding_idx: int | None = None,
        include_last_offset: bool = False,
        freeze: bool = False,
    ) -> None:
        super().__init__(table, padding_idx, freeze)
        if mode not in get_args(Mode):
            problem = f'mode must be "sum", "mean" or "max", not {mode!r}'
            raise InvalidArgumentError(about(table.name, problem))
        self.mode = mode
        self.include_last_offset = include_last_offset
        self._trains_weights = False  # As of the last forward pass.

    @never_compiled
    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """Returns a row for each bag: of 1-D IDs cut at `offsets`, or each row of 2-D IDs."""
        return fetch([(self, self._request(input, offsets, per_sample_weights))])[0]

    @never_compiled
    def prefetch(
        self,
        input: Tensor,
        offsets: Tensor | None = None,
        per_sample_weights: Tensor | None = None,
        *,
        max_staleness: int = 1,
    ) -> None:
        """As `Embedding.prefetch`. Leave out weights that the model has yet to compute."""
        request = self._request(input, offsets, per_sample_weights, purpose=Purpose(ahead=True))
        prefetch([(self, request)], max_staleness)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    def _request(
        self,
        input: Tensor,
        offsets: Tensor | None = None,
        per_sample_weights: Tensor | None = None,
        *,
        purpose: Purpose = _FORWARD,
    ) -> Request:
        learnt = getattr(per_sample_weights, "requires_grad", False) and torch.is_grad_enabled()
        if not purpose.ahead and learnt != self._trains_weights:  # Setting it is slow.
            self._trains_weights = learnt
        return bags_request(
            self.table,
            input,
            offsets,
            per_sample_weights,
            self.mode,
            self.include_last_offset,
            self.padding_idx,
            needs_rows=learnt or self._trains_weights,
            purpose=purpose,
        )


class EmbeddingBagCollection(torch.nn.Module):
    """Many features, looked up in one round trip.

    Args:
        features: For each feature's name, a table, an `EmbeddingBag` or an `Embedding`; or a list
            of tables, whose names are then the features'. Features may share a table.
        mode: For those that are given as tables.
    """

    def __init__(
        self,
        features: Mapping[str, Table | Embedding | EmbeddingBag] | Iterable[Table],
        mode: Mode = "mean",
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

    def __getitem__(self, name: str) -> Embedding | EmbeddingBag:
        """The module of one feature."""
        if name not in self._members:
            raise NotFoundError(
                f"there is no feature {name!r}, only {list_some(list(self._members))}"
            )
        return self._members[name]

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

    @never_compiled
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
        uses = self._uses(features, Purpose(concatenated=concatenate))
        if concatenate:
            return fetch_concatenated(list(self._members), uses)
        return dict(zip(features, fetch(uses), strict=True))

    @never_compiled
    def prefetch(
        self, features: Mapping[str, Feature], *, max_staleness: int = 1, concatenate: bool = False
    ) -> None:
        """As `Embedding.prefetch`, in one round trip. Give `concatenate` as to `forward`."""
        uses = self._uses(features, Purpose(ahead=True, concatenated=concatenate))
        prefetch(uses, max_staleness, concatenate=concatenate)

    def requires_grad_(self, requires_grad: bool = True) -> "EmbeddingBagCollection":
        """Freezes or thaws all the features."""
        for member in self._members.values():
            member.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Discards the gradients of all the tables."""
        for member in self._members.values():
            member.zero_grad()

    def _uses(self, features: Mapping[str, Feature], purpose: Purpose) -> list[Use]:
        members = {name: self[name] for name in features}
        if purpose.concatenated:
            if missing := [name for name in self._members if name not in members]:
                problem = f"concatenate=True takes every feature, but lacks {list_some(missing)}"
                raise InvalidArgumentError(problem)
            if not (members := self._members):
                raise InvalidArgumentError("there are no features to concatenate")
        uses: list[Use] = []
        for name, member in members.items():
            feature = features[name]
            # A DataLoader turns tuples into lists.
            arguments: Any = feature if isinstance(feature, tuple | list) else (feature,)
            uses.append((member, member._request(*arguments, purpose=purpose)))
        return uses

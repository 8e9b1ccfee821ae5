"""The modules over one table."""

from typing import Any, get_args

import torch
from torch import Tensor

from embank._errors import InvalidArgumentError
from embank._specs import about
from embank._table import Table
from embank.torch._base import TableModule
from embank.torch._local import Weights
from embank.torch._lookups.calls import outputs_of, prefetch_for
from embank.torch._lookups.operators import Traced, traced_bags
from embank.torch._requests import Mode, Purpose, Request, bags_request, rows_request
from embank.torch._transfers import DeviceLike


class Embedding(TableModule):
    """`torch.nn.Embedding(sparse=True)` over a table. `Optimizer` trains it.

    Only the batch's distinct rows are copied to the output's device.
    The module's `state_dict()` holds no rows, and a copy of it shares the table.

    Args:
        table: From `Client.create_table` or `Client.table`.
        padding_idx: A row that gets no gradient. It reads as what the table holds, which
            `table[padding_idx] = 0` makes zeros. Where any key is a row, -1 is the key -1.
        freeze: Whether to leave the table as it is.
        output_device: Where the output goes, in place of the device of the IDs. Those can then stay
            on the host, and a forward pass never waits for the device. `to(device)` changes it.
    """

    def __init__(
        self,
        table: Table,
        padding_idx: int | None = None,
        *,
        freeze: bool = False,
        output_device: DeviceLike | None = None,
    ) -> None:
        super().__init__(table, padding_idx, freeze, output_device)

    def forward(self, input: Tensor) -> Tensor:
        """Returns a row for each ID, in the shape `input.shape + (dim,)`."""
        return outputs_of([(self, (input,))])[0]

    def prefetch(self, input: Tensor, *, max_staleness: int = 1) -> None:
        """Starts looking up, in the background, what a later `forward` with equal IDs will need.

        The rows miss the optimizer steps taken between the two calls. If those are more than
        `max_staleness`, `forward` looks them up again.
        """
        prefetch_for([(self, (input,))], max_staleness)

    def _request(self, input: Tensor, *, purpose: Purpose, device: torch.device | None) -> Request:
        return rows_request(self.table, input, self.padding_idx, purpose, device)

    def _traced(self, input: Tensor) -> Traced:
        return Traced(self, 0, input)

    def _to_local(self, weights: Weights, _: Any) -> torch.nn.Module:
        local: torch.nn.Embedding = torch.nn.Embedding.from_pretrained(
            weights(self), padding_idx=self.padding_idx
        )
        local.weight = weights(self)
        return local


class EmbeddingBag(TableModule):
    """`torch.nn.EmbeddingBag` over a table. See also `Embedding`.

    Args:
        table: From `Client.create_table` or `Client.table`.
        mode: "sum", "mean" or "max".
        padding_idx: An ID that is left out of its bag, and so of a mean.
        include_last_offset: Whether `offsets` ends with the number of IDs.
        freeze: Whether to leave the table as it is.
        output_device: As for `Embedding`.
    """

    def __init__(
        self,
        table: Table,
        mode: Mode = "mean",
        *,
        padding_idx: int | None = None,
        include_last_offset: bool = False,
        freeze: bool = False,
        output_device: DeviceLike | None = None,
    ) -> None:
        super().__init__(table, padding_idx, freeze, output_device)
        if mode not in get_args(Mode):
            problem = f'mode must be "sum", "mean" or "max", not {mode!r}'
            raise InvalidArgumentError(about(table.name, problem))
        self.mode = mode
        self.include_last_offset = include_last_offset
        self._trains_weights = False  # As of the last forward pass.

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """Returns a row for each bag: of 1-D IDs cut at `offsets`, or each row of 2-D IDs."""
        return outputs_of([(self, (input, offsets, per_sample_weights))])[0]

    def prefetch(
        self,
        input: Tensor,
        offsets: Tensor | None = None,
        per_sample_weights: Tensor | None = None,
        *,
        max_staleness: int = 1,
    ) -> None:
        """As `Embedding.prefetch`. Leave out weights that the model has yet to compute."""
        prefetch_for([(self, (input, offsets, per_sample_weights))], max_staleness)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    def _request(
        self,
        input: Tensor,
        offsets: Tensor | None = None,
        per_sample_weights: Tensor | None = None,
        *,
        purpose: Purpose,
        device: torch.device | None,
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
            device=device,
        )

    def _traced(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Traced:
        return traced_bags(self, input, offsets, per_sample_weights)

    def _to_local(self, weights: Weights, _: Any) -> torch.nn.Module:
        local = torch.nn.EmbeddingBag.from_pretrained(
            weights(self),
            mode=self.mode,
            include_last_offset=self.include_last_offset,
            padding_idx=self.padding_idx,
        )
        local.weight = weights(self)
        return local

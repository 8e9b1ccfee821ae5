"""The step of autograd's graph that crosses to the shards."""

from collections.abc import Sequence
from typing import Any

import torch

from embank._arrays import Floats
from embank._client import Client
from embank.torch._base import TableModule
from embank.torch._gradient import TableGradient
from embank.torch._requests import Request


class _Rows(torch.autograd.Function):
    """Brings rows that have been looked up into the graph, and takes their gradient out of it."""

    @staticmethod
    def forward(
        ctx: Any, anchor: torch.Tensor, rows: Floats, request: Request, gradient: TableGradient
    ) -> torch.Tensor:
        ctx.to_piece, ctx.gradient = request.to_piece, gradient
        return torch.from_numpy(rows)

    @staticmethod
    def backward(ctx: Any, *outputs: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        gradients = outputs[0].detach().to_dense().resolve_neg().contiguous()
        ctx.gradient.add(ctx.to_piece(gradients.numpy()))
        return gradients.new_zeros(()), None, None, None


def fetch(uses: Sequence[tuple[TableModule, Request]]) -> list[torch.Tensor]:
    """Each module's output, from one round trip for each client."""
    by_client: dict[Client, list[int]] = {}
    for index, (module, _) in enumerate(uses):
        by_client.setdefault(module.table.client, []).append(index)
    answers: dict[int, Floats] = {}
    for client, indices in by_client.items():
        items = [(uses[index][0].table, uses[index][1].batch) for index in indices]
        answers.update(zip(indices, client.lookup_many(items), strict=True))
    return [_output(*use, answers[index]) for index, use in enumerate(uses)]


def _output(module: TableModule, request: Request, answer: Floats) -> torch.Tensor:
    if module.weight.requires_grad and torch.is_grad_enabled():
        gradient = module._gradient
        rows = _Rows.apply(gradient.anchor, answer, request, gradient)
    else:
        rows = torch.from_numpy(answer)
    return request.finish(rows).to(module.weight.dtype)

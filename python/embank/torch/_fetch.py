"""The step of autograd's graph that crosses to the shards."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import torch

from embank._arrays import Floats
from embank._client import Client
from embank._errors import InvalidArgumentError
from embank._table import LookupItem
from embank.torch._base import TableModule
from embank.torch._gradient import TableGradient
from embank.torch._prefetched import Prefetch
from embank.torch._requests import Request

Use: TypeAlias = tuple[TableModule, Request]


class _Rows(torch.autograd.Function):
    """Brings rows that have been looked up into the graph, and takes their gradient out of it."""

    @staticmethod
    def forward(
        ctx: Any, anchor: torch.Tensor, rows: Floats, request: Request, gradient: TableGradient
    ) -> torch.Tensor:
        ctx.to_sparse, ctx.plan, ctx.gradient = request.to_sparse, request.plan, gradient
        return torch.from_numpy(rows)

    @staticmethod
    def backward(ctx: Any, *outputs: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        gradients = outputs[0].detach().to_dense().resolve_neg().contiguous()
        ctx.gradient.add(ctx.to_sparse(gradients.numpy(), ctx.plan))
        return gradients.new_zeros(()), None, None, None


def fetch(uses: Sequence[Use]) -> list[torch.Tensor]:
    """Each module's output. What was not prefetched takes one round trip for each client."""
    answers: dict[int, Floats] = {}
    for index, (module, request) in enumerate(uses):
        ahead = module._prefetched.take(request.plan.batch, module._gradient.steps)
        if ahead is not None:
            answers[index], request.plan = ahead.rows(), ahead.plan
            module.table._connection.ready()  # Raises the failure of an update that ran before it.
    missing = [index for index in range(len(uses)) if index not in answers]
    for client, indices in _by_client(uses, missing).items():
        if client._connection.abandoned.calls:
            client.flush()
        answers.update(zip(indices, client.lookup_many(_items(uses, indices)), strict=True))
    return [_output(*use, answers[index]) for index, use in enumerate(uses)]


def prefetch(uses: Sequence[Use], max_staleness: int) -> None:
    """Starts the lookups that `fetch` would make."""
    if not isinstance(max_staleness, int) or max_staleness < 0:
        problem = f"max_staleness must be a whole number of steps, not {max_staleness!r}"
        raise InvalidArgumentError(problem)
    for client, indices in _by_client(uses, range(len(uses))).items():
        call = client.prefetch_many(_items(uses, indices))
        for place, index in enumerate(indices):
            module, request = uses[index]
            last_step = module._gradient.steps + max_staleness
            module._prefetched.add(Prefetch(request.plan, call, place, last_step))


def _by_client(uses: Sequence[Use], indices: Iterable[int]) -> dict[Client, list[int]]:
    by_client: dict[Client, list[int]] = {}
    for index in indices:
        by_client.setdefault(uses[index][0].table.client, []).append(index)
    return by_client


def _items(uses: Sequence[Use], indices: list[int]) -> list[LookupItem]:
    return [(uses[index][0].table, uses[index][1].plan) for index in indices]


def _output(module: TableModule, request: Request, answer: Floats) -> torch.Tensor:
    if module.weight.requires_grad and torch.is_grad_enabled():
        gradient = module._gradient
        rows = _Rows.apply(gradient.anchor, answer, request, gradient)
    else:
        rows = torch.from_numpy(answer)
    output, dtype = request.finish(rows), module.weight.dtype
    return output if output.dtype is dtype else output.to(dtype)

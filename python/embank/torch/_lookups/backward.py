"""The step of autograd's graph that crosses to the shards."""

from typing import Any, NamedTuple

import torch

from embank import _native
from embank._arrays import Floats
from embank.torch._gradient import TableGradient, gather_noted, note


class Source(NamedTuple):
    """Where a feature's gradient comes from, and where it goes."""

    answer: int  # An index.
    columns: slice | None  # Of that answer, unless it is all the feature's.
    feature: _native.Feature
    gradient: TableGradient


# An input to every lookup, so that autograd visits the lookups and then, once all have run, this.
with torch.inference_mode(False):
    anchor = torch.zeros((), dtype=torch.float32, device="cpu", requires_grad=True)
    anchor.register_post_accumulate_grad_hook(lambda _: gather_noted())
    _accumulator = torch.autograd.graph.get_gradient_edge(anchor).node


def is_wanted() -> bool:
    """Whether the running backward pass is for the tables too, as `autograd.grad` is not."""
    is_running = torch._C._current_graph_task_id() != -1
    return not is_running or torch._C._will_engine_execute_node(_accumulator)


def track(answers: list[Floats], sources: list[Source]) -> list[torch.Tensor]:
    """The answers as tensors. The gradients of those that have sources will reach their tables."""
    if not torch.is_grad_enabled():
        sources = []
    by_answer: list[list[Source]] = [[] for _ in answers]
    for source in sources:
        by_answer[source.answer].append(source)
        source.gradient.expect_backward()
    return [
        _Rows.apply(anchor, answer, own) if own else torch.from_numpy(answer)
        for answer, own in zip(answers, by_answer, strict=True)
    ]


class _Rows(torch.autograd.Function):
    """Brings one answer into the graph, and takes its gradient out of it."""

    @staticmethod
    def forward(
        ctx: Any, _anchor: torch.Tensor, answer: Floats, sources: list[Source]
    ) -> torch.Tensor:
        ctx.sources = sources
        return torch.from_numpy(answer)

    @staticmethod
    def backward(ctx: Any, output: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        note_gradient(ctx.sources, output)
        return anchor.new_zeros(()), None, None


def note_gradient(sources: list[Source], of_answer: torch.Tensor) -> None:
    matrix = _as_matrix(of_answer)
    # Backwards, which is the order in which autograd would visit separate lookups.
    for _, columns, feature, gradient in reversed(sources):
        note(gradient, feature, matrix if columns is None else matrix[:, columns])


def _as_matrix(gradient: torch.Tensor) -> Floats:
    """Without a copy if each row is in one stretch, as those of a slice of columns are."""
    if gradient.layout is not torch.strided:
        gradient = gradient.to_dense()
    if gradient.ndim != 2 or gradient.stride(1) != 1:
        gradient = gradient.reshape(-1, gradient.shape[-1]).contiguous()
    return gradient.numpy(force=True)

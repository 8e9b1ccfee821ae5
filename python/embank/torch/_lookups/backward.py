"""The step of autograd's graph that crosses to the shards."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from embank import _native
from embank._arrays import Floats
from embank.torch._gradient import TableGradient, await_before_gathering, gather_noted, note
from embank.torch._transfers import start_download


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


def track(answers: list[torch.Tensor], sources: list[Source]) -> list[torch.Tensor]:
    """The same answers. The gradients of those that have sources will reach their tables."""
    by_answer: dict[int, list[Source]] = {}
    for source in sources if torch.is_grad_enabled() else ():
        by_answer.setdefault(source.answer, []).append(source)
        source.gradient.expect_backward()
    # Those on a device share a step of the graph, so that their gradients come back in one copy.
    steps: dict[object, list[int]] = {}
    for index in by_answer:
        step = index if answers[index].is_cpu else answers[index].device
        steps.setdefault(step, []).append(index)
    tracked = list(answers)
    for indices in steps.values():
        outputs = _Rows.apply(anchor, [(answers[index], by_answer[index]) for index in indices])
        for index, output in zip(indices, outputs, strict=True):
            tracked[index] = output
    return tracked


class _Rows(torch.autograd.Function):
    """Brings answers into the graph, and takes their gradients out of it."""

    @staticmethod
    def forward(
        ctx: Any, _anchor: torch.Tensor, answers: list[tuple[torch.Tensor, list[Source]]]
    ) -> tuple[torch.Tensor, ...]:
        rows, ctx.sources = zip(*answers, strict=True)
        ctx.set_materialize_grads(False)  # A table whose rows are not used takes no step.
        return tuple(rows)

    @staticmethod
    def backward(ctx: Any, *outputs: torch.Tensor | None) -> tuple[torch.Tensor, None]:
        note_gradients(zip(ctx.sources, outputs, strict=True))
        return anchor.new_zeros(()), None


def note_gradients(of_answers: Iterable[tuple[list[Source], torch.Tensor | None]]) -> None:
    """It does not wait for those on a device. `gather_noted` does, once for all."""
    reached = [(own, one.to_dense()) for own, one in of_answers if one is not None]
    on_host, awaited = start_download([gradient for _, gradient in reached])
    await_before_gathering(awaited)
    # Backwards, which is the order in which autograd would visit separate lookups.
    for (sources, _), of_answer in zip(reversed(reached), reversed(on_host), strict=True):
        matrix = _as_matrix(of_answer)
        for _, columns, feature, gradient in reversed(sources):
            note(gradient, feature, matrix if columns is None else matrix[:, columns])


def _as_matrix(gradient: torch.Tensor) -> Floats:
    """Without a copy if each row is in one stretch, as those of a slice of columns are."""
    if gradient.ndim != 2 or gradient.stride(1) != 1:
        gradient = gradient.reshape(-1, gradient.shape[-1]).contiguous()
    return gradient.numpy(force=True)

"""Lookups as PyTorch's custom operators, which is how torch.compile and torch.export see them."""

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from embank._arrays import Floats
from embank._errors import FailedPreconditionError, InvalidArgumentError
from embank._integration.callers import frames
from embank._specs import about
from embank.torch._base import TableModule
from embank.torch._gradient import gather_noted
from embank.torch._lookups.backward import Source, anchor, is_wanted, note_gradients
from embank.torch._lookups.fetch import Use, answers_to, joined_answer_to
from embank.torch._lookups.references import module_for
from embank.torch._requests import Purpose, bags_request, rows_request
from embank.torch._transfers import Upload, download, resolved

# The flags of a feature's form. Exported programs store them.
BAGS, MEAN, OFFSETS, LAST_OFFSET, WEIGHTS, PADDING, TRAINED = (1 << bit for bit in range(7))

_IN_A_GRAPH = Purpose(concatenated=True, in_a_graph=True)
# A CUDA graph would replay the copies, and skip the shards. Older versions of PyTorch lack the tag.
_TAGS: dict[str, Any] = (
    {"tags": (torch.Tag.cudagraph_unsafe,)} if hasattr(torch.Tag, "cudagraph_unsafe") else {}
)

# What each forward pass leaves for its backward pass. It lasts as long as the ticket's memory.
_sources: dict[int, list[Source]] = {}
_tickets, _sites = itertools.count(), itertools.count()


class Traced(NamedTuple):
    """One module's part in the operator. `finish` makes its output, unless the operator does."""

    module: TableModule
    form: int
    ids: Tensor
    offsets: Tensor | None = None
    weights: Tensor | None = None
    finish: Callable[[Tensor], Tensor] | None = None


def traced_bags(
    module: Any, input: Tensor, offsets: Tensor | None, weights: Tensor | None
) -> Traced:
    if weights is not None and module.mode != "sum":
        problem = 'per_sample_weights need the mode "sum"'
        raise InvalidArgumentError(about(module.table.name, problem))
    learnt = weights is not None and weights.requires_grad and torch.is_grad_enabled()
    if module.mode != "max" and not learnt:
        form = (
            BAGS + MEAN * (module.mode == "mean") + LAST_OFFSET * bool(module.include_last_offset)
        )
        form += OFFSETS * (offsets is not None) + WEIGHTS * (weights is not None)
        return Traced(module, form, input, offsets, weights)

    def pool(rows: Tensor) -> Tensor:
        # Row 0 stands for the padding.
        places = torch.arange(1, input.numel() + 1, device=rows.device).reshape(input.shape)
        if module.padding_idx is not None:
            places = places.masked_fill((input == module.padding_idx).to(rows.device), 0)
        return F.embedding_bag(
            places,
            F.pad(rows.reshape(-1, module.embedding_dim), (0, 0, 1, 0)),
            None if offsets is None else offsets.to(rows.device, torch.int64),
            mode=module.mode,
            per_sample_weights=None if weights is None else weights.to(rows),
            include_last_offset=module.include_last_offset,
            padding_idx=None if module.padding_idx is None else 0,
        )

    return Traced(module, 0, input, finish=pool)


def traced_outputs(parts: Sequence[Traced], concatenate: bool) -> list[Tensor]:
    """Each part's output, or with `concatenate` one that has them side by side."""
    modules = [part.module for part in parts]
    dtypes = [module.weight.dtype for module in modules]
    devices = [module.output_device for module in modules]
    is_on_one = all(device == devices[0] for device in devices)
    joined = (
        concatenate
        and is_on_one
        and all(
            part.finish is None and dtype == dtypes[0]
            for part, dtype in zip(parts, dtypes, strict=True)
        )
    )
    exporting = torch.compiler.is_exporting()
    with_gradients = exporting or torch.is_grad_enabled()
    trained = [with_gradients and module.weight.requires_grad for module in modules]
    arguments = (
        [module._reference for module in modules],
        [part.ids for part in parts],
        [part.offsets for part in parts if part.offsets is not None],
        [part.weights.detach() for part in parts if part.weights is not None],
        [
            part.form + TRAINED * trains + PADDING * (part.module.padding_idx is not None)
            for part, trains in zip(parts, trained, strict=True)
        ],
        [module.embedding_dim for module in modules],
        [module.padding_idx or 0 for module in modules],
        joined,
        devices[0] if is_on_one else None,
    )
    if exporting:
        answers = torch.ops.embank.rows(modules[0].table.name, *arguments)
    else:
        answers = lookup(anchor if any(trained) else None, *arguments)[:-1]
    if joined:
        return [answers[0].to(dtypes[0])]
    outputs = []
    for part, rows, dtype, trains in zip(parts, answers, dtypes, trained, strict=True):
        rows = rows if trains else rows.detach()
        if not is_on_one and part.module.output_device is not None:
            rows = rows.to(part.module.output_device)
        outputs.append((rows if part.finish is None else part.finish(rows)).to(dtype))
    return [torch.cat(outputs, 1)] if concatenate else outputs


@torch.library.custom_op("embank::lookup", mutates_args=(), **_TAGS)
def lookup(
    anchor: Tensor | None,
    references: Sequence[Tensor],
    ids: Sequence[Tensor],
    offsets: Sequence[Tensor],
    weights: Sequence[Tensor],
    forms: Sequence[int],
    dims: Sequence[int],
    paddings: Sequence[int],
    joined: bool,
    device: torch.device | None = None,
) -> list[Tensor]:
    """The features' rows, and then a ticket for `gather`. Only some have offsets or weights.

    The rows are on `device`, or else on that of their IDs.
    """
    uses: list[Use] = []
    places = [resolved(device or own.device) for own in ids]
    on_host = download([*ids, *offsets, *weights])
    next_offsets, next_weights = iter(on_host[len(ids) :]), iter(on_host[len(ids) + len(offsets) :])
    features = zip(references, on_host, forms, paddings, places, strict=False)
    for reference, own, form, number, place in features:
        module = module_for(reference, lambda table: TableModule(table, None, freeze=False))
        padding = number if form & PADDING else None
        if form & BAGS:
            request = bags_request(
                module.table,
                own,
                next(next_offsets) if form & OFFSETS else None,
                next(next_weights) if form & WEIGHTS else None,
                "mean" if form & MEAN else "sum",
                bool(form & LAST_OFFSET),
                padding,
                needs_rows=False,
                purpose=_IN_A_GRAPH,
                device=place,
            )
        else:
            request = rows_request(module.table, own, padding, _IN_A_GRAPH, place)
        uses.append((module, request))
    answers, sources = joined_answer_to(uses) if joined else answers_to(uses)
    ticket = np.array([next(_tickets)])
    trained = [source for source, form in zip(sources, forms, strict=True) if form & TRAINED]
    for source in trained:
        source.gradient.expect_backward()
    if anchor is not None:
        _sources[ticket.item()] = trained
        weakref.finalize(ticket, _sources.pop, ticket.item())
    return [*_placed(answers, places), torch.from_numpy(ticket)]


def _placed(answers: list[Floats], places: list[torch.device | None]) -> list[Tensor]:
    tensors = [torch.from_numpy(rows) for rows in answers]
    for device in filter(None, dict.fromkeys(places[: len(answers)])):
        own = [index for index in range(len(answers)) if places[index] == device]
        uploaded = Upload([answers[index] for index in own], device).tensors()
        for index, rows in zip(own, uploaded, strict=True):
            tensors[index] = rows if len(own) == 1 else rows.clone()  # Results may share no memory.
    return tensors


@lookup.register_fake
def _shapes_of_lookup(
    anchor: Tensor | None,
    references: Sequence[Tensor],
    ids: Sequence[Tensor],
    offsets: Sequence[Tensor],
    weights: Sequence[Tensor],
    forms: Sequence[int],
    dims: Sequence[int],
    paddings: Sequence[int],
    joined: bool,
    device: torch.device | None = None,
) -> list[Tensor]:
    shapes, next_offsets = [], iter(offsets)
    for own, form, dim in zip(ids, forms, dims, strict=True):
        if form & OFFSETS:
            shapes.append((next(next_offsets).shape[0] - bool(form & LAST_OFFSET), dim))
        else:
            shapes.append((*(own.shape[:1] if form & BAGS else own.shape), dim))  # type: ignore[arg-type]
    if joined:
        shapes = [(shapes[0][0], sum(dims))]
    places = zip(shapes, ids, strict=False)
    answers = [
        own.new_empty(shape, dtype=torch.float32, device=device or own.device)
        for shape, own in places
    ]
    return [*answers, torch.empty(1, dtype=torch.int64, device="cpu")]


@torch.library.custom_op("embank::gather", mutates_args=(), **_TAGS)
def gather(
    ticket: Tensor, answers: Sequence[int], gradients: Sequence[Tensor], site: int
) -> Tensor:
    """Adds the gradients of these answers to their tables'. The result is the anchor's gradient.

    `site` differs between any two calls in a graph, or a compiler would merge those that are alike.
    """
    # A compiled backward pass computes every gradient, whichever were asked for.
    by_answer = dict(zip(answers, gradients, strict=True)) if is_wanted() else {}
    groups = itertools.groupby(_sources[int(ticket)], lambda source: source.answer)
    note_gradients([(list(sources), by_answer.get(answer)) for answer, sources in groups])
    gather_noted()  # Now, because a compiled graph reuses the gradients' memory.
    return torch.zeros((), dtype=torch.float32, device="cpu")


@gather.register_fake
def _shape_of_gather(
    ticket: Tensor, answers: Sequence[int], gradients: Sequence[Tensor], site: int
) -> Tensor:
    return torch.empty((), dtype=torch.float32, device="cpu")


def _keep_ticket(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.save_for_backward(output[-1])
    ctx.set_materialize_grads(False)  # A table whose rows are not used takes no step.
    ctx.no_gradients = [[None] * len(tensors) for tensors in inputs[1:5]]


def _backward(ctx: Any, gradients: list[Tensor | None]) -> tuple[Any, ...]:
    reached = {place: one for place, one in enumerate(gradients[:-1]) if one is not None}
    for_anchor = gather(ctx.saved_tensors[0], list(reached), list(reached.values()), next(_sites))
    return for_anchor, *ctx.no_gradients, *[None] * (len(ctx.needs_input_grad) - 5)


lookup.register_autograd(_backward, setup_context=_keep_ticket)

torch.library.define(
    "embank::rows",
    "(str first_table, Tensor[] references, Tensor[] ids, Tensor[] offsets, Tensor[] weights, "
    "int[] forms, int[] dims, int[] paddings, bool joined, Device? device=None) -> Tensor[]",
)


@torch.library.impl("embank::rows", "CompositeImplicitAutograd")
def _rows(first_table: str, references: list[Tensor], *others: Any) -> list[Tensor]:
    """What an exported program calls, because that would make the anchor a constant."""
    is_real = type(references[0]) is Tensor and torch._C._len_torch_dispatch_stack() == 0
    modules = (frame.f_globals.get("__name__", "") for frame in frames())
    if not is_real and any(name.startswith("torch.onnx.") for name in modules):
        raise refusal(first_table, "ONNX")
    trains = is_real and torch.is_grad_enabled() and any(form & TRAINED for form in others[3])
    return list(lookup(anchor if trains else None, references, *others)[:-1])


def refusal(table: str, tool: str) -> FailedPreconditionError:
    problem = f"{tool} cannot hold a call to the shards; give it embank.torch.to_local(model)"
    return FailedPreconditionError(about(table, problem))

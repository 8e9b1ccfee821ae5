"""A forward pass's round trip to the shards, for any number of modules at once."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch

from embank import _native
from embank._arrays import Floats
from embank._client import Client
from embank._errors import InvalidArgumentError
from embank._pending import Pending
from embank.torch._base import TableModule
from embank.torch._lookups.backward import Source
from embank.torch._lookups.lookup import Lookup, lookup_for
from embank.torch._lookups.outputs import Answer, outputs_from, parcel
from embank.torch._lookups.prefetched import Forwarded, Prefetch
from embank.torch._requests import Request
from embank.torch._transfers import upload_later

Use: TypeAlias = tuple[TableModule, Request]

_UNUSED = (
    "its prefetches keep going unused, so they only add load; give prefetch the arguments that "
    "forward will get, no more than max_staleness steps before it"
)


def fetch(uses: Sequence[Use]) -> list[torch.Tensor]:
    """Each module's output. What was not prefetched takes one round trip for each client."""
    return _outputs(uses, *_read(uses))


def fetch_concatenated(names: Sequence[str], uses: Sequence[Use]) -> torch.Tensor:
    """The outputs side by side. As a rule the shards' rows land in that tensor, with no copy."""
    lookups, ahead = _read(uses)
    rows = _whole_answer(uses, lookups, ahead)
    if rows is None:
        outputs = _outputs(uses, lookups, ahead)
        _check_samples(names, [output.shape for output in outputs])
        return torch.cat(outputs, 1)
    (module, request), first = uses[0], ahead[0]
    forwarded = None if first is None else first.forwarded
    answer = Answer(rows, request, lookups[0], module._weight.dtype, forwarded)
    return outputs_from([answer], _trained(uses, _side_by_side(uses, lookups)))[0]


def answers_to(uses: Sequence[Use]) -> tuple[list[Floats], list[Source]]:
    """The output of each use, on the host, and where its gradient goes."""
    return _each_answer(uses, *_read(uses, whole_rows=True))


def joined_answer_to(uses: Sequence[Use]) -> tuple[list[Floats], list[Source]]:
    """The same, as one answer that has them side by side."""
    lookups, ahead = _read(uses, whole_rows=True)
    answer = _whole_answer(uses, lookups, ahead)
    if answer is None:
        answers, _ = _each_answer(uses, lookups, ahead)
        _check_samples([module.table.name for module, _ in uses], [one.shape for one in answers])
        answer = np.concatenate(answers, 1)
    return [answer], _side_by_side(uses, lookups)


def prefetch(uses: Sequence[Use], max_staleness: int, *, concatenate: bool = False) -> None:
    """Starts the lookups that `fetch` or `fetch_concatenated` would make."""
    if not isinstance(max_staleness, int) or max_staleness < 0:
        problem = f"max_staleness must be a whole number of steps, not {max_staleness!r}"
        raise InvalidArgumentError(problem)
    requests = [request for _, request in uses]
    lookups = list(
        map(lookup_for, requests, _native.read_features([one.input for one in requests]))
    )
    concatenate = concatenate and _can_share_a_result(uses, lookups)
    columns = _columns(uses) if concatenate else [None] * len(uses)
    for client, indices in _by_client(uses, range(len(uses))).items():
        own = [lookups[index] for index in indices]
        wanted = [lookup.sent for lookup in own]
        started = _native.prefetch_features(client._connection.ready(), wanted, concatenate)
        call = client._connection.pending_lookup(*started)
        forwarded = _forward(call, started[1], own, requests[indices[0]].device)
        for place, index in enumerate(indices):
            module = uses[index][0]
            last_step = module._gradient.steps + max_staleness
            onward = forwarded[0 if concatenate else place]
            module._prefetched.add(
                Prefetch(own[place], call, place, columns[index], last_step, onward)
            )
            if module._prefetched.keep_going_unused:
                module._gradient.warn_once(_UNUSED)


def columns_of(modules: Iterable[TableModule]) -> list[slice]:
    """Where their outputs lie side by side."""
    ends = itertools.accumulate((module.embedding_dim for module in modules), initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(ends)))


def _forward(
    call: Pending[list[Floats]],
    answers: list[Floats],
    lookups: list[Lookup],
    device: torch.device | None,
) -> Sequence[Forwarded | None]:
    """Has a prefetch's answers go on to the device, once the call has filled them."""
    if device is None:
        return [None] * len(answers)
    pairs = zip(answers, lookups, strict=False)
    arrays, places = parcel([[rows, *lookup.indices] for rows, lookup in pairs])

    def arrived() -> list[Any]:
        call.result()
        return arrays

    upload = upload_later(arrived, device)
    return [Forwarded(device, upload, own) for own in places]


def _read(
    uses: Sequence[Use], *, whole_rows: bool = False
) -> tuple[list[Lookup], list[Prefetch | None]]:
    """Each use's lookup, and its prefetch if it has one. That one's lookup has the plan.

    With `whole_rows`, the answers must be the outputs.
    """
    features = _native.read_features([request.input for _, request in uses])
    lookups, ahead = [], []
    for (module, request), asked in zip(uses, features, strict=True):
        found = module._prefetched.take(request, asked, module._gradient.steps)
        if whole_rows:
            module._prefetched.wants_whole_rows = True
            found = None if found is None or found.lookup.indices else found
        ahead.append(found)
        lookups.append(lookup_for(request, asked) if found is None else found.lookup)
    return lookups, ahead


def _each_answer(
    uses: Sequence[Use], lookups: list[Lookup], ahead: list[Prefetch | None]
) -> tuple[list[Floats], list[Source]]:
    answers: dict[int, Floats] = {}
    for index, one in enumerate(ahead):
        if one is not None:
            answers[index] = one.rows()
            uses[index][0].table._connection.ready()  # Raises the failure of an earlier update.
    missing = [index for index in range(len(uses)) if index not in answers]
    for client, indices in _by_client(uses, missing).items():
        wanted = [lookups[index] for index in indices]
        answers.update(zip(indices, _look_up(client, wanted, concatenate=False), strict=True))
    sources = [
        Source(index, None, lookups[index].sent, module._gradient)
        for index, (module, _) in enumerate(uses)
    ]
    _check_copies(uses)
    return [answers[index] for index in range(len(uses))], sources


def _side_by_side(uses: Sequence[Use], lookups: list[Lookup]) -> list[Source]:
    _check_copies(uses)
    return [
        Source(0, columns, lookup.sent, module._gradient)
        for (module, _), lookup, columns in zip(uses, lookups, _columns(uses), strict=True)
    ]


def _check_copies(uses: Sequence[Use]) -> None:
    for module, _ in uses:
        if module._copied_at is not None:
            module._check_copy()


def _trained(uses: Sequence[Use], sources: list[Source]) -> list[Source]:
    return [one for one, use in zip(sources, uses, strict=True) if use[0]._weight.requires_grad]


def _outputs(
    uses: Sequence[Use], lookups: list[Lookup], ahead: list[Prefetch | None]
) -> list[torch.Tensor]:
    rows, sources = _each_answer(uses, lookups, ahead)
    forwarded = [one.forwarded if one and one.columns is None else None for one in ahead]
    answers = [
        Answer(own, request, lookup, module._weight.dtype, onward)
        for own, (module, request), lookup, onward in zip(
            rows, uses, lookups, forwarded, strict=True
        )
    ]
    return outputs_from(answers, _trained(uses, sources))


def _whole_answer(
    uses: Sequence[Use], lookups: list[Lookup], ahead: list[Prefetch | None]
) -> Floats | None:
    """None if they cannot share one, or were prefetched other than all together, in this order."""
    if not _can_share_a_result(uses, lookups):
        return None
    client, first = uses[0][0].table.client, ahead[0]
    if not any(ahead):
        return _look_up(client, lookups, concatenate=True)[0]
    columns = _columns(uses)
    if first is None or not all(
        one is not None and one.call is first.call and one.columns == own
        for one, own in zip(ahead, columns, strict=True)
    ):
        return None
    answer = first.call.result()[0]
    client._connection.ready()  # Raises the failure of an earlier update.
    return answer if answer.shape[1] == columns[-1].stop else None


def _look_up(client: Client, lookups: list[Lookup], *, concatenate: bool) -> list[Floats]:
    if client._connection.abandoned.calls:
        client.flush()
    features = [lookup.sent for lookup in lookups]
    return _native.lookup_features(client._connection.ready(), features, concatenate)


def _can_share_a_result(uses: Sequence[Use], lookups: list[Lookup]) -> bool:
    kinds = {
        (
            module.table.client,
            module._weight.dtype,
            request.device,
            len(lookup.indices),
            *lookup.sent.shape[:-1],
        )
        for (module, request), lookup in zip(uses, lookups, strict=True)
    }
    return len(kinds) == 1 and not lookups[0].indices and len(lookups[0].sent.shape) == 2


def _check_samples(names: Sequence[str], shapes: Sequence[Sequence[int]]) -> None:
    for name, shape in zip(names, shapes, strict=True):
        if len(shape) != 2:
            problem = (
                f"feature {name!r} has the shape {tuple(shape)}, and not a row for each sample"
            )
        elif shape[0] != shapes[0][0]:
            problem = (
                f"feature {name!r} has {shape[0]} samples, but {names[0]!r} has {shapes[0][0]}"
            )
        else:
            continue
        raise InvalidArgumentError(f"{problem}, so the features cannot be concatenated")


def _columns(uses: Sequence[Use]) -> list[slice]:
    return columns_of(module for module, _ in uses)


def _by_client(uses: Sequence[Use], indices: Iterable[int]) -> dict[Client, list[int]]:
    by_client: dict[Client, list[int]] = {}
    for index in indices:
        by_client.setdefault(uses[index][0].table.client, []).append(index)
    return by_client

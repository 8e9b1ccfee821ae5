"""A forward pass's round trip to the shards, for any number of modules at once."""

import itertools
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
import torch

from embank import _native
from embank._arrays import Floats
from embank._client import Client
from embank._errors import InvalidArgumentError
from embank.torch._base import TableModule
from embank.torch._lookups.backward import Source, track
from embank.torch._lookups.prefetched import Prefetch
from embank.torch._requests import Request

Use: TypeAlias = tuple[TableModule, Request]


def fetch(uses: Sequence[Use]) -> list[torch.Tensor]:
    """Each module's output. What was not prefetched takes one round trip for each client."""
    return _outputs(uses, *answers_to(uses))


def fetch_concatenated(names: Sequence[str], uses: Sequence[Use]) -> torch.Tensor:
    """The outputs side by side. As a rule the shards' rows land in that tensor, with no copy."""
    features, ahead = _read(uses)
    answer = _whole_answer(uses, features, ahead)
    if answer is None:
        outputs = _outputs(uses, *_each_answer(uses, features, ahead))
        _check_samples(names, [output.shape for output in outputs])
        return torch.cat(outputs, 1)
    return _output(*uses[0], track([answer], _trained(uses, _side_by_side(uses, features)))[0])


def answers_to(uses: Sequence[Use]) -> tuple[list[Floats], list[Source]]:
    """What the shards answer to each use, and where its gradient goes."""
    return _each_answer(uses, *_read(uses))


def joined_answer_to(uses: Sequence[Use]) -> tuple[list[Floats], list[Source]]:
    """The same, as one answer that has them side by side."""
    features, ahead = _read(uses)
    answer = _whole_answer(uses, features, ahead)
    if answer is None:
        answers, _ = _each_answer(uses, features, ahead)
        _check_samples([module.table.name for module, _ in uses], [one.shape for one in answers])
        answer = np.concatenate(answers, 1)
    return [answer], _side_by_side(uses, features)


def prefetch(uses: Sequence[Use], max_staleness: int, *, concatenate: bool = False) -> None:
    """Starts the lookups that `fetch` or `fetch_concatenated` would make."""
    if not isinstance(max_staleness, int) or max_staleness < 0:
        problem = f"max_staleness must be a whole number of steps, not {max_staleness!r}"
        raise InvalidArgumentError(problem)
    features = _native.read_features([request.input for _, request in uses])
    concatenate = concatenate and _can_share_a_result(uses, features)
    columns = _columns(uses) if concatenate else [None] * len(uses)
    for client, indices in _by_client(uses, range(len(uses))).items():
        wanted = [features[index] for index in indices]
        started = _native.prefetch_features(client._connection.ready(), wanted, concatenate)
        call = client._connection.pending_lookup(*started)
        for place, index in enumerate(indices):
            module = uses[index][0]
            last_step = module._gradient.steps + max_staleness
            module._prefetched.add(
                Prefetch(features[index], call, place, columns[index], last_step)
            )


def columns_of(modules: Iterable[TableModule]) -> list[slice]:
    """Where their outputs lie side by side."""
    ends = itertools.accumulate((module.embedding_dim for module in modules), initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(ends)))


def _read(uses: Sequence[Use]) -> tuple[list[_native.Feature], list[Prefetch | None]]:
    """Each use's feature, and its prefetch if it has one. That one's feature has the plan."""
    features = _native.read_features([request.input for _, request in uses])
    ahead = [
        module._prefetched.take(feature, module._gradient.steps)
        for (module, _), feature in zip(uses, features, strict=True)
    ]
    return [one.feature if one else own for one, own in zip(ahead, features, strict=True)], ahead


def _each_answer(
    uses: Sequence[Use], features: list[_native.Feature], ahead: list[Prefetch | None]
) -> tuple[list[Floats], list[Source]]:
    answers: dict[int, Floats] = {}
    for index, one in enumerate(ahead):
        if one is not None:
            answers[index] = one.rows()
            uses[index][0].table._connection.ready()  # Raises the failure of an earlier update.
    missing = [index for index in range(len(uses)) if index not in answers]
    for client, indices in _by_client(uses, missing).items():
        wanted = [features[index] for index in indices]
        answers.update(zip(indices, _look_up(client, wanted, concatenate=False), strict=True))
    sources = [
        Source(index, None, features[index], module._gradient)
        for index, (module, _) in enumerate(uses)
    ]
    _check_copies(uses)
    return [answers[index] for index in range(len(uses))], sources


def _side_by_side(uses: Sequence[Use], features: list[_native.Feature]) -> list[Source]:
    _check_copies(uses)
    return [
        Source(0, columns, feature, module._gradient)
        for (module, _), feature, columns in zip(uses, features, _columns(uses), strict=True)
    ]


def _check_copies(uses: Sequence[Use]) -> None:
    for module, _ in uses:
        if module._copied_at is not None:
            module._check_copy()


def _trained(uses: Sequence[Use], sources: list[Source]) -> list[Source]:
    return [one for one, use in zip(sources, uses, strict=True) if use[0]._weight.requires_grad]


def _outputs(
    uses: Sequence[Use], answers: list[Floats], sources: list[Source]
) -> list[torch.Tensor]:
    tracked = track(answers, _trained(uses, sources))
    return [_output(*use, rows) for use, rows in zip(uses, tracked, strict=True)]


def _whole_answer(
    uses: Sequence[Use], features: list[_native.Feature], ahead: list[Prefetch | None]
) -> Floats | None:
    """None if they cannot share one, or were prefetched other than all together, in this order."""
    if not _can_share_a_result(uses, features):
        return None
    client, first = uses[0][0].table.client, ahead[0]
    if not any(ahead):
        return _look_up(client, features, concatenate=True)[0]
    columns = _columns(uses)
    if first is None or not all(
        one is not None and one.call is first.call and one.columns == own
        for one, own in zip(ahead, columns, strict=True)
    ):
        return None
    answer = first.call.result()[0]
    client._connection.ready()  # Raises the failure of an earlier update.
    return answer if answer.shape[1] == columns[-1].stop else None


def _look_up(client: Client, features: list[_native.Feature], *, concatenate: bool) -> list[Floats]:
    if client._connection.abandoned.calls:
        client.flush()
    return _native.lookup_features(client._connection.ready(), features, concatenate)


def _can_share_a_result(uses: Sequence[Use], features: list[_native.Feature]) -> bool:
    kinds = {
        (
            module.table.client,
            module._weight.dtype,
            request.device,
            request.finish,
            *feature.shape[:-1],
        )
        for (module, request), feature in zip(uses, features, strict=True)
    }
    return len(kinds) == 1 and uses[0][1].finish is None and len(features[0].shape) == 2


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


def _output(module: TableModule, request: Request, rows: torch.Tensor) -> torch.Tensor:
    if request.device is not None:
        rows = rows.to(request.device)
    output = rows if request.finish is None else request.finish(rows)
    return output if output.dtype is module._weight.dtype else output.to(module._weight.dtype)

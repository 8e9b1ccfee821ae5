"""From the shards' answers to the modules' outputs, on the host or on a device."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray

from embank._arrays import Floats
from embank.torch._lookups.backward import Source, track
from embank.torch._lookups.lookup import Lookup
from embank.torch._lookups.prefetched import Forwarded
from embank.torch._requests import Request
from embank.torch._transfers import Upload


class Answer(NamedTuple):
    """For one request, or for several whose outputs are side by side."""

    rows: Floats
    request: Request
    lookup: Lookup
    dtype: torch.dtype  # Of the output.
    forwarded: Forwarded | None


def outputs_from(answers: Sequence[Answer], trained: list[Source]) -> list[torch.Tensor]:
    placed = _placed(answers)
    outputs = track([tensors[0] for tensors in placed], trained)
    for index, (answer, tensors) in enumerate(zip(answers, placed, strict=True)):
        if answer.lookup.indices:
            outputs[index] = answer.lookup.output(answer.request, outputs[index], tensors[1:])
        if answer.dtype is not torch.float32:
            outputs[index] = outputs[index].to(answer.dtype)
    return outputs


def parcel(groups: Sequence[Sequence[Any]]) -> tuple[list[Any], list[slice]]:
    """The groups' items in one list, and where each group is in it."""
    items: list[Any] = []
    places = []
    for group in groups:
        places.append(slice(len(items), len(items) + len(group)))
        items += group
    return items, places


def _placed(answers: Sequence[Answer]) -> list[list[torch.Tensor]]:
    """Each one's rows and indices, where its output is to be. A device gets them in one copy."""
    placed: list[list[torch.Tensor]] = []
    wanted: dict[torch.device, dict[int, list[NDArray[Any]]]] = {}
    for index, (rows, request, lookup, _, forwarded) in enumerate(answers):
        arrays: list[NDArray[Any]] = [rows, *lookup.indices]
        if request.device is None:
            placed.append(list(map(torch.from_numpy, arrays)))
        elif forwarded is not None and forwarded.device == request.device:
            placed.append(forwarded.tensors())
        else:
            placed.append([])
            wanted.setdefault(request.device, {})[index] = arrays
    for device, groups in wanted.items():
        arrays, places = parcel(list(groups.values()))
        tensors = Upload(arrays, device).tensors()
        for index, own in zip(groups, places, strict=True):
            placed[index] = tensors[own]
    return placed

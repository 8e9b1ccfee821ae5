"""Copies between the host and a trainer's device.

Any number of tensors travel as one, through pinned memory and on a stream of their own, so that the
copy overlaps the model's kernels. A device without streams gets a plain copy.
"""

import concurrent.futures
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from numpy.typing import NDArray
from torch import Tensor

from embank._errors import FailedPreconditionError, InvalidArgumentError

DeviceLike: TypeAlias = torch.device | str | int

_ALIGNMENT = 256  # Of each uploaded array, in bytes, as that of a tensor on its own.


class _Streams(NamedTuple):
    """An upload must not queue behind a download, which waits for the model's kernels."""

    api: Any  # Such as torch.cuda.
    up: Any
    down: Any


def as_device(device: DeviceLike | None) -> torch.device | None:
    try:
        return None if device is None else torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise InvalidArgumentError(f"output_device {device!r} is no device: {error}") from None


def resolved(device: torch.device) -> torch.device | None:
    """With the index that it has on this thread; or None for the host."""
    if device.type == "cpu":
        return None
    if device.index is None and (api := _api_of(device)) is not None:
        return torch.device(device.type, api.current_device())
    return device


class Upload:
    """Arrays on their way to a device. Neither starting it nor taking the result waits for that."""

    def __init__(self, arrays: Sequence[NDArray[Any]], device: torch.device) -> None:
        self._device, self._streams = device, _streams_of(device)
        _refuse_capture(self._streams)
        self._readers: list[Any] = []  # The streams that have been told to wait.
        sources = [torch.from_numpy(array) for array in arrays]
        if self._streams is None:
            self._tensors = [source.to(device) for source in sources]
            return
        # The rows come first. The indices are then moved out, so that autograd keeps only those.
        starts, end, rows_end = [0] * len(sources), 0, 0
        for index, source in sorted(enumerate(sources), key=lambda one: not _is_rows(one[1])):
            starts[index] = end
            end += -(-source.nbytes // _ALIGNMENT) * _ALIGNMENT
            rows_end = end if _is_rows(source) else rows_end
        with self._streams.api.stream(self._streams.up):
            pinned = torch.empty(end, dtype=torch.uint8, device="cpu", pin_memory=True)
            for source, start in zip(sources, starts, strict=True):
                _part_of(pinned, start, source).copy_(source)
            whole = pinned.to(device, non_blocking=True)
            self._buffers = whole, whole[rows_end:].clone()
            self._arrival = self._streams.up.record_event()
        # `data` gives each a version of its own, so that one may be changed in place.
        self._tensors = [
            _part_of(whole, start, source).data
            if _is_rows(source)
            else _part_of(self._buffers[1], start - rows_end, source).data
            for source, start in zip(sources, starts, strict=True)
        ]

    def tensors(self) -> list[Tensor]:
        """For use on the current stream."""
        if self._streams is not None:
            _refuse_capture(self._streams)
            reader = self._streams.api.current_stream(self._device)
            if reader not in self._readers:
                self._readers.append(reader)
                reader.wait_event(self._arrival)
                for buffer in self._buffers:
                    buffer.record_stream(reader)
        return self._tensors


def upload_later(
    arrays: Callable[[], Sequence[NDArray[Any]]], device: torch.device
) -> concurrent.futures.Future[Upload]:
    """Calls `arrays`, which may wait, on a thread of its own."""
    return _uploader_for(device).submit(lambda: Upload(arrays(), device))


def start_download(tensors: Sequence[Tensor]) -> tuple[list[Tensor], list[Any]]:
    """The tensors on the host, and the streams to synchronize before any of them is read."""
    results, by_device = list(tensors), dict[torch.device, list[int]]()
    for index, tensor in enumerate(tensors):
        if not tensor.is_cpu:
            by_device.setdefault(tensor.device, []).append(index)
    awaited = []
    for device, indices in by_device.items():
        streams = _streams_of(device)
        _refuse_capture(streams)
        by_type: dict[torch.dtype, list[int]] = {}  # The widest first, so that all are aligned.
        for index in sorted(indices, key=lambda index: -tensors[index].element_size()):
            by_type.setdefault(tensors[index].dtype, []).append(index)
        whole = _joined([[tensors[index].detach() for index in own] for own in by_type.values()])
        if streams is None:
            host = whole.cpu()
        else:
            streams.down.wait_stream(streams.api.current_stream(device))
            whole.record_stream(streams.down)
            with streams.api.stream(streams.down):
                host = torch.empty(whole.shape, dtype=whole.dtype, device="cpu", pin_memory=True)
                host.copy_(whole, non_blocking=True)
            awaited.append(streams.down)
        start = 0
        for index in (index for own in by_type.values() for index in own):
            results[index] = _part_of(host.view(-1).view(torch.uint8), start, tensors[index])
            start += results[index].nbytes
    return results, awaited


def download(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The tensors on the host, after one wait for each device."""
    results, awaited = start_download(tensors)
    wait_for(awaited)
    return results


def wait_for(streams: Iterable[Any]) -> None:
    for stream in streams:
        stream.synchronize()


def _refuse_capture(streams: _Streams | None) -> None:
    if streams and getattr(streams.api, "is_current_stream_capturing", bool)():
        raise FailedPreconditionError(
            "a CUDA graph cannot hold a call to the shards, and would replay this batch's rows; "
            'capture only the dense layers, or use torch.compile(mode="reduce-overhead")'
        )


def _joined(groups: list[list[Tensor]]) -> Tensor:
    """The tensors end to end, in new memory. Those in a group have one type.

    It must be new, because autograd may add to a gradient in place while that is being copied.
    """
    if len(groups) == len(groups[0]) == 1:
        return groups[0][0].clone(memory_format=torch.contiguous_format)
    parts = [torch.cat([tensor.reshape(-1) for tensor in group]) for group in groups]
    return parts[0] if len(parts) == 1 else torch.cat([part.view(torch.uint8) for part in parts])


def _part_of(bytes_: Tensor, start: int, like: Tensor) -> Tensor:
    size = like.numel() * like.element_size()
    return bytes_[start : start + size].view(like.dtype).view(like.shape)


def _is_rows(tensor: Tensor) -> bool:
    return tensor.is_floating_point()


def _api_of(device: torch.device) -> Any:
    api = getattr(torch, device.type, None)
    return api if device.type != "cpu" and hasattr(api, "Stream") else None


@functools.cache
def _streams_of(device: torch.device) -> _Streams | None:
    api = _api_of(device)
    return None if api is None else _Streams(api, api.Stream(device), api.Stream(device))


@functools.cache
def _uploader_for(device: torch.device) -> concurrent.futures.ThreadPoolExecutor:
    """A thread starts on the first GPU, and would take a context's memory there."""
    api = _api_of(device)
    choose = None if api is None else functools.partial(api.set_device, device)
    return concurrent.futures.ThreadPoolExecutor(1, "embank-upload", choose)

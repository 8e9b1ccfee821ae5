"""The dense state as the bytes of a checkpoint's `extra`."""

import copy
import importlib
import io
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from embank._errors import (
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    InvalidTypeError,
    warn_caller,
)
from embank.torch._checkpoints.archive import is_packed, pack, unpack
from embank.torch._distributed.sharded import DTENSOR_MODULE, is_sharded

_FORMAT = 2  # Format 1 is one pickle, from `torch.save`.

_SLICES = (
    "the checkpoint holds only rank 0's slice of each dense weight, because embank 0.1.0 saved it "
    "under FSDP; the other slices are lost, but Client.restore can still restore its tables"
)


class Stored(NamedTuple):
    states: list[Any]  # The model's, and then the others'.
    extra: Any
    # Whether the tables were chosen for this job. If not, they are all that its cluster had.
    own_tables: bool = True
    # Those of the saved objects, or listed in `tables=`. The job may only have read the rest.
    needed_tables: Sequence[str] = ()


def map_tensors(value: Any, change: Callable[[torch.Tensor], Any]) -> Any:
    """A copy of nested dicts, lists and tuples, with each tensor changed."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, dict):
        changed = copy.copy(value)  # Keeps its class, and the `_metadata` of a module's state.
        for key, item in value.items():
            changed[key] = map_tensors(item, change)
        return changed
    if type(value) in (list, tuple):
        return type(value)(map_tensors(item, change) for item in value)
    return value


def encode(states: list[Any], extra: Any, needed_tables: list[str]) -> bytes:
    """Refuses what `decode` could not read."""
    content = {
        "embank.torch": _FORMAT,
        "states": states,
        "extra": extra,
        "own_tables": True,
        "needed_tables": needed_tables,
    }
    return pack(content, _pickle)


def decode(data: bytes) -> Stored:
    stored = decode_if_ours(data)
    if stored is None:
        raise InvalidArgumentError("the checkpoint was not written by embank.torch.save")
    return stored


def decode_if_ours(data: bytes) -> Stored | None:
    """None for bytes that `embank.torch.save` did not write."""
    content = _unpacked(data) if is_packed(data) else _of_format_1(data)
    try:
        if content["embank.torch"] > _FORMAT:
            raise FailedPreconditionError("the checkpoint is from a newer embank; upgrade this one")
        states, extra = list(content["states"]), content["extra"]
    except (TypeError, KeyError, IndexError):
        return None
    own, needed = bool(content.get("own_tables")), content.get("needed_tables", ())
    return Stored(states, extra, own, needed) if states else None


def _unpacked(data: bytes) -> Any:
    try:
        return unpack(data, _unpickle)
    except (MemoryError, Warning):
        raise
    except Exception as error:
        raise DataLossError(f"the checkpoint's dense state cannot be read: {error}") from error


def _of_format_1(data: bytes) -> Any:
    if b"embank.torch" not in data:
        return None
    names_dtensor = f"{DTENSOR_MODULE}\nDTensor\n".encode() in data
    if names_dtensor:
        importlib.import_module(DTENSOR_MODULE)  # Lets `weights_only` read them.
    try:
        content = _unpickle(data)
    except (MemoryError, Warning):
        raise
    except Exception as error:  # Foreign bytes make the unpickler raise nearly anything.
        if names_dtensor:
            raise InvalidArgumentError(_SLICES) from error
        return None
    if not isinstance(content, dict):
        return None
    return map_tensors(content, _unless_a_slice) if names_dtensor else content


def _pickle(value: Any) -> bytes:
    """For what only PyTorch can store: quantized tensors, and classes in `add_safe_globals`."""
    file = io.BytesIO()
    try:
        torch.save(value, file)
        torch.load(io.BytesIO(file.getvalue()), map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:
        kind = type(value)
        raise InvalidTypeError(
            "the state or `extra` holds more than tensors, numbers, text, lists and dicts, and "
            f"could not be restored; convert its {kind.__module__}.{kind.__qualname__} to those"
        ) from error
    return file.getvalue()


def _unpickle(data: bytes) -> Any:
    if torch.__version__ < "2.10":  # CVE-2025-32434 and CVE-2026-24747.
        warn_caller(
            "the checkpoint's dense state has a pickle in it, which can run code before PyTorch "
            "2.10; upgrade PyTorch before you load one that you do not trust"
        )
    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)


def _unless_a_slice(tensor: Any) -> Any:
    if not is_sharded(tensor):
        return tensor
    if tensor._local_tensor.shape != tensor.shape:
        raise InvalidArgumentError(_SLICES)
    return tensor._local_tensor

"""The dense state as the bytes of a checkpoint's `extra`."""

import copy
import importlib
import io
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from embank._errors import FailedPreconditionError, InvalidArgumentError, InvalidTypeError
from embank.torch._sharded import DTENSOR_MODULE, is_sharded

_FORMAT = 1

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
    # The trial leaves out the values of plain tensors, which take all the time and never fail.
    empty = torch.empty(0, device="cpu")
    outline = map_tensors(content, lambda one: empty if _is_plain(one) else one)
    if not _is_readable(outline):
        kind = type(_unreadable_in(outline))
        raise InvalidTypeError(
            "the state or `extra` holds more than tensors, numbers, text, lists and dicts, and "
            f"could not be restored; convert its {kind.__module__}.{kind.__qualname__} to those"
        )
    return _bytes_of(content)


def decode(data: bytes) -> Stored:
    stored = decode_if_ours(data)
    if stored is None:
        raise InvalidArgumentError("the checkpoint was not written by embank.torch.save")
    return stored


def decode_if_ours(data: bytes) -> Stored | None:
    """None for bytes that `embank.torch.save` did not write."""
    names_dtensor = f"{DTENSOR_MODULE}\nDTensor\n".encode() in data
    if names_dtensor:
        importlib.import_module(DTENSOR_MODULE)  # Lets `weights_only` read them.
    try:  # With weights_only, a checkpoint cannot run code.
        content = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        if content["embank.torch"] <= _FORMAT:
            states, extra = list(content["states"]), content["extra"]
    except MemoryError:
        raise
    except Exception as error:  # Foreign bytes make the unpickler raise nearly anything.
        if names_dtensor and b"embank.torch" in data:
            raise InvalidArgumentError(_SLICES) from error
        return None
    if content["embank.torch"] > _FORMAT:
        raise FailedPreconditionError("the checkpoint is from a newer embank; upgrade this one")
    if names_dtensor:
        states, extra = map_tensors((states, extra), _unless_a_slice)
    own, needed = bool(content.get("own_tables")), content.get("needed_tables", ())
    return Stored(states, extra, own, needed) if states else None


def _is_readable(value: Any) -> bool:
    data = _bytes_of({"embank.torch": _FORMAT, "states": [value], "extra": None})
    try:
        return decode_if_ours(data) is not None
    except InvalidArgumentError:
        return False


def _unreadable_in(value: Any) -> Any:
    """The innermost part of an unreadable value that is to blame."""
    parts = [*value, *value.values()] if isinstance(value, dict) else value
    for part in parts if isinstance(parts, list | tuple | set) else ():
        if not _is_readable(part):
            return _unreadable_in(part)
    return value


def _unless_a_slice(tensor: Any) -> Any:
    if not is_sharded(tensor):
        return tensor
    if tensor._local_tensor.shape != tensor.shape:
        raise InvalidArgumentError(_SLICES)
    return tensor._local_tensor


def _is_plain(tensor: torch.Tensor) -> bool:
    return type(tensor) is torch.Tensor and tensor.layout == torch.strided and not vars(tensor)


def _bytes_of(content: dict[str, Any]) -> bytes:
    file = io.BytesIO()
    torch.save(content, file)
    return file.getvalue()

"""Nested tensors and plain values, in a form that cannot run code when it is read.

It is an uncompressed .npz. The entry "tree" is JSON, in which a list `[kind, ...]` stands for any
value that JSON lacks. The entries "0", "1" and so on hold the bytes of the tensors.
"""

import collections
import io
import json
import math
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

_DICTS = {kind.__name__: kind for kind in (dict, collections.OrderedDict, collections.Counter)}
_LISTS = {kind.__name__: kind for kind in (list, tuple, set, torch.Size)}
_BYTES = {kind.__name__: kind for kind in (bytes, bytearray)}
_TENSORS = (torch.Tensor, torch.nn.Parameter)
_DTYPES = {str(one): one for one in vars(torch).values() if isinstance(one, torch.dtype)}
_QUANTIZED = {torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4}


def pack(value: Any, other: Callable[[Any], bytes]) -> bytes:
    """`other` gives the bytes of each object that is of no kind known here."""
    packer = _Packer(other)
    tree = json.dumps(packer.node(value)).encode()
    file = io.BytesIO()
    np.savez(file, tree=np.frombuffer(tree, np.uint8), **packer.arrays)
    return file.getvalue()


def is_packed(data: bytes) -> bool:
    try:
        return "tree.npy" in zipfile.ZipFile(io.BytesIO(data)).namelist()
    except Exception:  # Foreign bytes make it raise nearly anything.
        return False


def unpack(data: bytes, other: Callable[[bytes], Any]) -> Any:
    """The tensors are on the host. Bytes that `pack` did not write may raise any exception."""
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        return _Unpacker(arrays, other).value(json.loads(arrays["tree"].tobytes()))


class _Packer:
    def __init__(self, other: Callable[[Any], bytes]) -> None:
        self.arrays: dict[str, Any] = {}
        self._other = other
        self._entries: dict[Any, str] = {}  # So that tied weights are stored once.

    def node(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if kind in _DICTS.values():
            items = [[self.node(key), self.node(item)] for key, item in value.items()]
            return [kind.__name__, items, self.node(getattr(value, "_metadata", None))]
        if kind in _LISTS.values():
            return [kind.__name__, [self.node(item) for item in value]]
        if kind in _BYTES.values():
            return [kind.__name__, self._add(np.frombuffer(value, np.uint8))]
        if kind is complex:
            return ["complex", value.real, value.imag]
        if kind in (torch.dtype, torch.device):
            return [kind.__name__, str(value)]
        if kind in _TENSORS and _is_plain(value):
            return [kind.__name__, self._tensor(value.detach()), value.requires_grad]
        return ["other", self._add(np.frombuffer(self._other(value), np.uint8))]

    def _tensor(self, tensor: torch.Tensor) -> list[Any]:
        shape = list(tensor.shape)
        if tensor.is_sparse:  # As in the momentum of a sparse gradient.
            return ["coo", shape, self._tensor(tensor._indices()), self._tensor(tensor._values())]
        flags = (tensor.is_conj(), tensor.is_neg())
        key = (tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), flags)
        if key not in self._entries:
            flat = tensor.cpu().resolve_conj().resolve_neg().contiguous().reshape(-1)
            bytes_ = flat.as_strided(flat.shape, (1,)).view(torch.uint8)
            self._entries[key] = self._add(bytes_.numpy())
        return ["strided", shape, str(tensor.dtype), self._entries[key]]

    def _add(self, array: Any) -> str:
        name = str(len(self.arrays))
        self.arrays[name] = array
        return name


class _Unpacker:
    def __init__(self, arrays: Any, other: Callable[[bytes], Any]) -> None:
        self._arrays = arrays
        self._other = other
        self._read: dict[str, torch.Tensor] = {}

    def value(self, node: Any) -> Any:
        if not isinstance(node, list):
            return node
        match node:
            case [kind, items, metadata] if kind in _DICTS:
                made: Any = _DICTS[kind]({self.value(key): self.value(item) for key, item in items})
                if metadata is not None:
                    made._metadata = self.value(metadata)
                return made
            case [kind, items] if kind in _LISTS:
                return _LISTS[kind]([self.value(item) for item in items])
            case [kind, name] if kind in _BYTES:
                return _BYTES[kind](self._arrays[name])
            case ["complex", real, imaginary]:
                return complex(real, imaginary)
            case ["dtype", name]:
                return _DTYPES[name]
            case ["device", name]:
                return torch.device(name)
            case ["Tensor", tensor, requires_grad]:
                return self._tensor(tensor).requires_grad_(requires_grad)
            case ["Parameter", tensor, requires_grad]:
                return torch.nn.Parameter(self._tensor(tensor), requires_grad)
            case ["other", name]:
                return self._other(self._arrays[name].tobytes())
        raise ValueError(f"it has an unknown kind of value, {node[:1]}")

    def _tensor(self, node: Any) -> torch.Tensor:
        match node:
            case ["coo", shape, indices, values]:
                parts = self._tensor(indices), self._tensor(values)
                return torch.sparse_coo_tensor(*parts, shape, check_invariants=True)
            case ["strided", shape, dtype, name] if _DTYPES[dtype] not in _QUANTIZED:
                if math.prod(shape) == 0:
                    return torch.empty(shape, dtype=_DTYPES[dtype], device="cpu")
                if name not in self._read:
                    self._read[name] = torch.from_numpy(self._arrays[name])
                return self._read[name].view(_DTYPES[dtype]).reshape(shape)
        raise ValueError(f"it has an unknown kind of tensor, {node[:1]}")


def _is_plain(tensor: torch.Tensor) -> bool:
    if tensor.is_quantized or tensor.is_meta or tensor.is_nested or vars(tensor):
        return False
    return tensor.layout in (torch.strided, torch.sparse_coo)

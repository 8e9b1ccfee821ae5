"""How a compiled or exported graph names a table's module.

The name is a tensor, and not a constant, so that one compiled graph serves every model of the same
shape. It holds JSON, from which a process that loads an exported program opens the table.
"""

import functools
import json
import uuid
import weakref
from collections.abc import Callable
from typing import Any

import torch

from embank._client import connect
from embank._integration.reopening import describe, reopen
from embank._table import Table

_living: weakref.WeakValueDictionary[bytes, Any] = weakref.WeakValueDictionary()
_opened: list[Any] = []  # For exported programs, which hold no module.
_connect_once = functools.cache(connect)  # So that their tables share round trips.


def reference_to(module: Any) -> torch.Tensor:
    text = json.dumps({**describe(module.table), "module": uuid.uuid4().hex}).encode()
    _living[text] = module
    with torch.inference_mode(False):
        return torch.frombuffer(bytearray(text), dtype=torch.uint8)


def module_for(reference: torch.Tensor, make: Callable[[Table], Any]) -> Any:
    """The module itself, or if it is not in this process, one that `make` returns."""
    text = reference.numpy(force=True).tobytes()
    module = _living.get(text)
    if module is None:
        module = _living[text] = make(reopen(json.loads(text), _connect_once))
        _opened.append(module)
    return module

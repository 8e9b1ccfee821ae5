"""Keeps torch.compile out of the code that calls the shards."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

Function = TypeVar("Function", bound=Callable[..., Any])


def never_compiled(function: Function) -> Function:
    # The private form puts off importing the compiler, which takes seconds, and which crashes if
    # Triton is installed and TensorFlow was imported first.
    disable = getattr(torch, "_disable_dynamo", torch.compiler.disable)
    return cast(Function, disable(function))

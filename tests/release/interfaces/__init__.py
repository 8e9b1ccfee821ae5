"""Reads embank's four public interfaces as lists of declarations, and compares such lists."""

import importlib.util

from embank._command import BINARY

from . import command_line, cpp, protobuf, python


def _read_python(tree):
    frameworks = ["torch", "keras", "torchrec", "lightning", "transformers", "accelerate"]
    names = ["embank", *(f"embank.{name}" for name in frameworks)]
    names = [name for name in names if importlib.util.find_spec(name)]  # In that release.
    return [one for name in names for one in python.read(importlib.import_module(name))]


# Each takes a source tree. Python and the command come from the embank that is being imported.
READERS = {
    "python": _read_python,
    "command": lambda tree: command_line.read(command_line.help_of(BINARY)),
    "cpp": lambda tree: cpp.read([tree / "client/include", tree / "common/include"]),
    "protobuf": lambda tree: protobuf.read(tree / "proto"),
}

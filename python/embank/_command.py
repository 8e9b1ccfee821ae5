"""The `embank` command, which the package carries as a binary."""

import os
import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

BINARY = Path(__file__).absolute().parent / "bin" / "embank"
WRONG_USAGE = 2


def as_flags(values: Mapping[str, object]) -> list[str]:
    return [f"--{flag}={value}" for flag, value in values.items() if value is not None]


def reason_in(errors: str) -> str:
    """What the command said on stderr before it failed, for an exception."""
    return errors.split("Run with --help")[0].strip().replace("embank: ", "")


def main() -> NoReturn:
    """Becomes the binary, so that signals and the exit status are its own."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(BINARY, ["embank", *sys.argv[1:]])

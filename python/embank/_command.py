"""The `embank` command, which the package carries as a binary."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from embank._errors import FailedPreconditionError, InvalidArgumentError

BINARY = Path(__file__).absolute().parent / "bin" / "embank"
WRONG_USAGE = 2


def as_flags(values: Mapping[str, object]) -> list[str]:
    return [f"--{flag}={value}" for flag, value in values.items() if value is not None]


def reason_in(errors: str) -> str:
    """What the command said on stderr before it failed, for an exception."""
    return errors.split("Run with --help")[0].strip().replace("embank: ", "")


def ask(
    command: str, flags: Mapping[str, object], variables: Mapping[str, str] | None = None
) -> Any:
    """The command's report. `variables` are added to its environment."""
    result = subprocess.run(
        [str(BINARY), command, "--json", *as_flags(flags)],
        capture_output=True,
        text=True,
        errors="replace",
        env={**os.environ, **(variables or {})},
        check=False,
    )
    if result.returncode != 0:
        usage = result.returncode == WRONG_USAGE
        raise (InvalidArgumentError if usage else FailedPreconditionError)(reason_in(result.stderr))
    return json.loads(result.stdout)


def main() -> NoReturn:
    """Becomes the binary, so that signals and the exit status are its own."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(BINARY, ["embank", *sys.argv[1:]])

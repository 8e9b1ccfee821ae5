"""The `embank` command, which the package carries as a binary."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

BINARY = Path(__file__).absolute().parent / "bin" / "embank"


def main() -> NoReturn:
    """Becomes the binary, so that signals and the exit status are its own."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(BINARY, ["embank", *sys.argv[1:]])

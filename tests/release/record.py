"""Records the imported embank as a release. `scripts/release-check.sh --record` runs this."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import embank

from .interfaces import READERS, declarations
from .releases import RECORDS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", help="the release's full hash")
    parser.add_argument("tree", type=Path, help="the sources that it was built from")
    arguments = parser.parse_args()
    record = RECORDS / embank.__version__
    if record.exists():
        sys.exit(f"{record} exists, and a record never changes; give the release a new version")

    # PyTorch needs Triton only for GPUs, and importing it after TensorFlow crashes.
    sys.modules["triton"] = None
    from .samples import writer

    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch) / "record"
        (draft / "samples").mkdir(parents=True)
        (draft / "commit").write_text(f"{arguments.commit}\n")
        for name, read in READERS.items():
            declarations.save(read(arguments.tree), draft / f"{name}.jsonl")
        writer.write_all(draft / "samples")
        shutil.copytree(draft, record)
    print(f"Recorded {record}")


if __name__ == "__main__":
    main()

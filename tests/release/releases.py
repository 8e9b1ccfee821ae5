"""Where the records of the releases are."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
RECORDS = Path(__file__).parent / "records"

# A folder for each release, named after its version.
RELEASES = sorted(folder for folder in RECORDS.glob("*") if folder.is_dir())

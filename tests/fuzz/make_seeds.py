"""Writes the fuzzers' first inputs: `make_seeds.py DIRECTORY` fills a folder for each parser."""

import gzip
import io
import shutil
import sys
from pathlib import Path

import numpy as np
import safetensors.numpy

ROWS = np.arange(-3, 6, dtype=np.float32).reshape(3, 3) / 7
BINARY = [b"a b " + ROWS[0].tobytes(), b"\xe9 " + ROWS[1].tobytes(), b"7 " + ROWS[2].tobytes()]


def npy(array, version):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


SEEDS = {
    "words": [
        b"3 2\nthe 0.1234 -2e-3 \nroute 66 1 2\n 3 4\n",
        b"\xef\xbb\xbfa\t0,5\t\xe2\x88\x921\r\n\r\na 1 +2",
        b"3 3\n" + b"".join(BINARY),
        b"3 3\n" + b"\n".join(BINARY),
    ],
    "npy": [
        npy(ROWS, (1, 0)),
        npy(ROWS.astype(">f2", order="F"), (2, 0)),
        npy(ROWS.astype("i8"), (3, 0)),
    ],
    "safetensors": [
        safetensors.numpy.save({"w": ROWS.astype("f2"), "x": ROWS.astype("f8"), "b": ROWS[0] > 0}),
        safetensors.numpy.save({"weights": ROWS, "ids": np.arange(3)}, {"embank.has_ids": "true"}),
    ],
}

root = Path(sys.argv[1])
for parser in [*SEEDS, "manifest"]:
    (root / parser).mkdir(parents=True, exist_ok=True)
for parser, seeds in SEEDS.items():
    for number, seed in enumerate(seeds):
        (root / parser / f"seed-{number}").write_bytes(seed)
        (root / parser / f"seed-{number}.gz").write_bytes(gzip.compress(seed, mtime=0))
for manifest in Path(__file__).parents[1].glob("golden/*/manifest.json"):
    shutil.copy(manifest, root / "manifest" / manifest.parent.name)

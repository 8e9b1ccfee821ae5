"""Trains a Keras text classifier over a table of 2,097,152 hashed words and word pairs.

It learns to tell comments from other lines by their words, in Python's own library.
"""

import itertools
import re
import sysconfig
import zlib
from pathlib import Path

import keras
import numpy as np

import embank
import embank.keras

ROWS = 2**21
LENGTH = 24


def encode(line: str) -> list[int]:
    """IDs for the line's words and pairs of words, padded with 0."""
    words = re.findall("[a-z]+", line.lower())
    grams = words + [f"{a} {b}" for a, b in itertools.pairwise(words)]
    ids = [1 + zlib.crc32(gram.encode()) % (ROWS - 1) for gram in grams]
    return (ids + [0] * LENGTH)[:LENGTH]


def read_lines() -> list[tuple[list[int], bool]]:
    """Each line that has a word, and whether it is a comment. Only its letters are kept."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    lines = [line.strip() for file in files for line in file.read_text("latin-1").splitlines()]
    return [(encode(line), line.startswith("#")) for line in lines if re.search("[a-z]", line)]


def main() -> None:
    keras.utils.set_random_seed(0)
    ids, is_comment = map(np.array, zip(*read_lines(), strict=True))
    with embank.LocalCluster(shards=2) as cluster:
        client = embank.connect(cluster.addresses)
        table = client.create_table("grams", ROWS, 16, optimizer=embank.RowWiseAdagrad(lr=0.1))
        model = keras.Sequential(
            [
                keras.Input((LENGTH,), dtype="int64"),
                embank.keras.Embedding(table, mask_zero=True),
                keras.layers.GlobalAveragePooling1D(),
                keras.layers.Dense(1, activation="sigmoid"),
            ]
        )
        model.compile("adam", "binary_crossentropy", metrics=[keras.metrics.AUC(name="auc")])
        result = model.fit(ids, is_comment, batch_size=256, validation_split=0.1, verbose=2)
        print(f"{table.rows} rows; held-out AUC {result.history['val_auc'][-1]:.3f}")


if __name__ == "__main__":
    main()

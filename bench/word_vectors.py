"""Trains word vectors with examples/word_vectors and with gensim's FastText, on the same words.

Both are scored by gensim, on the analogy and similarity sets that it ships.
"""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from gensim.models import FastText, KeyedVectors
from gensim.test.utils import datapath

from workload import BUILD


def score(vectors: KeyedVectors) -> list[float]:
    analogies = vectors.evaluate_word_analogies(
        datapath("questions-words.txt"), restrict_vocab=30_000
    )[0]
    similarities = [
        vectors.evaluate_word_pairs(datapath(name))[1].statistic
        for name in ("wordsim353.tsv", "simlex999.txt")
    ]
    return [100 * analogies, *similarities]


def whiten(vectors: KeyedVectors) -> KeyedVectors:
    """As examples/word_vectors/whitener.cc does."""
    counts = [vectors.get_vecattr(word, "count") for word in vectors.index_to_key]
    centred = vectors.vectors - np.average(vectors.vectors, axis=0, weights=counts)
    covariance = np.cov(centred.T, fweights=counts, bias=True)
    covariance += 0.1 * covariance.diagonal().mean() * np.eye(vectors.vector_size)
    whitened = KeyedVectors(vectors.vector_size)
    whitened.add_vectors(
        vectors.index_to_key, np.linalg.solve(np.linalg.cholesky(covariance), centred.T).T
    )
    return whitened


def run_embank(embank: Path, text: Path, output: Path) -> list[float]:
    """Timed as a whole: starting the shards, reading, training and writing both files."""
    trainer = [str(embank.with_name("word_vectors")), f"--output={output}", f"--save-text={text}"]
    start = time.perf_counter()
    subprocess.run(
        [embank, "local", "--shards", "3", "--", *trainer], check=True, stdout=sys.stderr
    )
    seconds = time.perf_counter() - start
    return [seconds, *score(KeyedVectors.load_word2vec_format(output))]


def run_gensim(**corpus: object) -> tuple[list[float], list[float]]:
    """Timed from text that is already split into words. Scored as trained, and whitened."""
    start = time.perf_counter()
    model = FastText(
        **corpus,
        sg=1,
        vector_size=64,
        alpha=0.05,  # fastText's own rate.
        window=5,
        negative=5,
        min_count=5,
        sample=1e-4,
        bucket=2_000_000,
        epochs=1,
        workers=2,
    )
    seconds = time.perf_counter() - start
    return [seconds, *score(model.wv)], [seconds, *score(whiten(model.wv))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    results: dict[str, list[list[float]]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as directory:
        text, output = Path(directory, "text.txt"), Path(directory, "vectors.txt")
        for _ in range(args.rounds):
            results["embank, whitened"].append(run_embank(BUILD / "bin/embank", text, output))
            # embank's trainer shuffles, so gensim does not get the dictionary in order either.
            lines = text.read_text().splitlines()
            random.Random(0).shuffle(lines)
            text.write_text("\n".join(lines))
            sentences = [line.split() for line in lines]
            for name, (trained, whitened) in {
                "gensim, from lists": run_gensim(sentences=sentences),
                "gensim, from a file": run_gensim(corpus_file=str(text)),
            }.items():
                results[name].append(trained)
                results[f"{name}, whitened"].append(whitened)
    print("| trainer | seconds | analogies | WordSim-353 | SimLex-999 |")
    print("|---|---|---|---|---|")
    for name, rounds in results.items():
        seconds, analogies, wordsim, simlex = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {name} | {seconds:.1f} | {analogies:.1f}% | {wordsim:.3f} | {simlex:.3f} |")


if __name__ == "__main__":
    main()

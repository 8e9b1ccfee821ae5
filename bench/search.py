"""Exact top-k search on the shards, beside faiss's flat index in this process on the same cores."""

import argparse
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import faiss
import numpy as np

import embank
import workload


def median_ms(search: Callable[[Any], object], queries: Any) -> float:
    time.sleep(0.3)  # OpenMP's threads spin for a while after faiss has finished.
    return statistics.median(workload.time_each(search, queries, warm_up=False))


def lookups_during(table: embank.Table, searching: Any, queries: Any) -> list[float]:
    """The median and p99 of the milliseconds for 256 rows, while another client searches."""
    with ThreadPoolExecutor(1) as pool:
        search, ms = pool.submit(searching, queries), []
        ids = np.random.default_rng(0).integers(len(table), size=256)
        while not search.done():
            ms += workload.time_each(table.lookup, [ids])
            time.sleep(0.001)
        search.result()
    return list(np.quantile(ms, [0.5, 0.99]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--dim", type=int, default=64)
    parser.add_argument("--shards", type=int, default=2)
    parser.add_argument("-k", type=int, default=10)
    args = parser.parse_args()
    with embank.LocalCluster(args.shards) as cluster:
        client = embank.connect(cluster.addresses, transport="tcp")
        table = client.create_table("t", args.rows, args.dim, optimizer=embank.Frozen())
        index = faiss.IndexFlatIP(args.dim)
        index.add(table[:])
        systems: dict[str, Callable[[Any], Any]] = {
            "faiss": partial(index.search, k=args.k),
            "embank": partial(table.nearest, k=args.k),
            "embank, cosine": partial(table.nearest, k=args.k, metric="cosine"),
            "embank, int8": partial(table.copy("small", dtype="int8").nearest, k=args.k),
        }
        lines = []
        for count, repeats in [(1, 9), (256, 1)]:
            queries = np.random.default_rng(0).standard_normal((repeats, count, args.dim), "f")
            theirs, ours = systems["faiss"](queries[0])[0], systems["embank"](queries[0])[1]
            np.testing.assert_allclose(ours, theirs, rtol=1e-5)
            turns = [[median_ms(one, queries) for one in systems.values()] for _ in range(3)]
            lines.append([count, *np.median(turns, axis=0)])
        workload.print_table(["queries", *(f"{name}, ms" for name in systems)], lines)

        reader = embank.connect(cluster.addresses, transport="tcp").table("t")
        median, p99 = lookups_during(reader, systems["embank"], table[:2048])
        print(f"A lookup of 256 rows during a search: median {median:.2f} ms, p99 {p99:.2f} ms")


if __name__ == "__main__":
    main()

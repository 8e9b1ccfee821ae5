"""The memory that many ranks and clients take on a shard, and how evictions hold up reads."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import embank
import workload


def resident_mb(cluster: embank.LocalCluster) -> float:
    status = Path(f"/proc/{cluster.pids[0]}/status").read_text()
    return int(status.split("VmRSS:")[1].split()[0]) * 1024 / 1e6


def late_rank(cluster: embank.LocalCluster) -> str:
    """31 ranks wait for another for 20 s, with 2 MB each, and resend them"""
    embank.connect(cluster.addresses).create_table("t", 150_000, 64)

    def step(rank: int) -> None:
        with embank.connect(cluster.addresses, 60, "tcp") as client:
            group = client.group("job", rank=rank, world_size=32)
            group.update(client.table("t"), range(7500), np.ones((7500, 64)))

    before = resident_mb(cluster)
    with ThreadPoolExecutor(31) as pool:
        early = pool.map(step, range(31))
        seen = []
        for _ in range(20):
            time.sleep(1)
            seen.append(resident_mb(cluster))
        step(31)
        list(early)
    return f"{before:.0f} MB resident before, {seen[0]:.0f} after 1 s, {max(seen):.0f} at most"


def closed_clients(cluster: embank.LocalCluster) -> str:
    """500 clients each update 100 tables, and close"""
    for number in range(100):
        embank.connect(cluster.addresses).create_table(f"t{number}", 1000, 1)
    before = embank.status(cluster.addresses)["shards"][0]["memory_used"]
    for _ in range(500):
        with embank.connect(cluster.addresses) as client:
            client.update_many(
                (table, np.arange(256), np.ones((256, 1))) for table in client.tables()
            )
    added = embank.status(cluster.addresses)["shards"][0]["memory_used"] - before
    return f"{added / 1e6:.1f} MB of marks, or {added / 50_000:.0f} bytes each"


def idle_clients(cluster: embank.LocalCluster) -> str:
    """200 clients on the same host each take a step of 4 MB, and stay connected"""
    embank.connect(cluster.addresses).create_table("t", 250_000, 64)
    before = resident_mb(cluster)
    with ExitStack() as stack:
        for _ in range(200):
            table = stack.enter_context(embank.connect(cluster.addresses)).table("t")
            table.update(np.arange(16_384), table[np.arange(16_384)])
        after = resident_mb(cluster)
        time.sleep(4)
        later = resident_mb(cluster)
        return f"{before:.0f} MB resident before, {after:.0f} right after, {later:.0f} 4 s later"


def eviction(cluster: embank.LocalCluster) -> str:
    """9 million of a growing table's 10 million rows are evicted, while lookups go on over gRPC"""
    table = embank.connect(cluster.addresses).create_table("t", None, 4)
    for first in range(0, 10_000_000, 1_000_000):
        table.update(np.arange(first, first + 1_000_000), np.ones((1_000_000, 4), np.float32))
    reader, ms = embank.connect(cluster.addresses, transport="grpc").table("t"), []
    with ThreadPoolExecutor(1) as pool:
        evicted = pool.submit(table.evict, idle_steps=1)
        while not evicted.done():
            ms += workload.time_each(reader.lookup, [np.arange(256)], warm_up=False)
    return (
        f"the longest of {len(ms):,} lookups took {max(ms):.0f} ms; {evicted.result():,} rows went"
    )


def main() -> None:
    rows = []
    for case in (late_rank, closed_clients, idle_clients, eviction):
        with embank.LocalCluster(shards=1, partitions=8 if case is eviction else None) as cluster:
            rows.append([case.__doc__, case(cluster)])
    workload.print_table(["case", "result"], rows)


if __name__ == "__main__":
    main()

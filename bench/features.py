"""Times several tables in one call, bags, bfloat16 on the wire, TLS, and creating a table."""

import argparse
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch

import embank
import workload
from embank._client import Transport
from moves import Shard
from peers import fbgemm_local
from peers.embank_numpy import create_table, make_step
from workload import Ids

TABLES = 26
BAG = 20


def compare(
    title: str,
    args: argparse.Namespace,
    steps: dict[str, Callable[[Ids], object]],
    rows: int,
    batch: int,
) -> None:
    """Prints the median of each, from turns of 25 steps, so that all meet the same noise."""
    samples: dict[tuple[str, str], list[float]] = {}
    for turn in range(args.steps // 10):
        for number, (name, step) in enumerate(steps.items()):
            for ids in workload.DISTRIBUTIONS:
                batches = workload.id_batches(ids, rows, batch, 25, turn * len(steps) + number)
                samples.setdefault((name, ids), []).extend(workload.time_each(step, batches))
    workload.print_table(
        [f"ms for a step: {title}", *workload.DISTRIBUTIONS],
        (
            [name, *(statistics.median(samples[name, ids]) for ids in workload.DISTRIBUTIONS)]
            for name in steps
        ),
    )


def many_tables(args: argparse.Namespace, client: embank.Client) -> None:
    """The one table has the rows of all the others, and gets the same IDs, shifted."""
    rows, each = args.rows // TABLES, args.batch[0] // TABLES
    tables = [create_table(client, rows, args.dim, f"t{i}") for i in range(TABLES)]
    step_on_one = make_step(client.table("table"), TABLES * each)
    shifts = np.repeat(np.arange(TABLES) * rows, each)
    values = list(workload.gradients(TABLES * each, args.dim).reshape(TABLES, each, args.dim))

    def step(ids: Ids) -> None:
        shares = list(ids.reshape(TABLES, each))
        client.lookup_many(zip(tables, shares, strict=True))
        client.update_many(zip(tables, shares, values, strict=True))

    steps: dict[str, Callable[[Ids], object]] = {
        "1 table": lambda ids: step_on_one(ids + shifts),
        f"{TABLES} tables": step,
    }
    compare(f"{TABLES * each:,} IDs", args, steps, rows, TABLES * each)
    for table in tables:
        client.drop_table(table.name)


def bags(args: argparse.Namespace, client: embank.Client) -> None:
    count = args.batch[0] // 4
    offsets, values = np.arange(count + 1) * BAG, workload.gradients(count, args.dim)
    theirs = fbgemm_local.create_table(args.rows, args.dim)

    def ours(table: embank.Table) -> Callable[[Ids], object]:
        def step(ids: Ids) -> None:
            table.lookup_bags(ids, offsets[:-1], "sum")
            table.update_bags(ids, offsets[:-1], values, "sum")

        return step

    def fbgemm(ids: Ids) -> None:
        theirs(torch.from_numpy(ids), torch.from_numpy(offsets)).backward(torch.from_numpy(values))

    steps = {
        "embank, same host": ours(client.table("table")),
        "embank, gRPC": ours(embank.connect(client.addresses, transport="grpc").table("table")),
        "FBGEMM, in process": fbgemm,
    }
    compare(f"{count:,} bags of {BAG}", args, steps, args.rows, count * BAG)


def wire(args: argparse.Namespace, client: embank.Client) -> None:
    steps: dict[str, Callable[[Ids], object]] = {}
    for dtype in ("float32", "bfloat16"):
        remote = embank.connect(client.addresses, transport="grpc", wire_dtype=dtype)
        steps[dtype] = make_step(remote.table("table"), args.batch[0])
    compare("gRPC, by wire_dtype", args, steps, args.rows, args.batch[0])


def tls(args: argparse.Namespace, client: embank.Client) -> None:
    with ExitStack() as stack:
        secrets = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "secrets"
        make_secrets = Path(__file__).parents[1] / "deploy/make-secrets.sh"
        subprocess.run([make_secrets, secrets, "127.0.0.1"], check=True)
        certificate, token = secrets / "tls.crt", secrets / "token"
        flags = [f"--tls-cert={certificate}", f"--tls-key={secrets / 'tls.key'}"]
        addresses = []
        for _ in range(args.shards):
            shard = Shard(*flags, f"--token-file={token}")
            stack.callback(shard.stop)
            addresses.append(shard.address)
        secured = embank.connect(addresses, tls_ca=certificate, token_file=token)
        create_table(secured, args.rows, args.dim)
        clients = {}
        transports: dict[str, Transport] = {"same host": "auto", "TCP": "tcp", "gRPC": "grpc"}
        for name, transport in transports.items():
            clients[name] = embank.connect(client.addresses, transport=transport)
            clients[f"{name}, with TLS and a token"] = embank.connect(
                addresses, transport=transport, tls_ca=certificate, token_file=token
            )
        for batch in args.batch:
            steps: dict[str, Callable[[Ids], object]] = {
                name: make_step(one.table("table"), batch) for name, one in clients.items()
            }
            compare(f"{batch:,} IDs", args, steps, args.rows, batch)


def creation(args: argparse.Namespace, client: embank.Client) -> None:
    ours, theirs = [], []
    for _ in range(3):
        start = time.perf_counter()
        create_table(client, args.rows, args.dim, "new")
        ours.append(time.perf_counter() - start)
        client.drop_table("new")
        start = time.perf_counter()
        module = torch.nn.Embedding(args.rows, args.dim, sparse=True)
        theirs.append(time.perf_counter() - start)
        del module
    workload.print_table(
        ["creating a table", "seconds"],
        [
            ["embank, with Adagrad's state", statistics.median(ours)],
            ["nn.Embedding, without", statistics.median(theirs)],
        ],
    )


def main() -> None:
    parts = {part.__name__: part for part in (many_tables, wire, tls, bags, creation)}
    parser = workload.make_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    with embank.LocalCluster(shards=args.shards) as cluster:
        client = embank.connect(cluster.addresses)
        create_table(client, args.rows, args.dim)
        for name in args.only:
            parts[name](args, client)


if __name__ == "__main__":
    main()

"""embank itself, as a NumPy user calls it."""

from collections.abc import Callable

import embank
import workload


def create_table(client: embank.Client, rows: int, dim: int, name: str = "table") -> embank.Table:
    optimizer = embank.Adagrad(lr=workload.LEARNING_RATE)
    return client.create_table(name, rows, dim, optimizer=optimizer)


def make_step(table: embank.Table, largest_batch: int) -> Callable[[workload.Ids], None]:
    values = workload.gradients(largest_batch, table.dim)

    def step(ids: workload.Ids) -> None:
        table.lookup(ids)
        table.update(ids, values[: len(ids)])

    return step


def main() -> None:
    args = workload.parse_args(__doc__)
    with embank.LocalCluster(shards=args.shards) as cluster:
        create_table(embank.connect(cluster.addresses), args.rows, args.dim)
        for transport in ("auto", "tcp", "grpc"):
            client = embank.connect(cluster.addresses, transport=transport)
            table = client.table("table")
            (way,) = set(client.transports)
            step = make_step(table, max(args.batch))
            workload.report(f"embank-{way}", args, {"lookup": table.lookup, "step": step})


if __name__ == "__main__":
    main()

"""embank's kernels alone on the job in dlrm_job.py, on two threads of one process."""

from functools import partial

import numpy as np

import dlrm_job
from peers.bare_kernels import BareTable, TwoThreads
from workload import Ids


def main() -> None:
    args = dlrm_job.make_parser(__doc__).parse_args()
    tables = [BareTable(rows, args.dim) for rows in dlrm_job.rows_of(args)]
    data = [[ids.numpy() for ids in batch] for batch in dlrm_job.all_batches(args)]
    shape = (len(tables), args.ranks * args.batch, args.dim)
    gradients = np.random.default_rng(0).standard_normal(shape, np.float32)
    rows = np.ones_like(gradients)
    threads = TwoThreads()

    def look_up(batch: list[Ids], half: int) -> None:
        for table, ids, out in zip(tables, batch, rows, strict=True):
            table.look_up(ids, out, half)

    def update(batch: list[Ids], half: int) -> None:
        for table, ids, own in zip(tables, batch, gradients, strict=True):
            table.update(ids, own, half)

    def step(batch: list[Ids]) -> None:
        threads.run(partial(look_up, batch))
        threads.run(partial(update, batch))

    dlrm_job.report("bare", dlrm_job.time_steps([partial(step, batch) for batch in data]))


if __name__ == "__main__":
    main()

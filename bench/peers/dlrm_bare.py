"""embank's kernels alone on the job in dlrm_job.py, on two threads of one process."""

import numpy as np

import dlrm_job
from peers.bare_kernels import BareTable, TwoThreads


def main() -> None:
    args = dlrm_job.make_parser(__doc__).parse_args()
    tables = [BareTable(rows, args.dim) for rows in dlrm_job.rows_of(args)]
    data = [[ids.numpy() for ids in batch] for batch in dlrm_job.all_batches(args)]
    shape = (len(tables), args.ranks * args.batch, args.dim)
    gradients = np.random.default_rng(0).standard_normal(shape, np.float32)
    rows = np.ones_like(gradients)
    threads = TwoThreads()

    def step(batch: list[np.ndarray]) -> None:
        threads.run(
            lambda half: [
                table.look_up(ids, out, half)
                for table, ids, out in zip(tables, batch, rows, strict=True)
            ]
        )
        threads.run(
            lambda half: [
                table.update(ids, own, half)
                for table, ids, own in zip(tables, batch, gradients, strict=True)
            ]
        )

    dlrm_job.report(
        "bare", dlrm_job.time_steps([lambda batch=batch: step(batch) for batch in data])
    )


if __name__ == "__main__":
    main()

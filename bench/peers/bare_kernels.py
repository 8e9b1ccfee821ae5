"""embank's kernels alone, on two threads: no checks, summing of repeats, routing or locks."""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

import workload


class BareTable:
    """Each call works on one half, 0 or 1, of IDs that have a bag in each row."""

    def __init__(self, rows: int, dim: int) -> None:
        self._library = ctypes.CDLL(str(workload.BUILD / "bench/libbare_kernels.so"))
        address, number = ctypes.c_void_p, ctypes.c_int64
        self._library.CreateTable.argtypes = [number, number]
        self._library.CreateTable.restype = address
        for kernel in (self._library.LookUp, self._library.Update):
            kernel.argtypes = [address, address, number, number, address]
        self._table = self._library.CreateTable(rows, dim)
        if not self._table:
            raise MemoryError("the table does not fit")

    def look_up(self, ids: workload.Ids, out: NDArray[np.float32], half: int) -> None:
        self._run(self._library.LookUp, ids, out, half)

    def update(self, ids: workload.Ids, gradients: NDArray[np.float32], half: int) -> None:
        self._run(self._library.Update, ids, gradients, half)

    def _run(
        self, kernel: Callable[..., None], ids: workload.Ids, rows: NDArray[np.float32], half: int
    ) -> None:
        own = slice(half * len(ids) // 2, (half + 1) * len(ids) // 2)
        kernel(self._table, ids[own].ctypes.data, *ids[own].shape, rows[own].ctypes.data)


class TwoThreads:
    def __init__(self) -> None:
        self._other = ThreadPoolExecutor(1)

    def run(self, work: Callable[[int], object]) -> None:
        """Calls `work` with 0 and with 1, side by side."""
        second = self._other.submit(work, 1)
        work(0)
        second.result()


def main() -> None:
    args = workload.parse_args(__doc__)
    table, threads = BareTable(args.rows, args.dim), TwoThreads()
    values = workload.gradients(max(args.batch), args.dim)
    rows = np.ones_like(values)

    def lookup(ids: workload.Ids) -> None:
        threads.run(lambda half: table.look_up(ids[:, None], rows, half))

    def step(ids: workload.Ids) -> None:
        lookup(ids)
        threads.run(lambda half: table.update(ids[:, None], values, half))

    workload.report("bare-kernels", args, {"lookup": lookup, "step": step})


if __name__ == "__main__":
    main()

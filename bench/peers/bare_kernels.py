"""embank's kernels alone, on one thread: no checks, no summing of repeats, no routing, no locks."""

import ctypes

import numpy as np

import workload


def main() -> None:
    args = workload.parse_args(__doc__)
    library = ctypes.CDLL(str(workload.BUILD / "bench/libbare_kernels.so"))
    address, number = ctypes.c_void_p, ctypes.c_int64
    library.CreateTable.argtypes = [number, number]
    library.CreateTable.restype = address
    library.LookUp.argtypes = [address, address, number, address]
    library.Update.argtypes = [address, address, number, address, ctypes.c_double]
    table = library.CreateTable(args.rows, args.dim)
    if not table:
        raise MemoryError("the table does not fit")
    values = workload.gradients(max(args.batch), args.dim)
    rows = np.ones_like(values)

    def lookup(ids: workload.Ids) -> None:
        library.LookUp(table, ids.ctypes.data, len(ids), rows.ctypes.data)

    def step(ids: workload.Ids) -> None:
        lookup(ids)
        library.Update(table, ids.ctypes.data, len(ids), values.ctypes.data, workload.LEARNING_RATE)

    workload.report("bare-kernels", args, {"lookup": lookup, "step": step})


if __name__ == "__main__":
    main()

"""Knowing what fits. Both functions ask the `embank` command, and so give its very figures."""

from collections.abc import Iterable
from typing import TypedDict, cast

from embank._command import ask
from embank._specs import NOT_CHOSEN, DType, Optimizer, dtype_name, usual_optimizer

Size = int | float | str  # Bytes, or text such as "12GB" or "12GiB".


class Gpu(TypedDict):
    """In bytes, with total = reserved + used + free. An old driver's `reserved` is None."""

    device: str
    name: str
    uuid: str
    total: int
    reserved: int | None
    used: int
    free: int


class HostMemory(TypedDict):
    """In bytes, with total = reserved + used + free. `reserved` is what a cgroup's limit bars."""

    total: int
    reserved: int
    used: int
    free: int
    default_memory_limit: int


class Devices(list[Gpu]):
    """The GPUs, as a list.

    Attributes:
        host: The machine's own memory.
        notes: Why a GPU is missing, and why less than the total is usable.
    """

    def __init__(self, gpus: Iterable[Gpu], host: HostMemory, notes: list[str]) -> None:
        super().__init__(gpus)
        self.host = host
        self.notes = notes


class Alternative(TypedDict):
    table_bytes: int
    shards: int | None
    saved_bytes: int


class Plan(TypedDict):
    """`shards` needs `shard_memory`; `bytes_per_sample` and `max_batch` need `trainer_memory`."""

    table_bytes: int
    shards: int | None
    shards_with_a_spare: int | None
    row_bytes: int
    bfloat16: Alternative
    row_wise_adagrad: Alternative
    bytes_per_sample: int | None
    max_batch: int | None
    notes: list[str]


def devices() -> Devices:
    """The GPUs that CUDA_VISIBLE_DEVICES leaves, with their memory. With none, it is empty."""
    report = ask("devices", {})
    return Devices(report["gpus"], report["host"], report["notes"])


def plan(
    rows: int | None,
    dim: int,
    *,
    dtype: DType = "float32",
    optimizer: Optimizer | str = NOT_CHOSEN,
    stored_rows: int | None = None,
    max_rows: int | None = None,
    shard_memory: Size | None = None,
    partitions: int | None = None,
    trainer_memory: Size | None = None,
    ids_per_sample: int | None = None,
    model_bytes_per_sample: Size | None = None,
    model_bytes: Size | None = None,
    replicas: int = 1,
) -> Plan:
    """What a table will take with its optimizer state, and how large a batch fits a trainer.

    Args:
        rows, dim, dtype: As for `Client.create_table`.
        optimizer: By default `Adagrad()`, or `Frozen()` if the dtype needs that.
        stored_rows: Plans a table that grows, with this many rows written.
        max_rows: Plans one with this bound; by default, when it is full.
        shard_memory: Each shard's memory limit, to learn how many shards are needed.
        partitions: Of the cluster; 256 by default.
        trainer_memory: A size, or "cuda:0" for what is free on that GPU, to learn the batch.
        ids_per_sample: How many rows a sample looks up; 1 by default.
        model_bytes_per_sample: The rest of the model's activations and their gradients.
        model_bytes: What does not grow with the batch: dense weights and their optimizer's state.
        replicas: With 2 it counts both copies, and `shards_with_a_spare` hold them after a loss.
    """
    optimizer = usual_optimizer(dtype) if optimizer is NOT_CHOSEN else optimizer
    flags = {
        "rows": rows,
        "dim": dim,
        "dtype": dtype_name(dtype),
        "optimizer": optimizer if isinstance(optimizer, str) else type(optimizer).__name__,
        "stored-rows": stored_rows,
        "max-rows": max_rows,
        "shard-memory": shard_memory,
        "partitions": partitions,
        "replicas": replicas,
        "trainer-memory": trainer_memory,
        "ids-per-sample": ids_per_sample,
        "model-bytes-per-sample": model_bytes_per_sample,
        "model-bytes": model_bytes,
    }
    return cast(Plan, ask("plan", flags))

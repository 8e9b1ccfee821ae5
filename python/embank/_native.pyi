import enum
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Ids: TypeAlias = NDArray[np.int64]
_Floats: TypeAlias = NDArray[np.float32]
_Bags: TypeAlias = tuple[_Ids, bool, _Floats | None, bool] | None
_Lookups: TypeAlias = Sequence[tuple[Table, _Ids, _Bags, _Floats]]
_Updates: TypeAlias = Sequence[tuple[Table, _Ids, _Bags, _Floats, float | None]]

_Show: TypeAlias = Callable[[int, int], None]

version: str
any_key: int

class DType(enum.Enum):
    float32 = 0
    bfloat16 = 1

class TableSpec:
    name: str
    rows: int
    dim: int
    dtype: DType
    init: object  # Of this module's class with the same name and fields as the public one.
    optimizer: object
    seed: int | None
    grow: bool
    admit_probability: float

class Table:
    @property
    def id(self) -> int: ...
    @property
    def spec(self) -> TableSpec: ...
    @property
    def step(self) -> int: ...
    @property
    def stored_rows(self) -> int: ...
    def refresh(self) -> None: ...

class Scanner:
    def next(self) -> tuple[_Ids, _Floats]: ...

class BackgroundCall:
    def wait_for(self, seconds: float, /) -> bool: ...
    def raise_failure(self) -> None: ...

class Client:
    @property
    def addresses(self) -> list[str]: ...
    @property
    def transports(self) -> list[str]: ...
    def create_table(self, spec: TableSpec, exist_ok: bool, replace: bool, /) -> Table: ...
    def open_table(self, name: str, /) -> Table: ...
    def list_tables(self) -> list[Table]: ...
    def drop_table(self, name: str, /) -> None: ...
    def reconnect(self) -> None: ...
    def close(self) -> None: ...
    def allocate_output(self, shape: Sequence[int], /) -> _Floats: ...
    def lookup(self, lookups: _Lookups, /) -> None: ...
    def update(self, updates: _Updates, /) -> None: ...
    def lookup_async(self, lookups: _Lookups, /) -> BackgroundCall: ...
    def prefetch(self, lookups: _Lookups, /) -> BackgroundCall: ...
    def update_async(self, updates: _Updates, /) -> BackgroundCall: ...

def connect(
    addresses: Sequence[str],
    timeout: float,
    pool_on_shards: bool,
    grpc_only: bool,
    wire_dtype: DType,
    /,
) -> Client: ...
def assign(table: Table, ids: _Ids, values: _Floats, /) -> None: ...
def assign_async(table: Table, ids: _Ids, values: _Floats, /) -> BackgroundCall: ...
def delete(table: Table, ids: _Ids, /) -> int: ...
def evict(table: Table, idle_steps: int, /) -> int: ...
def scan(table: Table, batch_size: int, /) -> Scanner: ...
def hash_keys(texts: list[object], /) -> _Ids: ...
def save(
    client: Client,
    path: bytes,
    extra: bytes,
    tables: list[str] | None,
    keep_last: int | None,
    show: _Show,
    /,
) -> None: ...
def restore(client: Client, path: bytes, show: _Show, /) -> bytes: ...
def import_table(
    client: Client,
    settings: TableSpec,
    path: bytes,
    tensor: str,
    reserved_rows: int,
    replace: bool,
    show: _Show,
    /,
) -> tuple[Table, list[str] | None, list[str]]: ...
def export(
    table: Table,
    path: bytes,
    format: str | None,
    joined: bytes,
    ends: _Ids | None,
    reserved_rows: int,
    stored_only: bool,
    show: _Show,
    /,
) -> None: ...
def latest_checkpoint(directory: bytes, /) -> bytes | None: ...
def distinct(ids: _Ids, /) -> tuple[_Ids, _Ids]: ...
def sum_by_id(
    pieces: Sequence[tuple[_Ids, _Floats, _Ids | None, _Floats | None]],
    dim: int,
    table: Table | None,
    /,
) -> tuple[_Ids, _Floats]: ...

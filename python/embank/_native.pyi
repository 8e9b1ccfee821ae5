import enum
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Ids: TypeAlias = NDArray[np.int64]
_Floats: TypeAlias = NDArray[np.float32]
_Bags: TypeAlias = tuple[_Ids, bool, _Floats | None, bool] | None
_Lookups: TypeAlias = Sequence[tuple[Table, _Ids, _Bags, _Floats, IdPlan | None]]
_Rates: TypeAlias = tuple[float | None, float | None]
_Updates: TypeAlias = Sequence[tuple[Table, _Ids, _Bags, _Floats, _Rates, IdPlan | None]]

_FeatureBags: TypeAlias = tuple[_Ids | None, bool, _Floats | None, bool]
_Steps: TypeAlias = Sequence[tuple[Table, Gradient, float, float | None]]
_Show: TypeAlias = Callable[[int, int], None]
_FileCall: TypeAlias = object  # A FileCall, whose module is built on this one.

version: str
any_key: int

class DType(enum.Enum):
    float32 = 0
    bfloat16 = 1
    float16 = 2
    int8 = 3
    float8 = 4

class Transport(enum.Enum):
    auto = 0
    grpc = 1
    tcp = 2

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
    max_rows: int

class Table:
    @property
    def id(self) -> int: ...
    @property
    def spec(self) -> TableSpec: ...
    @property
    def step(self) -> int: ...
    @property
    def was_restored(self) -> bool: ...
    @property
    def stored_rows(self) -> int: ...
    def refresh(self) -> None: ...

class IdPlan:
    @property
    def reuses(self) -> int: ...

class Feature:
    @property
    def shape(self) -> list[int]: ...
    @property
    def bounds(self) -> _Ids: ...
    @property
    def plan(self) -> IdPlan: ...
    def each_id_once(self, padding: int | None, /) -> tuple[Feature, _Ids]: ...
    def asks_the_same(self, other: Feature, /) -> bool: ...

class Gradient:
    values: _Floats
    def __init__(self, dim: int, /) -> None: ...
    @property
    def is_pooled(self) -> bool: ...
    @property
    def is_finite(self) -> bool: ...
    @property
    def ids(self) -> _Ids: ...
    def count_distinct(self) -> int: ...
    def scale(self, factor: float, /) -> None: ...
    def summed(self) -> Gradient: ...

class Scanner:
    def next(self) -> tuple[_Ids, _Floats]: ...

class CheckpointTable:
    spec: TableSpec
    step: int
    stored_rows: int
    written_rows: int
    removed_rows: int
    bytes: int
    incremental: bool

class CheckpointLink:
    path: bytes
    saved_at_ns: int
    size: int

class CheckpointInfo:
    version: int
    tables: list[CheckpointTable]
    extra_bytes: int
    chain: list[CheckpointLink]

class BackgroundCall:
    @property
    def written(self) -> list[str]: ...
    def wait_for(self, seconds: float, /) -> bool: ...
    def raise_failure(self) -> None: ...

class Mirror:
    @property
    def was_taken_over(self) -> bool: ...
    def sync(self, show: _Show, /) -> int: ...

class Group:
    def update(self, updates: _Updates, /) -> None: ...
    def update_async(self, updates: _Updates, /) -> BackgroundCall: ...

class Client:
    @property
    def addresses(self) -> list[str]: ...
    @property
    def transports(self) -> list[str]: ...
    def create_table(self, spec: TableSpec, exist_ok: bool, replace: bool, /) -> Table: ...
    def open_table(self, name: str, /) -> Table: ...
    def list_tables(self) -> list[Table]: ...
    def drop_table(self, name: str, /) -> None: ...
    def join_group(self, name: str, rank: int, world_size: int, mean: bool, /) -> Group: ...
    def add_shards(self, addresses: Sequence[str], show: _Show, /) -> int: ...
    def remove_shards(self, addresses: Sequence[str], show: _Show, /) -> int: ...
    def wait_for_writes(self) -> None: ...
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
    transport: Transport,
    wire_dtype: DType,
    tls_ca: bytes | None,
    token: bytes | None,
    token_file: bytes | None,
    /,
) -> Client: ...
def assign(table: Table, ids: _Ids, values: _Floats, /) -> None: ...
def assign_async(table: Table, ids: _Ids, values: _Floats, /) -> BackgroundCall: ...
def delete(table: Table, ids: _Ids, /) -> int: ...
def evict(table: Table, idle_steps: int, /) -> int: ...
def scan(table: Table, batch_size: int, /) -> Scanner: ...
def keys(table: Table, /) -> _Ids: ...
def nearest(
    table: Table, queries: _Floats, k: int, cosine: bool, exclude: Sequence[_Ids], /
) -> tuple[_Ids, _Floats]: ...
def lookup_jagged(
    client: Client,
    tables: list[Table],
    means: list[bool],
    ids: _Ids,
    lengths: _Ids,
    weights: _Floats | None,
    out: _Floats,
    /,
) -> None: ...
def stats(table: Table, /) -> tuple[Any, ...]: ...
def copy(
    table: Table, to: Client, settings: TableSpec, replace: bool, show: _Show, /
) -> tuple[Table, list[bytes]]: ...
def mirror(table: Table, to: Client, dtype: DType | None, /) -> Mirror: ...
def hash_keys(texts: list[object], /) -> _Ids: ...
def save(
    client: Client,
    call: _FileCall,
    extra: bytes,
    tables: list[str] | None,
    keep_last: int | None,
    incremental: bool,
    show: _Show,
    /,
) -> None: ...
def save_async(
    client: Client,
    call: _FileCall,
    extra: bytes,
    tables: list[str] | None,
    keep_last: int | None,
    incremental: bool,
    /,
) -> BackgroundCall: ...
def restore(
    client: Client,
    call: _FileCall,
    tables: Sequence[tuple[str, str, TableSpec | None]] | None,
    weights_only: bool,
    lost_only: bool,
    show: _Show,
    /,
) -> tuple[bytes, list[bytes]]: ...
def import_table(
    client: Client,
    settings: TableSpec,
    call: _FileCall,
    tensor: str,
    header: bool | None,
    has_words: bool | None,
    words_are_ids: bool,
    reserved_rows: int,
    replace: bool,
    show: _Show,
    /,
) -> tuple[Table, list[str] | None, list[str]]: ...
def import_batches(
    client: Client,
    settings: TableSpec,
    rows: int,
    dim: int,
    has_ids: bool,
    next: Callable[[], tuple[_Floats, _Ids] | None],
    reserved_rows: int,
    replace: bool,
    show: _Show,
    /,
) -> tuple[Table, list[str]]: ...
def export(
    table: Table,
    call: _FileCall,
    format: str | None,
    joined: bytes,
    ends: _Ids | None,
    reserved_rows: int,
    stored_only: bool,
    dtype: DType,
    show: _Show,
    /,
) -> None: ...
def latest_checkpoint(call: _FileCall, /) -> tuple[bytes | None, list[bytes]]: ...
def inspect_checkpoint(call: _FileCall, verify: bool, show: _Show, /) -> CheckpointInfo: ...
def read_extra(call: _FileCall, /) -> bytes: ...
def leak(value: object, /) -> None: ...
def sum_by_id(
    terms: Sequence[tuple[_Ids, _Floats, float]],
    dim: int,
    plan: IdPlan | None,
    /,
) -> tuple[_Ids, _Floats]: ...
def read_features(
    inputs: Sequence[tuple[Table, _Ids, _FeatureBags | None, int | None]], /
) -> list[Feature]: ...
def lookup_features(
    client: Client, features: Sequence[Feature], concatenate: bool, /
) -> list[_Floats]: ...
def prefetch_features(
    client: Client, features: Sequence[Feature], concatenate: bool, /
) -> tuple[BackgroundCall, list[_Floats]]: ...
def add_gradients(
    additions: Sequence[tuple[Gradient, Sequence[tuple[Feature, _Floats]]]], /
) -> None: ...
def send_gradients(sender: Client | Group, steps: _Steps, /) -> None: ...
def send_gradients_async(sender: Client | Group, steps: _Steps, /) -> BackgroundCall: ...

"""Embedding tables that live on shard servers.

    with embank.LocalCluster(shards=3) as cluster:
        client = embank.connect(cluster.addresses)
        table = client.create_table("words", rows=20_000_000, dim=64)
        rows = table.lookup(ids)
        table.update(ids, gradients)

`embank.torch` and `embank.keras` make a table a layer. `embank.torchrec`, `lightning`,
`transformers` and `accelerate` fit it into those. Each imports its framework when first used.
"""

import importlib
from typing import TYPE_CHECKING

from embank import _native
from embank._batches import Bags, IdPlan
from embank._client import Client, connect
from embank._errors import (
    AlreadyExistsError,
    DataLossError,
    DeadlineError,
    Error,
    FailedPreconditionError,
    FileError,
    FilePermissionError,
    InvalidArgumentError,
    InvalidTypeError,
    MissingFileError,
    NotFoundError,
    OutOfMemoryError,
    OutOfRangeError,
    PermissionDeniedError,
    StaleClientError,
    UnavailableError,
)
from embank._group import Group
from embank._keys import hash_keys
from embank._local import LocalCluster
from embank._pending import Pending
from embank._serving.features import BagFeatures
from embank._serving.mirror import Mirror
from embank._serving.stats import TableStats
from embank._sizes import devices, plan
from embank._specs import (
    FTRL,
    SGD,
    Adagrad,
    Constant,
    Frozen,
    Normal,
    RowWiseAdagrad,
    RowWiseAdam,
    SparseAdam,
    TableSpec,
    Uniform,
)
from embank._status import status
from embank._storage.inspection import (
    CheckpointInfo,
    CheckpointLink,
    CheckpointTable,
    inspect_checkpoint,
    latest_checkpoint,
    read_extra,
)
from embank._storage.parallel import Parallel
from embank._table import Table

__version__ = _native.version

__all__ = [
    "FTRL",
    "SGD",
    "Adagrad",
    "AlreadyExistsError",
    "BagFeatures",
    "Bags",
    "CheckpointInfo",
    "CheckpointLink",
    "CheckpointTable",
    "Client",
    "Constant",
    "DataLossError",
    "DeadlineError",
    "Error",
    "FailedPreconditionError",
    "FileError",
    "FilePermissionError",
    "Frozen",
    "Group",
    "IdPlan",
    "InvalidArgumentError",
    "InvalidTypeError",
    "LocalCluster",
    "Mirror",
    "MissingFileError",
    "Normal",
    "NotFoundError",
    "OutOfMemoryError",
    "OutOfRangeError",
    "Parallel",
    "Pending",
    "PermissionDeniedError",
    "RowWiseAdagrad",
    "RowWiseAdam",
    "SparseAdam",
    "StaleClientError",
    "Table",
    "TableSpec",
    "TableStats",
    "UnavailableError",
    "Uniform",
    "connect",
    "devices",
    "hash_keys",
    "inspect_checkpoint",
    "latest_checkpoint",
    "plan",
    "read_extra",
    "status",
]

# Tracebacks and pickles then show the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__

if TYPE_CHECKING:
    from embank import accelerate as accelerate
    from embank import keras as keras
    from embank import lightning as lightning
    from embank import torch as torch
    from embank import torchrec as torchrec
    from embank import transformers as transformers
else:

    def __getattr__(name: str) -> object:
        if name in ("accelerate", "keras", "lightning", "torch", "torchrec", "transformers"):
            return importlib.import_module(f"embank.{name}")
        raise AttributeError(f"module 'embank' has no attribute {name!r}")

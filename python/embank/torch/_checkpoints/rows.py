"""A model's tables alone, for trainers that save the dense state themselves."""

from typing import Any

import torch

from embank._files import FilePath
from embank.torch._base import Model, roots_of, table_modules
from embank.torch._checkpoints.restoring import restore
from embank.torch._checkpoints.saving import save


def save_rows(path: FilePath, model: Model, **options: Any) -> None:
    """Every rank calls it. The options are those of `save`."""
    save(path, _only_tables(model), progress=False, **options)


def restore_rows(path: FilePath, model: Model, **options: Any) -> None:
    restore(path, _only_tables(model), progress=False, **options)


def _only_tables(model: Model) -> torch.nn.Module:
    return torch.nn.ModuleList(table_modules(roots_of(model)))

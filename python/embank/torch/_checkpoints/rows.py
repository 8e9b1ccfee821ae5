"""A model's tables alone, for trainers that save the dense state themselves."""

from typing import Any

import torch

from embank._errors import InvalidArgumentError
from embank._files import FilePath
from embank.torch._base import Model, roots_of, table_modules
from embank.torch._checkpoints.restoring import restore
from embank.torch._checkpoints.saving import save
from embank.torch._distributed.ranks import alone


def save_rows(path: FilePath, model: Model, **options: Any) -> None:
    """Every rank calls it. The options are those of `save`."""
    save(path, _only_tables(model), progress=False, **options)


def save_rows_on_main(path: FilePath, model: Model, *, is_main: bool, parallel: bool) -> None:
    """For calls that programs make on every rank or, unless `parallel`, on the main one only."""
    if parallel:
        save_rows(path, model, parallel=True)
    elif is_main:
        with alone():
            save_rows(path, model)


def restore_rows(path: FilePath, model: Model, **options: Any) -> None:
    restore(path, _only_tables(model), progress=False, **options)


def _only_tables(model: Model) -> torch.nn.Module:
    if not (modules := table_modules(roots_of(model))):
        raise InvalidArgumentError("the model has no embank.torch module, so it needs no callback")
    return torch.nn.ModuleList(modules)

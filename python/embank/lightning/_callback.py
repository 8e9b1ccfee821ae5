"""The callback. Lightning's hooks are not told a checkpoint's path, and cannot replace clipping.

So it wraps those methods of the trainer's strategy and precision plugin. The wrappers can be
pickled, as a trainer must be for "ddp_spawn".
"""

import functools
import importlib
import importlib.util
from typing import Any

from embank._client import Client
from embank._errors import warn_caller
from embank._storage.paths import StorageOptions
from embank._table import Table
from embank.lightning._files import RowFiles
from embank.torch._base import TableModule
from embank.torch._training.clipping import clip_by_norm, clip_by_value, split_parameters
from embank.torch._training.optimizer import check_trained

_PACKAGES = {"lightning": "lightning.pytorch", "pytorch_lightning": "pytorch_lightning"}


def _bases() -> list[type]:
    """Each package has a class of its own, and accepts no other."""
    found = [module for name, module in _PACKAGES.items() if importlib.util.find_spec(name)]
    return [importlib.import_module(module).Callback for module in found or ["lightning.pytorch"]]


class Callback(*_bases()):  # type: ignore[misc]
    """Makes the trainer's clipping, checkpoints, best model and resuming cover the tables.

    The rows of `NAME.ckpt` are in the folder `NAME.ckpt.embank` beside it, and are removed with it.

    Args:
        parallel: Has every rank write and read a share of the tables' files.
        storage_options: For the rows' file system, if the checkpoints' path is a URL.
    """

    def __init__(
        self, *, parallel: bool = False, storage_options: StorageOptions | None = None
    ) -> None:
        self._files = RowFiles(parallel, storage_options)

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        """Takes hold of the trainer."""
        _check_hyperparameters(pl_module)
        for callback in trainer.callbacks:
            if hasattr(callback, "_apply_mapping_to_param_groups"):  # It is a BaseFinetuning.
                mapper = functools.partial(_map_groups, type(callback), pl_module)
                callback._apply_mapping_to_param_groups = mapper
        self._attach(trainer.strategy)

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """The same, in a process that has only spawned the ranks."""
        self._attach(trainer.strategy)

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        """Refuses a table that no optimizer would train."""
        if pl_module.automatic_optimization:
            remedy = "have configure_optimizers return embank.torch.Optimizer(self, dense=…)"
            check_trained(pl_module, trainer.optimizers, remedy)

    def _attach(self, strategy: Any) -> None:
        strategy.save_checkpoint = functools.partial(self._files.save, strategy)
        strategy.load_checkpoint = functools.partial(self._files.load, strategy)
        strategy.remove_checkpoint = functools.partial(self._files.remove, strategy)
        precision = strategy.precision_plugin
        precision.clip_grad_by_norm = functools.partial(_clip, strategy, clip_by_norm)
        precision.clip_grad_by_value = functools.partial(_clip, strategy, clip_by_value)


def _clip(strategy: Any, clip: Any, optimizer: Any, clip_val: float) -> None:
    parameters = list(strategy.precision_plugin.main_params(optimizer))
    clip(*split_parameters(parameters, [strategy.lightning_module]), clip_val)


def _check_hyperparameters(model: Any) -> None:
    if names := [name for name, one in model.hparams.items() if isinstance(one, Table | Client)]:
        warn_caller(
            "a checkpoint cannot be loaded with a table or a client among its hyperparameters; "
            f"call save_hyperparameters(ignore={names!r})"
        )


def _map_groups(kind: Any, model: Any, groups: Any, mapping: dict[Any, Any]) -> Any:
    """A fine-tuning callback turns the groups' parameters into their names, and back."""
    tables = [(name, one) for name, one in model.named_modules() if isinstance(one, TableModule)]
    leaves = {f"{name}.weight": module._gradient.leaf for name, module in tables}
    names = {leaf: name for name, leaf in leaves.items()}
    return kind._apply_mapping_to_param_groups(groups, {**mapping, **leaves, **names})

"""Tables under the `Trainer` of Hugging Face's Transformers.

optimizer = embank.torch.Optimizer(model, dense=torch.optim.AdamW(model.parameters()))
Trainer(model, args, optimizers=(optimizer, None), callbacks=[embank.transformers.Callback()])
"""

import functools
from pathlib import Path
from typing import Any

import transformers

from embank._errors import FailedPreconditionError, warn_caller
from embank._integration.callers import calls_of
from embank.accelerate import FOLDER, cover_clipping
from embank.torch import _identity
from embank.torch._checkpoints.rows import restore_rows, save_rows, save_rows_on_main
from embank.torch._training.optimizer import check_trained

__all__ = ["Callback"]


class Callback(transformers.TrainerCallback):  # type: ignore[misc]
    """Makes the trainer's clipping, checkpoints, best model and resuming cover the tables.

    Each checkpoint gets a folder named "embank" with the rows, and so does `save_model`'s folder.

    Args:
        parallel: Has every process write and read a share of the tables' files.
    """

    def __init__(self, *, parallel: bool = False) -> None:
        self._parallel = parallel

    def on_init_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Takes hold of the trainer."""
        for trainer, _frame in calls_of(transformers.Trainer, "__init__"):
            return self._attach(trainer)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Restores the rows of the checkpoint that training resumes from."""
        # A callback is told neither its trainer, nor where that resumes from.
        trainer, frame = next(calls_of(transformers.Trainer, "train"), (None, None))
        if trainer is None or frame is None:
            raise FailedPreconditionError("embank.transformers.Callback needs Trainer.train()")
        self._attach(trainer)
        remedy = "give the Trainer optimizers=(embank.torch.Optimizer(model, dense=…), None)"
        check_trained(trainer.model, [trainer.optimizer], remedy)
        if folder := frame.f_locals.get("resume_from_checkpoint"):
            self._restore(folder, trainer.model)

    def on_train_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        """Restores the best checkpoint's rows, if the trainer has gone back to its weights."""
        if args.load_best_model_at_end and state.best_model_checkpoint is not None:
            self._restore(state.best_model_checkpoint, others["model"])

    def _attach(self, trainer: Any) -> None:
        cover_clipping(trainer.accelerator)
        # `on_save` would be too late: by then the checkpoints before this one have been removed.
        trainer.save_model = functools.partial(self._save_model, trainer)

    def _save_model(
        self, trainer: Any, output_dir: str | None = None, *args: Any, **kwargs: Any
    ) -> None:
        folder = Path(output_dir or trainer.args.output_dir, FOLDER)
        if kwargs.get("_internal_call"):  # Every rank is here, and learns of a failure.
            save_rows(folder, trainer.model, parallel=self._parallel)
        else:
            is_main = trainer.is_world_process_zero()
            save_rows_on_main(folder, trainer.model, is_main=is_main, parallel=self._parallel)
        type(trainer).save_model(trainer, output_dir, *args, **kwargs)

    def _restore(self, checkpoint: str, model: Any) -> None:
        if Path(checkpoint, FOLDER).exists():
            restore_rows(Path(checkpoint, FOLDER), model, parallel=self._parallel)
        else:
            warn_caller(f"{checkpoint} holds no rows, so the tables stay as they are")


def _will_restore() -> bool:
    """The trainer loads the dense weights before it calls the callback."""
    loading = calls_of(transformers.Trainer, "_load_from_checkpoint", "_load_best_model")
    return any(
        isinstance(callback, Callback)
        for trainer, _ in loading
        for callback in trainer.callback_handler.callbacks
    )


_identity.restorers.append(_will_restore)

"""Sending the tables' gradients, and clipping them together with the dense ones."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from embank._client import Client, UpdateItem
from embank._errors import FailedPreconditionError, InvalidArgumentError, InvalidTypeError
from embank._specs import about
from embank._table import Table
from embank.torch._base import TableModule
from embank.torch._eager import never_compiled
from embank.torch._gradient import TableGradient

Model = torch.nn.Module | Iterable[torch.nn.Module]


def _modules_of(model: Model) -> list[torch.nn.Module]:
    modules = [model] if isinstance(model, torch.nn.Module) else list(model)
    if not modules or not all(isinstance(module, torch.nn.Module) for module in modules):
        raise InvalidTypeError("pass the model itself, not its parameters, which hold no table")
    return modules


def _tables_of(modules: list[torch.nn.Module]) -> dict[TableGradient, Table]:
    return {
        module._gradient: module.table
        for root in modules
        for module in root.modules()
        if isinstance(module, TableModule)
    }


class Optimizer(torch.optim.Optimizer):
    """Sends the gradients of all the tables in a model, in one round trip.

    The shards apply the optimizer that each table was created with. There is a parameter group for
    each table, whose "lr" starts at the table's rate, so schedulers and a GradScaler work as usual.

    Args:
        model: A module or several, with embank modules anywhere inside.
        lr: A rate for all the tables, in place of their own.
        synchronous: Under `torch.distributed` with several ranks this must be False, which says
            that each rank's update may be applied as it arrives, and is not averaged.
        background: Makes `step()` return before the shards have answered. A failure is then raised
            by the client's next call. A forward pass that was not prefetched waits for the steps
            before it.
    """

    _step_supports_amp_scaling = True  # GradScaler then sets found_inf and grad_scale on this.

    def __init__(
        self,
        model: Model,
        lr: float | None = None,
        *,
        synchronous: bool = True,
        background: bool = False,
    ) -> None:
        self._tables = _tables_of(_modules_of(model))
        self._synchronous = synchronous
        self._background = background
        if not self._tables:
            raise InvalidArgumentError("the model has no embank.torch module in it")
        self._check_ranks()
        if background:
            self._check_one_client_each(_modules_of(model))
        groups = [
            {
                "params": [gradient.leaf],
                "lr": table.optimizer.lr if lr is None else lr,
                "table": table.name,
            }
            for gradient, table in self._tables.items()
        ]
        super().__init__(groups, {"lr": groups[0]["lr"]})
        for gradient in self._tables:
            gradient.optimizers.add(self)

    @never_compiled
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates each table that a backward pass has reached since the last step.

        It uses the gradients up, even if they are refused or a GradScaler makes it skip.
        """
        with torch.enable_grad():
            loss = None if closure is None else closure()
        try:
            self._send()
        except BaseException:
            for name in ("grad_scale", "found_inf"):  # GradScaler removes them only on success.
                vars(self).pop(name, None)
            raise
        return loss

    def _send(self) -> None:
        self._check_ranks()
        for table in self._tables.values():
            table.client._handle()  # Raises an earlier step's failure, and keeps these gradients.
        taken = [(table, gradient, gradient.take()) for gradient, table in self._tables.items()]
        if getattr(self, "found_inf", False):
            return
        scale = getattr(self, "grad_scale", None)
        by_client: dict[Client, list[UpdateItem]] = {}
        for (table, gradient, piece), group in zip(taken, self.param_groups, strict=True):
            if piece is None:
                continue
            gradient.steps += 1
            gradients = piece.gradients if scale is None else piece.gradients * (1 / float(scale))
            item = (table, piece.ids, gradients, float(group["lr"]))
            by_client.setdefault(table.client, []).append(item)
        for client, items in by_client.items():
            if self._background:  # The arrays are ours alone, so they need no copy.
                client._start(client._updates(items, None))
            else:
                client.update_many(items)

    def flush(self) -> None:
        """Waits until the shards have applied every background step, or raises its failure."""
        for client in {table.client for table in self._tables.values()}:
            client.flush()

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Discards the gradients that no step has used."""
        for gradient in self._tables:
            gradient.clear()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Only the tables have groups here."""
        if len(self.param_groups) == len(self._tables):
            raise InvalidArgumentError("give dense parameters to an optimizer from torch.optim")
        super().add_param_group(param_group)

    def __reduce__(self) -> Any:
        raise InvalidTypeError("copy or save an embank.torch.Optimizer through its state_dict()")

    def _check_one_client_each(self, modules: list[torch.nn.Module]) -> None:
        """Only the client that sends a background step can order its lookups after it."""
        for module in (module for root in modules for module in root.modules()):
            if not isinstance(module, TableModule):
                continue
            if module.table.client is not self._tables[module._gradient].client:
                problem = "with background=True, all modules over it must use one client"
                raise InvalidArgumentError(about(module.table.name, problem))

    def _check_ranks(self) -> None:
        ranks = torch.distributed
        distributed = ranks.is_available() and ranks.is_initialized() and ranks.get_world_size() > 1
        if self._synchronous and distributed:
            raise FailedPreconditionError(
                "embank does not average a table's gradients over ranks; to let each rank's update "
                "apply as it arrives, use embank.torch.Optimizer(model, synchronous=False)"
            )


def clip_grad_norm_(
    model: Model, max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> torch.Tensor:
    """`torch.nn.utils.clip_grad_norm_` over the model's parameters and its tables together.

    Returns the norm before clipping. A repeated ID counts once, with its gradients summed.
    """
    modules = _modules_of(model)
    dense = dict.fromkeys(parameter for module in modules for parameter in module.parameters())
    leaves = [gradient.leaf for gradient in _tables_of(modules) if gradient.leaf.numel() > 0]
    return torch.nn.utils.clip_grad_norm_(
        [*dense, *leaves], max_norm, norm_type, error_if_nonfinite
    )

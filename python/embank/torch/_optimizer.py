"""Sending the tables' gradients, and clipping them together with the dense ones."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch

from embank import _native
from embank._client import Client
from embank._errors import InvalidArgumentError, InvalidTypeError, warn_caller
from embank._specs import about, list_some
from embank._table import Table
from embank.torch._base import TableModule, table_modules
from embank.torch._eager import never_compiled
from embank.torch._gradient import TableGradient
from embank.torch._norms import norms_of_means
from embank.torch._ranks import current_ranks
from embank.torch._sharded import is_sharded, norms_of_sharded, refuse_fsdp1
from embank.torch._team import Team

Model = torch.nn.Module | Iterable[torch.nn.Module]


def _roots_of(model: Model) -> list[torch.nn.Module]:
    roots = [model] if isinstance(model, torch.nn.Module) else list(model)
    if not roots or not all(isinstance(root, torch.nn.Module) for root in roots):
        raise InvalidTypeError("pass the model itself, not its parameters, which hold no table")
    return roots


def _tables_of(modules: list[TableModule]) -> dict[TableGradient, Table]:
    return {module._gradient: module.table for module in modules}


class Optimizer(torch.optim.Optimizer):
    """Sends the gradients of all the tables in a model, in one round trip.

    The shards apply the optimizer that each table was created with. There is a parameter group for
    each table, whose "lr" starts at the table's rate, so schedulers and a GradScaler work as usual.

    Under `torch.distributed` the ranks' gradients are averaged and make one step, as the dense ones
    do in DistributedDataParallel. Every rank must then build it, and call each `step()`.

    Args:
        model: A module or several, with embank modules anywhere inside.
        lr: A rate for all the tables, in place of their own.
        synchronous: False lets each rank's update apply as it arrives, as a step of its own. No
            rank then waits for another.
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
        modules = table_modules(_roots_of(model))
        self._modules = modules
        self._tables = _tables_of(modules)
        self._synchronous = synchronous
        self._background = background
        if not self._tables:
            raise InvalidArgumentError("the model has no embank.torch module in it")
        if background:
            self._check_one_client_each(modules)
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
            gradient.synchronous = synchronous
        self._team: Team | None = None
        self._current_team()  # Now, so that a rank that dies before the first step is named too.

    @never_compiled
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates each table that a backward pass has reached since the last step.

        It uses the gradients up, even if they are refused or a GradScaler makes it skip. A NaN or
        an overflow on one rank has the same effect on all.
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
        team = self._current_team()
        for client in {table.client for table in self._tables.values()}:
            client._connection.ready()  # Raises an earlier failure before these gradients are used.
        sums = [gradient.take() for gradient in self._tables]
        rates = [float(group["lr"]) for group in self.param_groups]
        overflowed = bool(getattr(self, "found_inf", False))
        if (scale := getattr(self, "grad_scale", None)) is not None and not overflowed:
            for scaled in filter(None, sums):
                scaled.scale(1 / float(scale))
        if team is not None:
            sums = team.agree(self, sums, rates, overflowed)
        if overflowed:
            return
        by_client: dict[Client, list[tuple[_native.Table, _native.Gradient, float]]] = {}
        for (gradient, table), summed, rate in zip(self._tables.items(), sums, rates, strict=True):
            if summed is not None:
                gradient.steps += 1
                by_client.setdefault(table.client, []).append((table._handle(), summed, rate))
        for client, steps in by_client.items():
            sender = client._connection.ready() if team is None else team.groups[client]._handle()
            if self._background:
                client._connection.pending_write(_native.send_gradients_async(sender, steps))
            else:
                _native.send_gradients(sender, steps)

    def _current_team(self) -> Team | None:
        """The process group may begin or end during the optimizer's life."""
        ranks = current_ranks() if self._synchronous else None
        if ranks is None:
            self._team = None
        elif self._team is None or self._team.ranks is not ranks:
            self._team = Team(ranks, list(self._tables.values()))
        return self._team

    def flush(self) -> None:
        """Waits until the shards have applied every background step, or raises its failure."""
        for client in {table.client for table in self._tables.values()}:
            client.flush()

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Discards the gradients that no step has used."""
        for gradient in self._tables:
            gradient.clear()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Gives each table the rate that was saved under its name.

        Tables whose names are not in the state take the remaining groups, in order.
        """
        saved = state_dict["param_groups"]
        places = self._places_in(saved)
        scheduled = [group.get("initial_lr") for group in saved]
        if [scheduled[place] for place in places] != scheduled:
            warn_caller(
                "the tables were saved in another order, and a scheduler's load_state_dict would "
                "swap their rates; build the model in the saved order, or use embank.torch.restore"
            )
        groups = [
            {**saved[place], "table": table.name}
            for place, table in zip(places, self._tables.values(), strict=True)
        ]
        super().load_state_dict({**state_dict, "param_groups": groups})

    def _places_in(self, saved: list[dict[str, Any]]) -> list[int]:
        """The position of each table's group among the saved ones."""
        names = [table.name for table in self._tables.values()]
        left = {place: group.get("table") for place, group in enumerate(saved)}
        if len(saved) != len(names):
            theirs = list_some([name for name in left.values() if name])
            raise InvalidArgumentError(
                f"the state has {len(saved)} parameter groups, for the tables [{theirs}], but this "
                f"optimizer has [{list_some(names)}]; use tables= in embank.torch.restore or "
                "load_state to load only some"
            )
        by_name: dict[str | None, list[int]] = {}  # Two clusters may use one name.
        for place, name in left.items():
            by_name.setdefault(name, []).append(place)
        places = [by_name[name].pop(0) if by_name.get(name) else None for name in names]
        rest = iter(sorted(left.keys() - set(places)))
        return [next(rest) if place is None else place for place in places]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Only the tables have groups here."""
        if len(self.param_groups) == len(self._tables):
            raise InvalidArgumentError("give dense parameters to an optimizer from torch.optim")
        super().add_param_group(param_group)

    def __reduce__(self) -> Any:
        raise InvalidTypeError("copy or save an embank.torch.Optimizer through its state_dict()")

    def _check_one_client_each(self, modules: list[TableModule]) -> None:
        """Only the client that sends a background step can order its lookups after it."""
        for module in modules:
            if module.table.client is not self._tables[module._gradient].client:
                problem = "with background=True, all modules over it must use one client"
                raise InvalidArgumentError(about(module.table.name, problem))


def clip_grad_norm_(
    model: Model, max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> torch.Tensor:
    """`torch.nn.utils.clip_grad_norm_` over the model's parameters and its tables together.

    Returns the norm before clipping. A repeated ID counts once, with its gradients summed. Under
    `torch.distributed` it is the norm of the ranks' mean gradient, and every rank must call this.
    A gradient that `fully_shard` has spread over the ranks counts whole.
    """
    roots = _roots_of(model)
    refuse_fsdp1(roots)
    dense = dict.fromkeys(parameter for root in roots for parameter in root.parameters())
    sharded = [one.grad for one in dense if one.grad is not None and is_sharded(one.grad)]
    whole = [one for one in dense if not is_sharded(one.grad)]
    tables = _tables_of(table_modules(roots))
    ranks = current_ranks() if any(gradient.synchronous for gradient in tables) else None
    shared = {one: table for one, table in tables.items() if ranks and one.synchronous}
    own = filter(None, (one.leaf.gathered for one in tables if one not in shared))
    rows = (gathered.read_rows() for gathered in own)  # One table's at a time.
    norms = [torch.linalg.vector_norm(one, norm_type) for one in rows if len(one)]
    norms += norms_of_means(ranks, shared, float(norm_type)) if ranks else []
    # A scaler skips only the optimizer that overflowed, so a NaN must not spread to the other's
    # gradients. As infinity, it makes them 0.
    norms = [norm.nan_to_num(nan=math.inf, posinf=math.inf) for norm in norms]
    norms += norms_of_sharded(sharded, float(norm_type))
    stand_ins = [torch.zeros_like(norm) for norm in norms]
    for stand_in, norm in zip(stand_ins, norms, strict=True):
        stand_in.grad = norm
    total = torch.nn.utils.clip_grad_norm_(
        [*whole, *stand_ins], max_norm, norm_type, error_if_nonfinite
    )
    share = (max_norm / (total + 1e-6)).clamp(max=1).item()
    for gradient in sharded:
        gradient.detach().mul_(share)
    factor = 0.0 if math.isnan(share) else share
    for gathered in filter(None, (one.leaf.gathered for one in tables)):
        gathered.scale(factor)
    return total

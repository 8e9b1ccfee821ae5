"""The optimizer of a model's tables, and of its dense parameters too if it is given theirs."""

import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch

from embank._errors import FailedPreconditionError, InvalidArgumentError, InvalidTypeError
from embank._specs import about
from embank.torch._base import Model, roots_of, table_modules
from embank.torch._eager import never_compiled
from embank.torch._training.dense import Dense, check_dense
from embank.torch._training.groups import group_for, in_order, is_table
from embank.torch._training.sending import Sender


class Optimizer(torch.optim.Optimizer):
    """Sends the gradients of all the tables in a model, in one round trip.

    The shards apply the optimizer that each table was created with. There is a parameter group for
    each table, whose "lr" starts at the table's rate, so schedulers and a GradScaler work as usual.

    Under `torch.distributed` the ranks' gradients are averaged and make one step, as the dense ones
    do in DistributedDataParallel. Every rank must then build it, and call each `step()`.

    Args:
        model: A module or several, with embank modules anywhere inside.
        lr: A rate for all the tables, in place of their own.
        dense: The optimizer of the model's parameters. This one then stands for both: its groups
            come before the tables', its state is included, and an overflow anywhere skips both.
        synchronous: False lets each rank's update apply as it arrives, as a step of its own. No
            rank then waits for another.
        background: Makes `step()` return before the shards have answered. A failure is then raised
            by the client's next call. A forward pass that was not prefetched waits for the steps
            before it.
    """

    def __init__(
        self,
        model: Model,
        lr: float | None = None,
        *,
        dense: torch.optim.Optimizer | None = None,
        synchronous: bool = True,
        background: bool = False,
    ) -> None:
        # These have no defaults in the class, which would hide them from Lightning's wrapper.
        self.dense: torch.optim.Optimizer | None = None
        self._joint: Dense | None = None
        self._sender = Sender(roots_of(model), synchronous, background)
        tables = self._sender.tables
        kinds = (table.optimizer for table in tables.values())
        betas = next(({"betas": one.betas} for one in kinds if hasattr(one, "betas")), {})
        if dense is not None:
            check_dense(dense)
        others = betas if dense is None else dense.defaults
        groups = [group_for(table, gradient, lr, others) for gradient, table in tables.items()]
        super().__init__(groups, {"lr": groups[0]["lr"]})
        self.defaults.update(betas)
        # With this, a GradScaler leaves unscaling and skipping to `step`. Trainers then refuse to
        # clip, so beside dense parameters the ranks compare their overflows within the scaler.
        self._step_supports_amp_scaling = dense is None
        if dense is not None:
            self.dense, self._joint = dense, Dense(self, dense, tables)
        for module in self._sender.modules:
            module._join_optimizer()
        agree: Any = weakref.WeakMethod(self._sender.overflowed_anywhere)
        for gradient in tables:
            gradient.optimizers.add(self)
            gradient.leaf.synchronous = synchronous
            gradient.leaf.agree_on_overflow = None if dense is None else agree
        self._sender.current_team()  # Now, so that a rank that dies before the first step is named.

    @never_compiled
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates each table that a backward pass has reached since the last step, then `dense`.

        It uses the tables' gradients up, even if they are refused. A NaN or an overflow on one rank
        has the same effect on all.
        """
        with torch.enable_grad():
            loss = None if closure is None else closure()
        if self._joint is not None:
            self._joint.before_step()
        try:
            self._sender.send(self, list(filter(is_table, self.param_groups)))
        except BaseException:
            for name in ("grad_scale", "found_inf"):  # GradScaler removes them only on success.
                vars(self).pop(name, None)
            raise
        if self._joint is not None:
            self._joint.step()
        return loss

    def flush(self) -> None:
        """Waits until the shards have applied every background step, or raises its failure."""
        self._sender.flush()

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Discards the gradients that no step has used, and those of `dense`."""
        for gradient in self._sender.tables:
            gradient.clear()
        if self.dense is not None:
            self.dense.zero_grad(set_to_none)

    def state_dict(self) -> dict[str, Any]:
        """The groups' settings, and the state of `dense`. The tables' state is on the shards."""
        if self._joint is None:
            return super().state_dict()
        for before in self._optimizer_state_dict_pre_hooks.values():
            before(self)
        state = self._joint.state_dict()
        for after in self._optimizer_state_dict_post_hooks.values():
            state = after(self, state) or state
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Gives each table the rate that was saved under its name, and `dense` its state.

        Tables whose names are not in the state take the remaining tables' groups, in order.
        """
        if self._joint is None:
            groups = in_order(state_dict["param_groups"], self.param_groups)
            return super().load_state_dict({**state_dict, "param_groups": groups})
        for before in self._optimizer_load_state_dict_pre_hooks.values():
            state_dict = before(self, state_dict) or state_dict
        self._joint.load_state_dict(state_dict)
        for after in self._optimizer_load_state_dict_post_hooks.values():
            after(self)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Adds a group to `dense`."""
        if self._joint is not None:
            self._joint.add_param_group(param_group)
        elif len(self.param_groups) < len(self._sender.tables):
            super().add_param_group(param_group)
        else:
            raise InvalidArgumentError(
                "give dense parameters to an optimizer from torch.optim, and pass that as dense="
            )

    def __getattr__(self, name: str) -> Any:
        """What `dense` adds to an optimizer, such as the `eval()` of a schedule-free one."""
        if name.startswith("_") or not hasattr(vars(self).get("dense"), name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self.dense, name)

    def __reduce__(self) -> Any:
        raise InvalidTypeError("copy or save an embank.torch.Optimizer through its state_dict()")


def check_trained(model: torch.nn.Module, optimizers: Iterable[Any], remedy: str) -> None:
    """Refuses a table that is not frozen, and that none of a trainer's optimizers has."""
    groups = (group for optimizer in optimizers for group in optimizer.param_groups)
    held = {id(parameter) for group in groups for parameter in group["params"]}
    for module in table_modules([model]):
        if module.weight.requires_grad and id(module._gradient.leaf) not in held:
            problem = f"the trainer's optimizer would not train it; {remedy}, or freeze the module"
            raise FailedPreconditionError(about(module.table.name, problem))

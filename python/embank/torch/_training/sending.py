"""Sending the gradients of a model's tables."""

import torch

from embank import _native
from embank._client import Client
from embank._errors import InvalidArgumentError
from embank._specs import about
from embank.torch._base import TableModule, table_modules, tables_by_gradient
from embank.torch._distributed.ranks import current_ranks
from embank.torch._distributed.team import Team
from embank.torch._idioms import check_step, neighbours
from embank.torch._training.groups import Group, rates_of


class Sender:
    """The tables' half of an `Optimizer`, whose options it takes.

    Attributes:
        modules: Those over a table.
        tables: Each table once, by its gradient.
    """

    def __init__(self, roots: list[torch.nn.Module], synchronous: bool, background: bool) -> None:
        self.modules = table_modules(roots)
        self.tables = tables_by_gradient(self.modules)
        if not self.tables:
            raise InvalidArgumentError("the model has no embank.torch module in it")
        if background:
            self._check_one_client_each()
        self._neighbours = list(neighbours(roots, TableModule))
        self._synchronous = synchronous
        self._background = background
        self._team: Team | None = None

    def send(self, optimizer: torch.optim.Optimizer, groups: list[Group]) -> None:
        """Takes a step, with a group for each table."""
        team = self.current_team()
        for client in {table.client for table in self.tables.values()}:
            client._connection.ready()  # Raises an earlier failure before these gradients are used.
        self._check_idioms()
        rates = [
            rates_of(group, table, gradient)
            for group, (gradient, table) in zip(groups, self.tables.items(), strict=True)
        ]
        sums = [gradient.take() for gradient in self.tables]
        overflowed = bool(vars(optimizer).get("found_inf", False))
        if (scale := vars(optimizer).get("grad_scale")) is not None and not overflowed:
            for scaled in filter(None, sums):
                scaled.scale(1 / float(scale))
        if team is not None:
            sums = team.agree(optimizer, sums, rates, overflowed)
        if overflowed:
            return
        by_client: dict[Client, list[tuple[_native.Table, _native.Gradient, float, float | None]]]
        by_client = {}
        for (gradient, table), summed, own in zip(self.tables.items(), sums, rates, strict=True):
            if summed is not None:
                gradient.steps += 1
                by_client.setdefault(table.client, []).append((table._handle(), summed, *own))
        for client, steps in by_client.items():
            sender = client._connection.ready() if team is None else team.groups[client]._handle()
            if self._background:
                client._connection.pending_write(_native.send_gradients_async(sender, steps))
            else:
                _native.send_gradients(sender, steps)

    def overflowed_anywhere(self, here: bool) -> bool:
        """Every rank calls it, from within its scaler."""
        team = self.current_team()
        return here if team is None else team.any_overflowed(here)

    def current_team(self) -> Team | None:
        """The process group may begin or end during the optimizer's life."""
        ranks = current_ranks() if self._synchronous else None
        if ranks is None:
            self._team = None
        elif self._team is None or self._team.ranks is not ranks:
            self._team = Team(ranks, list(self.tables.values()))
        return self._team

    def flush(self) -> None:
        for client in {table.client for table in self.tables.values()}:
            client.flush()

    def _check_idioms(self) -> None:
        for module, beside in self._neighbours:
            check_step(module, beside)
        if not any(gradient.is_unreached is False for gradient in self.tables):
            for gradient in [one for one in self.tables if one.is_unreached][:1]:
                gradient.warn_once(
                    "it was looked up, but no backward pass has reached it, as happens with "
                    "backward(inputs=…) and autograd.grad; call backward(), or freeze the module"
                )

    def _check_one_client_each(self) -> None:
        """Only the client that sends a background step can order its lookups after it."""
        for module in self.modules:
            if module.table.client is not self.tables[module._gradient].client:
                problem = "with background=True, all modules over it must use one client"
                raise InvalidArgumentError(about(module.table.name, problem))

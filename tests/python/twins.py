"""One model built twice, on PyTorch's own layers and on embank's, and trained on the same data."""

import copy
from dataclasses import dataclass

import torch
from torch import nn

import embank
import embank.torch

ROWS, DIM = 40, 6

OPTIMIZERS = {
    "SGD": {"lr": 0.1},
    # From an accumulator of 0, a gradient that cancels to 1e-8 would move its weight a whole step.
    "Adagrad": {"lr": 0.1, "initial_accumulator_value": 0.01},
    "SparseAdam": {"lr": 0.01, "eps": 1e-3},
}


@dataclass
class Side:
    model: nn.Module
    sparse: torch.optim.Optimizer
    dense: torch.optim.Optimizer
    weights: list  # Parameters or tables.
    remote: bool

    def step(self):
        for optimizer in (self.dense, self.sparse):
            optimizer.step()
            optimizer.zero_grad()


class Twins:
    """`layers` gives each attribute of the model a class name, a table's number and options."""

    def __init__(self, client, optimizer="Adagrad", **layers):
        torch.manual_seed(0)
        settings = OPTIMIZERS[optimizer]
        parameters, tables = [], []
        for number in range(1 + max(number for _, number, _ in layers.values())):
            parameters.append(nn.Parameter(torch.randn(ROWS, DIM)))
            kind = getattr(embank, optimizer)(**settings)
            tables.append(client.create_table(f"t{number}", ROWS, DIM, optimizer=kind))
            tables[-1][:] = parameters[-1]
        local = nn.ModuleDict({"head": nn.Linear(DIM, 1)})
        remote = copy.deepcopy(local)
        for name, (kind, number, options) in layers.items():
            local[name] = getattr(nn, kind)(
                ROWS, DIM, sparse=options.get("mode") != "max", **options
            )
            local[name].weight = parameters[number]
            remote[name] = getattr(embank.torch, kind)(tables[number], **options)

        def dense(model):
            return torch.optim.SGD(model.head.parameters(), lr=0.05)

        theirs = getattr(torch.optim, optimizer)(parameters, **settings)
        self.local = Side(local, theirs, dense(local), parameters, remote=False)
        self.remote = Side(
            remote, embank.torch.Optimizer(remote), dense(remote), tables, remote=True
        )
        self.sides = (self.local, self.remote)

    def train(self, step, steps=30):
        """Calls `step(side)` on each side with the same random numbers, and compares them."""
        before = [weight.detach().clone() for weight in self.local.weights]
        for number in range(steps):
            results = []
            for side in self.sides:
                torch.manual_seed(number)
                results.append(step(side))
            torch.testing.assert_close(results[1], results[0], atol=1e-5, rtol=1e-5)
            self.compare()
        assert not torch.equal(before[0], self.local.weights[0])

    def compare(self):
        ours = [torch.from_numpy(table[:]) for table in self.remote.weights]
        ours += self.remote.model.head.parameters()
        theirs = [*self.local.weights, *self.local.model.head.parameters()]
        torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)


def ids(*shape):
    return torch.randint(ROWS, shape)


def loss_of(model, rows):
    scores = model.head(rows.tanh()).float()
    return (scores - torch.randn(scores.shape)).square().mean()


def descend(side, rows):
    loss_of(side.model, rows).backward()
    side.step()
    return rows.detach()

"""A small model over `nn.Embedding` or over a table, for trainers to run side by side."""

import torch
from torch import nn

import embank
import embank.torch

ROWS, DIM, RATE = 20, 4, 0.2
_RANDOM = torch.Generator().manual_seed(0)
WEIGHTS = torch.randn(ROWS, DIM, generator=_RANDOM)
IDS = torch.randint(ROWS, (48, 3), generator=_RANDOM)
TARGETS = torch.randn(48, generator=_RANDOM)
ADAGRAD = {"lr": RATE, "initial_accumulator_value": 0.1}


def table_in(client, optimizer=None, name="t"):
    """Adagrad by default: it has state, and moves only the rows of the batch, as PyTorch's does."""
    optimizer = optimizer or embank.Adagrad(**ADAGRAD)
    table = client.create_table(name, ROWS, DIM, optimizer=optimizer)
    table[:] = WEIGHTS
    return table


class Net(nn.Module):
    def __init__(self, table=None):
        super().__init__()
        torch.manual_seed(0)
        self.head = nn.Linear(DIM, 1)
        if table is None:
            self.words = nn.Embedding.from_pretrained(WEIGHTS.clone(), freeze=False)
        else:
            self.words = embank.torch.Embedding(table)

    def forward(self, ids, labels):
        scores = self.head(self.words(ids).mean(1).tanh())[:, 0].float()
        return {"loss": (scores - labels).square().mean()}

    def loss(self, step=0):
        batch = slice(8 * step % 48, 8 * step % 48 + 8)
        return self(IDS[batch], TARGETS[batch])["loss"]

    def optimizer(self, owner=None):
        """One, of either kind."""
        dense = torch.optim.Adagrad(self.parameters(), **ADAGRAD)
        if isinstance(self.words, nn.Embedding):
            return dense
        return embank.torch.Optimizer(self if owner is None else owner, dense=dense)

    def values(self):
        local = isinstance(self.words, nn.Embedding)
        rows = self.words.weight if local else torch.from_numpy(self.words.table[:])
        return [one.detach().numpy().copy() for one in (rows, *self.head.parameters())]


def train(net, optimizer, steps, start=0):
    for step in range(start, start + steps):
        optimizer.zero_grad()
        net.loss(step).backward()
        optimizer.step()


def assert_same(ours, theirs, atol=1e-5):
    """Of `Net.values()`, which training must have changed."""
    torch.testing.assert_close(ours, theirs, atol=atol, rtol=0)
    assert abs(theirs[0] - WEIGHTS.numpy()).max() > 10 * atol

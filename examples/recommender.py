"""Trains a two-tower recommender whose tables are in embank, and scores it on held-out ratings.

It predicts the next item that a user rates. The user's tower reads the items rated before; the
item's tower is a row of a table. Each user's last rating is held out.
"""

import argparse
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import embank
import embank.torch
from ratings import Ratings, read_ratings

DIM = 64
HISTORY = 10  # How many earlier items the user's tower reads.
NEGATIVES = 1024
TABLE_RATE = 0.1
PADDING = 0  # Items are numbered from 1.


class TwoTowers(nn.Module):
    """It runs the same on nn.EmbeddingBag and nn.Embedding as on embank's."""

    def __init__(self, history: nn.Module, items: nn.Module) -> None:
        super().__init__()
        self.history = history
        self.items = items
        self.tower = nn.Sequential(nn.Linear(2 * DIM, DIM), nn.Tanh(), nn.Linear(DIM, DIM))

    def forward(self, histories: Tensor, candidates: Tensor) -> Tensor:
        """A score for each user and candidate."""
        both = torch.cat([self.history(histories), self.history(histories[:, -1:])], dim=1)
        scores: Tensor = self.tower(both) @ self.items(candidates).T
        return scores


def build(client: embank.Client | None, rows: int) -> tuple[TwoTowers, torch.optim.Optimizer]:
    """The model and its tables' optimizer: in embank, or without a client in this process."""
    history, items = 0.01 * torch.randn(2, rows, DIM)
    if client is None:
        model = TwoTowers(
            nn.EmbeddingBag.from_pretrained(history, False, sparse=True, padding_idx=PADDING),
            nn.Embedding.from_pretrained(items, False, sparse=True),
        )
        tables = [*model.history.parameters(), *model.items.parameters()]
        return model, torch.optim.Adagrad(tables, lr=TABLE_RATE, initial_accumulator_value=1e-4)

    optimizer = embank.Adagrad(lr=TABLE_RATE, initial_accumulator_value=1e-4)

    def table(name: str, first_values: Tensor) -> embank.Table:
        created = client.create_table(name, rows, DIM, optimizer=optimizer, replace=True)
        created[:] = first_values  # Only so that the two can be compared; tables have initializers.
        return created

    model = TwoTowers(
        embank.torch.EmbeddingBag(table("recommender/history", history), padding_idx=PADDING),
        embank.torch.Embedding(table("recommender/items", items)),
    )
    return model, embank.torch.Optimizer(model)


class Examples:
    """Each rating with the same user's earlier items, split into training and held-out ones."""

    def __init__(self, ratings: Ratings) -> None:
        order = np.argsort(ratings.users, kind="stable")
        self.users = torch.from_numpy(ratings.users[order])
        self.items = torch.from_numpy(ratings.items[order]) + 1
        self.rows = int(ratings.items.max(initial=0)) + 2
        self.first = torch.searchsorted(self.users, self.users)  # Of the same user's ratings.
        positions = torch.arange(len(order))
        last = positions == torch.searchsorted(self.users, self.users, right=True) - 1
        held_out = last & (positions > self.first)
        self.train, self.test = positions[~held_out], positions[held_out]
        self.counts = torch.bincount(self.items[self.train], minlength=self.rows).float()

    def histories(self, positions: Tensor, length: int = HISTORY) -> Tensor:
        earlier = positions[:, None] + torch.arange(-length, 0)
        own = earlier >= self.first[positions, None]
        return torch.where(own, self.items[earlier.clamp(min=0)], PADDING)


def train(
    model: TwoTowers, sparse: torch.optim.Optimizer, examples: Examples, epochs: int, batch: int
) -> None:
    dense = torch.optim.Adam(model.tower.parameters(), lr=3e-3)
    for epoch in range(1, epochs + 1):
        losses = []
        for positions in examples.train[torch.randperm(len(examples.train))].split(batch):
            # A sampled softmax, corrected for how often each candidate is drawn.
            negatives = examples.items[
                examples.train[torch.randint(len(examples.train), [NEGATIVES])]
            ]
            candidates, places = torch.cat([examples.items[positions], negatives]).unique(
                return_inverse=True
            )
            drawn = (examples.counts[candidates] / len(examples.train)).neg().log1p()
            chance = -torch.expm1(drawn * (NEGATIVES + len(positions)))
            scores = model(examples.histories(positions), candidates) - chance.log()
            loss = F.cross_entropy(scores, places[: len(positions)])

            loss.backward()
            dense.step()
            sparse.step()
            dense.zero_grad()
            sparse.zero_grad()
            losses.append(loss.item())
        print(f"epoch {epoch}: loss {np.mean(losses):.5f}", flush=True)


@torch.no_grad()
def recall(score: Callable[[Tensor], Tensor], examples: Examples, k: int) -> float:
    """How often the held-out item is in the best k of all those that the user has not rated."""
    hits = 0
    for positions in examples.test.split(512):
        scores = score(positions).masked_fill(examples.counts == 0, -torch.inf)
        rated = examples.histories(positions, int((positions - examples.first[positions]).max()))
        best = scores.scatter(1, rated, -torch.inf).topk(min(k, examples.rows))
        found = (best.indices == examples.items[positions, None]) & best.values.isfinite()
        hits += int(found.sum())
    return hits / len(examples.test)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratings", type=Path, help="user::item::rating::time, or MovieLens's CSV")
    parser.add_argument("--epochs", type=positive, default=4)
    parser.add_argument("--batch", type=positive, default=512)
    parser.add_argument("-k", "--k", type=positive, default=10, help="of recall@k")
    parser.add_argument("--cluster", help="addresses; by default EMBANK_CLUSTER, or 2 local shards")
    parser.add_argument("--in-process", action="store_true", help="use nn.Embedding, to compare")
    args = parser.parse_args()
    examples = Examples(read_ratings(args.ratings))
    if len(examples.test) == 0:
        raise ValueError(f"{args.ratings}: no user has two ratings, so none can be held out")
    print(
        f"{len(examples.train)} ratings of {examples.rows - 1} items; {len(examples.test)} held out"
    )

    torch.manual_seed(0)
    with ExitStack() as stack:
        client = None
        if not args.in_process:
            addresses = args.cluster or os.environ.get("EMBANK_CLUSTER")
            client = embank.connect(
                addresses or stack.enter_context(embank.LocalCluster(2)).addresses
            )
        model, sparse = build(client, examples.rows)
        train(model, sparse, examples, args.epochs, args.batch)
        everything = torch.arange(examples.rows)
        ours = recall(lambda at: model(examples.histories(at), everything), examples, args.k)
    popular = recall(lambda at: examples.counts.expand(len(at), -1), examples, args.k)
    print(f"recall@{args.k}: two towers {ours:.4f}, most popular {popular:.4f}")


if __name__ == "__main__":
    try:
        main()
    except (embank.Error, EOFError, OSError, ValueError) as error:
        sys.exit(f"recommender: {error}")

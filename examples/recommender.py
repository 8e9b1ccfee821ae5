"""Trains a two-tower recommender whose tables are in embank, and scores it on held-out ratings.

It predicts the next item that a user rates. The user's tower reads the items rated before; the
item's tower is a row of a table. Each user's last rating is held out.

Under torchrun the ranks share each batch. With --checkpoints it goes on from the latest one, so
with `torchrun --max-restarts` it outlives the loss of a rank or a shard.
"""

import argparse
import itertools
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.rendezvous import rendezvous

import embank
import embank.torch
from ratings import Ratings, read_ratings

DIM = 64
HISTORY = 10  # How many earlier items the user's tower reads.
NEGATIVES = 1024
TABLE_RATE = 0.1
PADDING = 0  # Items are numbered from 1.

RANK = int(os.environ.get("RANK", 0))  # torchrun sets both.
RANKS = int(os.environ.get("WORLD_SIZE", 1))

T = TypeVar("T")
Search = Callable[[Tensor, Tensor], Tensor]  # From positions and excluded items to the best items.


class TwoTowers(nn.Module):
    """It runs the same on nn.EmbeddingBag and nn.Embedding as on embank's."""

    def __init__(self, history: nn.Module, items: nn.Module) -> None:
        super().__init__()
        self.history = history
        self.items = items
        self.tower = nn.Sequential(nn.Linear(2 * DIM, DIM), nn.Tanh(), nn.Linear(DIM, DIM))

    def forward(self, histories: Tensor, candidates: Tensor) -> Tensor:
        """A score for each user and candidate."""
        scores: Tensor = self.users(histories) @ self.items(candidates).T
        return scores

    def users(self, histories: Tensor) -> Tensor:
        both = torch.cat([self.history(histories), self.history(histories[:, -1:])], dim=1)
        vectors: Tensor = self.tower(both)
        return vectors


def start_ranks() -> None:
    store, _, _ = next(rendezvous("env://"))
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        # Then the store outlives a restart, with the addresses of the dead ranks in it.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        store = dist.PrefixStore(attempt, store)  # type: ignore[attr-defined]
    dist.init_process_group("gloo", store=store, rank=RANK, world_size=RANKS)


def on_first_rank(work: Callable[[], T]) -> T:
    """The others wait for it, and get its result."""
    results = [work()] if RANK == 0 else [None]
    if RANKS > 1:
        dist.broadcast_object_list(results)
    return results[0]  # type: ignore[return-value]


def say(text: str) -> None:
    if RANK == 0:
        print(text, flush=True)


def build(
    client: embank.Client | None, rows: int, restored: bool
) -> tuple[TwoTowers, torch.optim.Optimizer]:
    """The model and its tables' optimizer: in embank, or without a client in this process."""
    torch.manual_seed(0)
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
        def create() -> None:
            created = client.create_table(name, rows, DIM, optimizer=optimizer, replace=True)
            created[:] = first_values  # Only to compare the two; tables have initializers.

        if not restored:
            on_first_rank(create)
        return client.create_table(name, rows, DIM, optimizer=optimizer, exist_ok=True)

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

    def batches(self, epoch: int, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Positions, and items drawn as negatives: the same on every rank and after a restart."""
        random = torch.Generator().manual_seed(epoch)
        for positions in self.train[torch.randperm(len(self.train), generator=random)].split(size):
            drawn = torch.randint(len(self.train), [NEGATIVES], generator=random)
            yield positions, self.items[self.train[drawn]]

    def histories(self, positions: Tensor, length: int = HISTORY) -> Tensor:
        earlier = positions[:, None] + torch.arange(-length, 0)
        own = earlier >= self.first[positions, None]
        return torch.where(own, self.items[earlier.clamp(min=0)], PADDING)


def loss_of(model: nn.Module, examples: Examples, positions: Tensor, negatives: Tensor) -> Tensor:
    """Of this rank's share of a batch, scaled so that the ranks' mean is the whole batch's loss."""
    # A sampled softmax, corrected for how often each candidate is drawn.
    rated = examples.items[positions]
    candidates, places = torch.cat([rated, negatives]).unique(return_inverse=True)
    drawn = (examples.counts[candidates] / len(examples.train)).neg().log1p()
    chance = -torch.expm1(drawn * (NEGATIVES + len(positions)))
    own = torch.arange(len(positions))[RANK::RANKS]
    scores = model(examples.histories(positions[own]), candidates) - chance.log()
    return F.cross_entropy(scores, places[own], reduction="sum") * (RANKS / len(positions))


def train(client: embank.Client | None, examples: Examples, args: argparse.Namespace) -> TwoTowers:
    latest = args.checkpoints and on_first_rank(lambda: embank.latest_checkpoint(args.checkpoints))
    # Before the model is built, because a cluster that has lost a shard opens no table.
    state = embank.torch.restore_tables(latest, client) if latest and client else None
    towers, sparse = build(client, examples.rows, restored=state is not None)
    dense = torch.optim.Adam(towers.tower.parameters(), lr=3e-3)
    model = nn.parallel.DistributedDataParallel(towers) if RANKS > 1 else towers
    step, total_loss = 0, 0.0

    def save() -> None:
        path = args.checkpoints / f"step-{step}"
        embank.torch.save(path, model, dense, sparse, extra=[step, total_loss], keep_last=2)

    if state is not None:
        step, total_loss = embank.torch.load_state(state, model, dense, sparse)
        say(f"resuming after step {step}")
    elif args.checkpoints:
        save()  # Only a restore heals a cluster, so there must be a checkpoint from the start.

    steps = math.ceil(len(examples.train) / args.batch)  # In an epoch.
    for epoch in range(step // steps + 1, args.epochs + 1):
        for batch in itertools.islice(examples.batches(epoch, args.batch), step % steps, None):
            loss = loss_of(model, examples, *batch)
            loss.backward()
            dense.step()
            sparse.step()
            dense.zero_grad()
            sparse.zero_grad()

            step += 1
            if RANKS > 1:
                dist.all_reduce(loss := loss.detach())
            total_loss += loss.item() / RANKS
            if step % steps == 0:
                say(f"epoch {epoch}: loss {total_loss / steps:.5f}")
                total_loss = 0.0
            if args.checkpoints and (step % args.save_every == 0 or step == steps * args.epochs):
                save()
    return towers


def best_of(scores: Tensor, k: int, excluded: Tensor) -> Tensor:
    """What `Table.nearest` does on the shards, for scores in this process."""
    best = scores.scatter(1, excluded, -torch.inf).topk(min(k, scores.shape[1]))
    return best.indices.masked_fill(best.values.isinf(), -1)


def search_with(model: TwoTowers, examples: Examples, k: int) -> Search:
    def search(positions: Tensor, excluded: Tensor) -> Tensor:
        histories = examples.histories(positions)
        if not isinstance(model.items, embank.torch.Embedding):
            return best_of(model(histories, torch.arange(examples.rows)), k, excluded)
        ids, _ = model.items.table.nearest(model.users(histories), k, exclude=excluded)
        return torch.from_numpy(ids)

    return search


def shrunk(model: TwoTowers, dtype: Any) -> TwoTowers:
    """The model over frozen copies of its tables."""
    history, items = (
        table.copy(f"{table.name}/small", dtype=dtype, optimizer=embank.Frozen(), replace=True)
        for table in cast(list[embank.Table], [model.history.table, model.items.table])
    )
    small = TwoTowers(
        embank.torch.EmbeddingBag(history, padding_idx=PADDING), embank.torch.Embedding(items)
    )
    small.tower = model.tower
    return small


@torch.no_grad()
def recall(search: Search, examples: Examples) -> float:
    """How often the held-out item is among the best of those that the user has not rated."""
    hits, untrained = 0, (examples.counts == 0).nonzero().T
    for positions in examples.test.split(512):
        rated = examples.histories(positions, int((positions - examples.first[positions]).max()))
        best = search(positions, torch.cat([rated, untrained.expand(len(rated), -1)], dim=1))
        hits += int((best == examples.items[positions, None]).sum())
    return hits / len(examples.test)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratings", type=Path, help="user::item::rating::time, or MovieLens's CSV")
    parser.add_argument("--epochs", type=positive, default=4)
    parser.add_argument("--batch", type=positive, default=512, help="over all the ranks")
    parser.add_argument("-k", "--k", type=positive, default=10, help="of recall@k")
    parser.add_argument("--cluster", help="addresses; by default EMBANK_CLUSTER, or 2 local shards")
    parser.add_argument("--in-process", action="store_true", help="use nn.Embedding, to compare")
    parser.add_argument("--checkpoints", type=Path, help="a folder to save to and resume from")
    parser.add_argument("--save-every", type=positive, default=100, metavar="STEPS")
    small = ["bfloat16", "float16", "int8", "float8"]
    parser.add_argument("--dtype", choices=small, nargs="+", default=[], help="also score as these")
    args = parser.parse_args()
    if args.in_process and (args.checkpoints or args.dtype or RANKS > 1):
        parser.error("--in-process takes no --checkpoints, --dtype or several ranks")
    examples = Examples(read_ratings(args.ratings))
    if len(examples.test) == 0:
        raise ValueError(f"{args.ratings}: no user has two ratings, so none can be held out")
    say(
        f"{len(examples.train)} ratings of {examples.rows - 1} items; {len(examples.test)} held out"
    )

    with ExitStack() as stack:
        if RANKS > 1:
            start_ranks()
            stack.callback(dist.destroy_process_group)
        client = None
        if not args.in_process:
            addresses = args.cluster or os.environ.get("EMBANK_CLUSTER")
            client = embank.connect(
                addresses
                or on_first_rank(lambda: stack.enter_context(embank.LocalCluster(2)).addresses),
                pool_on_shards=False,  # The same bits, however a restore deals the rows out.
            )
        model = train(client, examples, args)
        if RANK != 0:
            return
        ours = recall(search_with(model, examples, args.k), examples)
        counts = examples.counts
        popular = recall(lambda at, no: best_of(counts.expand(len(at), -1), args.k, no), examples)
        print(f"recall@{args.k}: two towers {ours:.4f}, most popular {popular:.4f}")
        for dtype in args.dtype:
            small_recall = recall(search_with(shrunk(model, dtype), examples, args.k), examples)
            print(f"recall@{args.k} in {dtype}: {small_recall:.4f}")


if __name__ == "__main__":
    try:
        main()
    except (embank.Error, EOFError, OSError, ValueError) as error:
        sys.exit(f"recommender: {error}")

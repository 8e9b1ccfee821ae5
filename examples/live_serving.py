"""From training, through a live mirror in int8, to each user's best items.

It starts a training cluster, a serving cluster and `embank mirror` between them. The data is made
up: user u likes the items i with i % 20 == u % 20, and halfway all tastes move on by one.
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

import embank

USERS, ITEMS, DIM, TASTES, BATCH = 2_000, 10_000, 32, 20, 4096
USER = 7


def train(users: embank.Table, items: embank.Table, shift: int) -> None:
    """Matrix factorization: half of the pairs are liked, and should score 1; the rest 0."""
    random = np.random.default_rng(shift)
    for _ in range(300):
        who, what = random.integers(USERS, size=BATCH), random.integers(ITEMS, size=BATCH)
        taste = (who + shift) % TASTES
        what[::2] += taste[::2] - what[::2] % TASTES
        user_rows, item_rows = users[who], items[what]
        errors = ((user_rows * item_rows).sum(axis=1) - (what % TASTES == taste))[:, None]
        users.update(who, errors * item_rows)
        items.update(what, errors * user_rows)


@contextmanager
def mirror(source: list[str], target: list[str]) -> Iterator[None]:
    command = [sys.executable, "-m", "embank", "mirror", "--table=users", "--table=items"]
    command += ["--cluster", ",".join(source), "--to", ",".join(target)]
    with subprocess.Popen([*command, "--dtype=int8", "--every=200ms"]) as process:
        try:
            yield
        finally:
            process.terminate()


def best_items(serving: embank.Client, user: int) -> list[int]:
    """All that a server does for one request. It knows nothing of the training cluster."""
    ids, _ = serving.table("items").nearest(serving.table("users")[user], k=5)
    return [int(item) for item in ids]


def main() -> None:
    with embank.LocalCluster(2) as source, embank.LocalCluster(2) as target:
        training, serving = embank.connect(source.addresses), embank.connect(target.addresses)
        users, items = (
            training.create_table(name, rows, DIM, optimizer=embank.Adagrad(lr=0.2))
            for name, rows in [("users", USERS), ("items", ITEMS)]
        )
        with mirror(source.addresses, target.addresses):
            for shift in range(2):
                train(users, items, shift)
                while len(serving.tables()) < 2:  # Each appears once it is whole.
                    time.sleep(0.1)
                time.sleep(1)  # The mirror catches up.
                print(f"user {USER} likes the items that are {USER + shift} modulo {TASTES}")
                print("  best items:", best_items(serving, USER))
        stats = items.stats()
        print(f"{stats.trained_rows:,} of {stats.stored_rows:,} items have been trained")


if __name__ == "__main__":
    main()

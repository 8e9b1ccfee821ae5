"""What a client does in these tests. It runs under either build, so it uses only released names.

The arguments are a job's name and a JSON object of its arguments. It prints the result as JSON.
"""

import hashlib
import json
import select
import sys
from pathlib import Path

import numpy as np

import embank

from ..samples import tables

TIMEOUT = 120

# In the counting tables each trainer has a column, and adds to it in every row at every step.
COUNTERS = {"dense counter": 1024, "growing counter": None}
COUNTED_IDS = np.arange(512)
LAST_STEP_ID = 1000


def create_samples(client, description):
    tables.create(client, tables.described(Path(description)))


def check_samples(client, description):
    tables.check_whole(client, Path(description))


def save(client, path):
    client.save(path, b"extra")


def restore(client, path):
    assert client.restore(path) == b"extra"


def await_fence(client, name):
    """Uses a table, says so, and reads it again once its input closes."""
    table = client.table(name)
    table[[0]]
    print("null", flush=True)
    sys.stdin.read()
    try:
        table[[0]]
    except embank.StaleClientError:
        client.reconnect()
        return float(table[0][0])
    raise AssertionError("a restore has not fenced this client")


def add_shard(client, address):
    return client.add_shards(address)


def remove_shard(client, address):
    return client.remove_shards(address)


def use_data_path(client, folder):
    """Makes the calls that the samples do not, with numbers that float32 holds exactly."""
    size, dim = 40_000, 128  # More than one request carries.
    expected = (np.arange(size * dim, dtype=np.float32) % 61).reshape(size, dim)
    np.save(Path(folder) / "first.npy", expected)
    table, _ = client.import_table("data", Path(folder) / "first.npy", optimizer=embank.SGD(1))

    ids = np.arange(2 * size) * 7 % size
    table.update(ids, np.ones((len(ids), dim)), lr=0.5)
    expected -= 1
    for count in (0, 3, 1000, len(ids)):
        assert np.array_equal(table[ids[:count]], expected[ids[:count]])

    bags, weights = ids[:512].reshape(2, 256), np.full((2, 256), 2)
    pooled = table.lookup_bags(bags, None, "sum", per_sample_weights=weights)
    assert np.array_equal(pooled, 2 * expected[bags].sum(1))
    table.update_bags(bags, None, np.full((2, dim), 256), "mean")
    expected[bags] -= 1

    table.update_async([5], np.ones((1, dim))).result()
    expected[5] -= 1
    with embank.connect(client.addresses, TIMEOUT, wire_dtype="bfloat16") as rounding:
        rounding.table("data").update([6], np.full((1, dim), 1 + 2**-10))
        expected[6] -= 1
        assert np.array_equal(rounding.table("data")[:8], expected[:8])
    table.export(Path(folder) / "last.npy")
    assert np.array_equal(np.load(Path(folder) / "last.npy"), expected)

    keys = client.create_table("keys", None, 1)
    keys[[-1, 2**62]] = 1
    assert (keys.delete([-1, 3]), keys.keys().tolist()) == (1, [2**62])
    client.drop_table("keys")
    try:
        keys[[0]]
    except embank.NotFoundError:
        return client.transports
    raise AssertionError("a dropped table answered")


def count(client, column, rank=None):
    """Adds 1 to `column` until its input closes, and returns the steps and the transports.

    With a `rank` it is one of a group of two, whose mean gradient also adds 1. Rank 0 marks its
    last step in a row that both read, so they stop together.
    """
    counters = [client.table(name) for name in COUNTERS]
    writer = client if rank is None else client.group(f"{column}", rank=rank, world_size=2)
    ids = np.append(COUNTED_IDS, LAST_STEP_ID)
    gradients = np.zeros((len(ids), counters[0].dim))
    gradients[:-1, column] = {None: -1, 0: -0.5, 1: -1.5}[rank]
    steps, transports = 0, set()
    while True:
        if select.select([sys.stdin], [], [], 0.01)[0] and rank != 1:
            gradients[-1, column] = -1
        writer.update_many([(table, ids, gradients) for table in counters])
        steps += 1
        found = client.lookup_many([(table, ids) for table in counters])
        assert all((rows[:-1, column] == steps).all() for rows in found), f"in step {steps}"
        transports.update(client.transports)
        if found[0][-1, column] != 0:
            return {"steps": steps, "transports": sorted(transports)}


def train_bags(client):
    """Trains in PyTorch without pooling on shards, and returns a hash of the tables' bits."""
    import torch

    client = embank.connect(client.addresses, TIMEOUT, pool_on_shards=False)
    a, b = (client.create_table(name, 500, 16, seed=1, replace=True) for name in "ab")
    bag = embank.torch.EmbeddingBag
    model = embank.torch.EmbeddingBagCollection(
        {"sum": bag(a, "sum"), "tied": bag(a, padding_idx=3), "mean": b}
    )
    optimizer, scaler = embank.torch.Optimizer(model), torch.amp.GradScaler("cpu", 3000.0)
    torch.manual_seed(0)
    for step in range(6):
        for _ in range(1 + step % 2):
            features = {name: torch.randint(500, (16, 30)) for name in ("tied", "mean")}
            features["sum"] = (torch.randint(500, (16, 30)), None, torch.rand(16, 30))
            scaler.scale(torch.cat(list(model(features).values()), 1).sin().sum()).backward()
        if step % 3:
            scaler.unscale_(optimizer)
            embank.torch.clip_grad_norm_(model, 1)
        scaler.step(optimizer)
        scaler.update()
    return hashlib.sha256(a[:].tobytes() + b[:].tobytes()).hexdigest()


def main():
    job, arguments = globals()[sys.argv[1]], json.loads(sys.argv[2])
    package = Path(arguments.pop("package"))
    assert Path(embank.__file__).parent == package, f"{embank.__file__} is of another build"
    addresses, transport = arguments.pop("addresses"), arguments.pop("transport")
    with embank.connect(addresses, TIMEOUT, transport) as client:
        print(json.dumps(job(client, **arguments)))


if __name__ == "__main__":
    main()

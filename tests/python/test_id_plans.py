"""A lookup's plan, passed to its update."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import embank
import embank.torch
from conftest import reuses
from embank import _native

IDS = np.array([7, 3, 7, 99, 3, 7])


def ones(count):
    return np.ones((count, 4), np.float32)


def after_descent(*batches):
    """The first column of the `table` fixture after a gradient of 1 for each of these IDs."""
    return (np.arange(100) - np.bincount(np.concatenate(batches), minlength=100)).tolist()


def as_bags(ids):
    return embank.Bags(ids, [0, 9, 9, 40], "sum", per_sample_weights=np.linspace(-1, 1, len(ids)))


@pytest.mark.parametrize("form", [np.asarray, as_bags, lambda ids: ids.reshape(-1, 8).tolist()])
def test_training_with_plans_has_the_bits_of_training_without(client, form):
    runs = []
    for wrap in (lambda batch: batch, embank.IdPlan):
        table = client.create_table("t", 50, 4, seed=1, replace=True)
        random, seen = np.random.default_rng(0), []
        batches = [wrap(form(random.integers(0, 50, 64))) for _ in range(6)]
        ahead = table.prefetch(batches[0])
        for batch, following in zip(batches, [*batches[1:], batches[0]], strict=True):
            seen.append(ahead.result())
            ahead = table.prefetch(following)
            table.update_async(batch, random.standard_normal(seen[-1].shape))
        client.flush()
        runs.append([*seen, table[:]])
    np.testing.assert_equal(*runs)


LOOKUPS = {
    "lookup": lambda table, plan: table.lookup(plan),
    "index": lambda table, plan: table[plan],
    "async": lambda table, plan: table.lookup_async(plan).result(),
    "prefetch": lambda table, plan: table.prefetch(plan).result(),
    "many": lambda table, plan: table.client.lookup_many([(table, plan)])[0],
    "many async": lambda table, plan: table.client.lookup_many_async([(table, plan)]).result()[0],
    "prefetch many": lambda table, plan: table.client.prefetch_many([(table, plan)]).result()[0],
}
UPDATES = {
    "update": lambda table, *item: table.update(*item),
    "async": lambda table, *item: table.update_async(*item).result(),
    "many": lambda table, *item: table.client.update_many([(table, *item)]),
    "many async": lambda table, *item: table.client.update_many_async([(table, *item)]).result(),
    "group": lambda table, *item: table.client.group("g", rank=0, world_size=1).update(
        table, *item
    ),
}


@pytest.mark.parametrize(
    ("lookup", "update"),
    [*((name, "update") for name in LOOKUPS), *(("lookup", name) for name in list(UPDATES)[1:])],
)
def test_an_update_reuses_its_lookups_plan_across_a_prefetch(table, lookup, update):
    plan = embank.IdPlan(IDS)
    assert LOOKUPS[lookup](table, plan)[:, 0].tolist() == IDS.tolist()
    table.prefetch([1, 2]).result()
    assert reuses(plan) == 0
    UPDATES[update](table, plan, ones(6))
    assert reuses(plan) == 1
    assert table[:][:, 0].tolist() == after_descent(IDS)


@pytest.mark.parametrize("changed", [[7, 3, 7, 99, 3, 8], [3, 7, 7, 99, 3, 7], [7, 3, 99], [3], []])
def test_a_plan_follows_ids_that_have_changed(table, changed):
    ids = IDS.tolist()
    plan = embank.IdPlan(ids)
    table.lookup(plan)
    ids[:] = changed
    assert table.lookup(plan)[:, 0].tolist() == changed
    table.update(plan, ones(len(changed)))
    assert table[:][:, 0].tolist() == after_descent(np.array(changed, int))


def test_a_plan_serves_another_table_and_another_cluster(client, table, shards):
    plan = embank.IdPlan(IDS)
    for owner in (client, embank.connect([shards.start(), shards.start()])):
        table.lookup(plan)
        other = owner.create_table("wide", 200, 9, init=embank.Constant(0), optimizer=embank.SGD(1))
        other.update(plan, np.ones((6, 9)))
        assert other[[3, 7, 99, 100]][:, 8].tolist() == [-2, -3, -1, 0]
    with pytest.raises(IndexError, match="ID 99 at position 3"):
        client.create_table("short", 10, 4).lookup(plan)


def test_a_plan_outlives_a_reshard(shards):
    old, new = shards.start(), shards.start()
    client = embank.connect(old)
    table = client.create_table("t", 100, 4, init=embank.Constant(0), optimizer=embank.SGD(lr=1))
    plan = embank.IdPlan(np.arange(200) % 100)
    for change, address in ((embank.Client.add_shards, new), (embank.Client.remove_shards, old)):
        table.lookup(plan)
        change(embank.connect(client.addresses), address)
        table.update(plan, ones(200))
    assert np.unique(table[:]).tolist() == [-4]


def test_threads_may_share_a_plan(table):
    plan = embank.IdPlan(IDS)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: table.update(plan, ones(6)), range(40)))
    assert table[:][:, 0].tolist() == after_descent(*[IDS] * 40)


def test_a_background_call_outlives_its_plan(table):
    for _ in range(20):
        table.update_async(embank.IdPlan(IDS), ones(6))
    table.client.flush()
    assert table[:][:, 0].tolist() == after_descent(*[IDS] * 20)


@pytest.mark.parametrize("copier", [copy.copy, lambda plan: pickle.loads(pickle.dumps(plan))])
def test_a_copy_of_a_plan_has_only_the_batch(table, copier):
    plan = embank.IdPlan(IDS)
    table.lookup(plan), table.lookup(plan)
    copied = copier(plan)
    assert (reuses(plan), reuses(copied)) == (1, 0)
    assert table.lookup(copied)[:, 0].tolist() == IDS.tolist()


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("kind", [embank.torch.Embedding, embank.torch.EmbeddingBag])
def test_a_torch_step_reuses_the_plan_of_its_prefetch(table, monkeypatch, kind, background):
    plans, prefetch_features = [], _native.prefetch_features

    def noting_plans(client, features, concatenate):
        plans.extend(feature.plan for feature in features)
        return prefetch_features(client, features, concatenate)

    monkeypatch.setattr(_native, "prefetch_features", noting_plans)
    module = kind(table)
    optimizer = embank.torch.Optimizer(module, background=background)
    batches = [torch.from_numpy(IDS - step)[:, None] for step in range(4)]  # Bags of one ID.
    module.prefetch(batches[0])
    for step in range(3):
        module.prefetch(batches[step + 1])
        module(batches[step]).sum().backward()
        optimizer.step()
    optimizer.flush()
    assert [plan.reuses for plan in plans] == [2, 2, 2, 0]  # By the sum and by the update.
    assert table[:][:, 0].tolist() == after_descent(IDS, IDS - 1, IDS - 2)


def test_a_plan_stands_for_the_ids_of_bags(client):
    table = client.create_table("bags", 10, 1, init=embank.Constant(1), optimizer=embank.SGD(1))
    plan = embank.IdPlan([4, 5, 5])
    assert table.lookup_bags(plan, [0, 1], "sum").tolist() == [[1], [2]]
    table.update_bags(plan, [0, 1], [[1], [3]], "sum")
    assert table[[4, 5]].tolist() == [[0], [-5]]

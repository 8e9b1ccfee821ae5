"""Pooled gradients and concatenated features, beside nn.EmbeddingBag on dense weights."""

import copy

import pytest
import torch
import torch.distributed as dist
from torch import nn

import embank
import embank.torch
from polling import eventually
from ranks import on_ranks
from watched import Watched

ROWS, SAMPLES, BAG = 3000, 8, 100
# By feature: the table, its dim, the mode, and the IDs in a bag.
FEATURES = {
    "long": ("a", 64, "sum", BAG),
    "one": ("b", 16, "sum", 1),
    "mean": ("c", 32, "mean", BAG),
    "tied": ("a", 64, "sum", 30),
}
DIMS = {table: dim for table, dim, _, _ in FEATURES.values()}
WIDTH = sum(dim for _, dim, _, _ in FEATURES.values())
ADAGRAD = {"lr": 0.1, "initial_accumulator_value": 0.01}


def create_tables(client):
    """Returns their weights."""
    optimizer, init = embank.Adagrad(**ADAGRAD), embank.Normal(0.1)
    tables = {
        name: client.create_table(name, ROWS, dim, optimizer=optimizer, init=init)
        for name, dim in DIMS.items()
    }
    return {name: nn.Parameter(torch.tensor(table[:])) for name, table in tables.items()}


def collection_on(client):
    tables = {name: client.table(name) for name in DIMS}
    return embank.torch.EmbeddingBagCollection(
        {
            name: embank.torch.EmbeddingBag(tables[table], mode)
            for name, (table, _, mode, _) in FEATURES.items()
        }
    )


def batch_of(seed, share=slice(None)):
    random = torch.Generator().manual_seed(seed)
    ids = {
        name: torch.randint(ROWS, (SAMPLES, size), generator=random)[share]
        for name, (*_, size) in FEATURES.items()
    }
    return ids, torch.randn(SAMPLES, WIDTH, generator=random)[share]


def plain_rows(weights, ids):
    bags = [
        nn.functional.embedding_bag(ids[name], weights[table], mode=mode)
        for name, (table, _, mode, _) in FEATURES.items()
    ]
    return torch.cat(bags, 1)


def train(rows_of, optimizer, clip, share=slice(None)):
    """Two passes a step, under a scaler and with clipping. Returns the norms."""
    scaler, norms = torch.amp.GradScaler("cpu", 1024.0), []
    for step in range(3):
        for part in range(2):
            ids, targets = batch_of(2 * step + part, share)
            scaler.scale((rows_of(ids) - targets).square().sum(1).mean()).backward()
        scaler.unscale_(optimizer)
        norms.append(clip().item())
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    return norms


def train_remotely(rank, address, clipper="embank"):
    model = collection_on(embank.connect(address))
    optimizer = embank.torch.Optimizer(model)
    leaves = [group["params"][0] for group in optimizer.param_groups]
    size = SAMPLES // (dist.get_world_size() if dist.is_initialized() else 1)
    clip = {
        "embank": lambda: embank.torch.clip_grad_norm_(model, 5),
        "torch": lambda: nn.utils.clip_grad_norm_(leaves, 5),
    }
    share = slice(rank * size, (rank + 1) * size)
    return train(lambda ids: model(ids, concatenate=True), optimizer, clip[clipper], share)


@pytest.mark.parametrize(("ranks", "clipper"), [(1, "embank"), (1, "torch"), (4, "embank")])
def test_bags_stay_pooled_through_accumulation_a_scaler_and_clipping(shards, ranks, clipper):
    shard = Watched(shards)
    client = embank.connect(shard.address)
    weights = create_tables(client)
    optimizer = torch.optim.Adagrad(weights.values(), **ADAGRAD)
    norms = train(
        lambda ids: plain_rows(weights, ids),
        optimizer,
        lambda: nn.utils.clip_grad_norm_(weights.values(), 5),
    )
    assert min(norms) > 5
    if ranks == 1:
        found = [train_remotely(0, shard.address, clipper)]
    else:
        found = on_ranks(train_remotely, shard.address, size=ranks)
    assert found == [pytest.approx(norms, rel=1e-5)] * ranks
    for name, weight in weights.items():
        torch.testing.assert_close(
            torch.tensor(client.table(name)[:]), weight.detach(), atol=1e-5, rtol=0
        )

    method = "Update" if ranks == 1 else "UpdateTogether"
    eventually(lambda: shard.metric("calls_total", method=method) == 3 * ranks)
    # IDs with their weights, and a row for each bag. A row for each ID would be ten times as much.
    sample_bytes = 12 * sum(size for *_, size in FEATURES.values()) + 4 * WIDTH
    assert shard.metric("request_bytes_total", method=method) < 1.2 * 6 * SAMPLES * sample_bytes


@pytest.fixture
def pooled(client):
    """A leaf with a pooled gradient, the summed rows by ID, and what a step takes off."""
    table = client.create_table("t", ROWS, 64, init=embank.Constant(0), optimizer=embank.SGD(lr=1))
    module = embank.torch.EmbeddingBag(table, "sum")
    optimizer = embank.torch.Optimizer(module)
    ids, gradient = batch_of(0)[0]["long"], torch.arange(SAMPLES * 64.0).reshape(SAMPLES, 64)
    module(ids).backward(gradient)
    dense = torch.zeros(ROWS, 64).index_add(0, ids.flatten(), gradient.repeat_interleave(BAG, 0))
    gradient.zero_()  # The buffer is the program's again.
    order = list(dict.fromkeys(ids.flatten().tolist()))
    (leaf,) = optimizer.param_groups[0]["params"]
    assert leaf.gathered.is_pooled
    return leaf, dense[order], lambda: (optimizer.step(), -torch.tensor(table[order]))[1]


def test_the_grad_that_a_program_reads_is_the_summed_rows(pooled):
    leaf, rows, step = pooled
    grad = leaf.grad
    assert grad is leaf.grad and grad.shape == rows.shape and len(grad) == len(rows)
    assert grad.norm() == rows.norm() and torch.equal(copy.deepcopy(grad), rows)
    assert leaf.gathered.is_pooled
    assert grad.tolist() == grad.numpy().tolist() == rows.tolist() and repr(grad) == repr(rows)
    assert torch.equal(step(), rows) and torch.equal(grad, rows)


def assign(leaf):
    leaf.grad = leaf.grad.clamp(max=99)


def assign_data(leaf):
    leaf.grad.data = leaf.grad.data * 3


def assign_back(leaf):
    earlier = leaf.grad.mul_(2)
    leaf.grad = torch.zeros_like(leaf)
    leaf.grad = earlier


def clear_and_assign_back(leaf):
    earlier = leaf.grad
    del leaf.grad
    leaf.grad = earlier * 2


def blend(leaf):
    earlier = leaf.grad
    leaf.grad = earlier.clamp(max=99)
    leaf.grad = leaf.grad + (earlier - leaf.grad) / 2


def normalize(leaf):
    leaf.grad /= 2 ** leaf.grad.abs().max().log2().ceil()


def multiply(leaf):
    leaf.grad *= 0.5


@pytest.mark.parametrize(
    "change",
    [
        assign_back,
        clear_and_assign_back,
        blend,
        normalize,
        assign,
        assign_data,
        multiply,
        lambda leaf: leaf.grad.div_(4),
        lambda leaf: leaf.grad.zero_(),
        lambda leaf: leaf.grad.mul_(torch.arange(64)),
        lambda leaf: leaf.grad.data.add_(1),
        lambda leaf: leaf.grad[3].neg_(),
        lambda leaf: leaf.grad.numpy().fill(7),
        lambda leaf: torch._foreach_mul_([leaf.grad], 2),
        lambda leaf: nn.utils.clip_grad_value_(leaf, 50),
    ],
)
def test_a_change_to_the_grad_is_a_change_to_the_summed_rows(pooled, change):
    leaf, rows, step = pooled
    twin = nn.Parameter(torch.zeros_like(rows))
    twin.grad = rows.clone()
    change(twin), change(leaf)
    assert torch.equal(step(), twin.grad) and not torch.equal(twin.grad, rows)


def test_the_outputs_of_a_collection_have_backward_passes_of_their_own(client):
    create_tables(client)
    collection = collection_on(client)
    optimizer = embank.torch.Optimizer(collection)
    outputs, reached = collection(batch_of(0)[0]), []
    for name, output in outputs.items():
        output.register_hook(lambda _, name=name: reached.append(name))
    outputs["one"].sum().backward()
    outputs["mean"].sum().backward()
    optimizer.step()
    assert reached == ["one", "mean"]
    assert [client.table(name).step for name in "abc"] == [0, 1, 1]


def test_a_scaler_finds_an_overflow_that_only_the_sum_has_and_none_in_an_empty_bag(client):
    table = client.create_table("t", ROWS, 64, init=embank.Constant(0), optimizer=embank.SGD(lr=1))
    module = embank.torch.EmbeddingBag(table, "sum")
    optimizer, scaler = embank.torch.Optimizer(module), torch.amp.GradScaler("cpu", 2.0)
    ids, offsets = torch.cat([torch.arange(500), torch.tensor([7])]), torch.tensor([0, 500, 501])
    for gradients, scale in [([1e38, 1e38, 0], 1), ([1, 2, torch.nan], 1)]:
        scaler.scale(module(ids, offsets)).backward(torch.tensor(gradients)[:, None].expand(3, 64))
        scaler.step(optimizer)
        scaler.update()
        assert scaler.get_scale() == scale
    assert table[[6, 7, 500]][:, 0].tolist() == [-1, -3, 0] and table.step == 1


@pytest.mark.parametrize("prefetch", [None, True, False])
@pytest.mark.parametrize("on_host", [True, False])
def test_concatenated_features_equal_the_joined_ones(client, monkeypatch, prefetch, on_host):
    device = None if on_host else torch.device("cpu")
    monkeypatch.setattr("embank.torch._lookups.calls.device_for", lambda *_: device)
    weights, model = create_tables(client), collection_on(client)
    ids = dict(reversed(batch_of(0)[0].items()))
    for concatenate in (True, False):
        if prefetch is not None:
            model.prefetch(ids, concatenate=prefetch)
        rows = model(ids, concatenate=concatenate)
        for name, columns in model.columns.items():
            own = rows[:, columns] if concatenate else rows[name].view(-1).view(SAMPLES, -1)
            torch.testing.assert_close(own, plain_rows(weights, ids)[:, columns])


def test_a_frozen_or_unused_feature_takes_no_step_and_a_maximum_can_be_concatenated(client):
    weights = create_tables(client)
    a, b, c = map(client.table, DIMS)
    members = {
        "a": a,
        "b": embank.torch.Embedding(b, freeze=True),
        "c": embank.torch.EmbeddingBag(c, "max"),
    }
    model = embank.torch.EmbeddingBagCollection(members, mode="sum")
    optimizer = embank.torch.Optimizer(model)
    ids = {"a": torch.tensor([[1, 2]]), "b": torch.tensor([3]), "c": torch.tensor([[4, 5]])}
    expected = torch.cat([weights["a"][1:3].sum(0), weights["b"][3], weights["c"][4:6].amax(0)])
    rows = model(ids, concatenate=True)
    assert torch.equal(rows, expected[None])
    rows.relu_().sum().backward()
    optimizer.step()
    assert not model(ids)["b"].requires_grad
    model(ids)["c"].sum().backward()
    optimizer.step()
    assert [table.step for table in (a, b, c)] == [1, 0, 2]


def test_features_that_cannot_be_concatenated_are_named(client):
    create_tables(client)
    model, ids = collection_on(client), batch_of(0)[0]
    with pytest.raises(ValueError, match="'one' has 3 samples, but 'long' has 8"):
        model(ids | {"one": ids["one"][:3]}, concatenate=True)
    with pytest.raises(ValueError, match="lacks 'one', 'mean', 'tied'"):
        model({"long": ids["long"]}, concatenate=True)
    with pytest.raises(IndexError, match=f'"c": ID {ROWS} at position 0'):
        model(ids | {"mean": ids["mean"] * 0 + ROWS}, concatenate=True)
    assert model({name: one[:0] for name, one in ids.items()}, concatenate=True).shape == (0, WIDTH)


def count_messages(rank, addresses):
    module = embank.torch.Embedding(embank.connect(addresses).table("t"))
    optimizer, sent, send = embank.torch.Optimizer(module), [], dist.ProcessGroup.send
    dist.ProcessGroup.send = lambda *arguments: sent.append(1) or send(*arguments)
    module(torch.tensor([9])).sum().backward()
    optimizer.step()
    return len(sent)


def test_a_step_takes_two_messages_for_each_rank_but_the_first(client, table):
    assert on_ranks(count_messages, client.addresses, size=4) == [3, 1, 1, 1]
    assert table[9][0] == 8

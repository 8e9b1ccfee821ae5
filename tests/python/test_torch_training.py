"""Training beside nn.Embedding and nn.EmbeddingBag with PyTorch's own optimizers."""

import pytest
import torch
from torch import nn

import embank.torch
from embank import _native
from twins import OPTIMIZERS, Twins, descend, ids, loss_of

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")

PLAIN = ("Embedding", 0, {})


@pytest.fixture(params=["host", "distinct rows"])
def either_path(request, monkeypatch):
    """The second is the way that IDs on a GPU take."""
    if request.param != "host":
        monkeypatch.setattr(
            "embank.torch._lookups.calls.device_for", lambda *_: torch.device("cpu")
        )


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("padding", [None, 3, -1])
def test_embedding(client, either_path, optimizer, padding):
    twins = Twins(client, optimizer, a=("Embedding", 0, {"padding_idx": padding}))
    twins.train(lambda side: descend(side, side.model.a(ids(8, 5))))


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize("padding", [None, 3])
@pytest.mark.parametrize("last", [False, True])
def test_bags(client, either_path, optimizer, mode, padding, last):
    options = {"mode": mode, "padding_idx": padding, "include_last_offset": last}
    twins = Twins(client, optimizer, a=("EmbeddingBag", 0, options))

    def step(side):
        flat = torch.cat([torch.tensor([3, 3]), ids(28)])  # The first bag is all padding.
        offsets = torch.tensor([0, 2, 2, 9, 20, 30] + [30] * last)
        return descend(side, torch.cat([side.model.a(flat, offsets), side.model.a(ids(4, 7))]))

    twins.train(step, 12)


def test_bags_by_maximum(client):
    twins = Twins(client, "SGD", a=("EmbeddingBag", 0, {"mode": "max", "padding_idx": 3}))
    twins.train(lambda side: descend(side, side.model.a(ids(6, 4))))


@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize("padding", [None, 3])
def test_per_sample_weights_and_their_gradient(client, either_path, learned, padding):
    twins = Twins(client, a=("EmbeddingBag", 0, {"mode": "sum", "padding_idx": padding}))

    def step(side):
        weights = torch.rand(6, 9, requires_grad=learned)
        return descend(side, side.model.a(ids(6, 9), per_sample_weights=weights)), weights.grad

    twins.train(step)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_table_used_twice_shared_and_sometimes_unused(client, optimizer):
    bag = ("EmbeddingBag", 0, {"mode": "mean"})
    twins = Twins(client, optimizer, a=PLAIN, b=bag, c=("Embedding", 1, {}), d=("Embedding", 2, {}))
    used = []

    def step(side):
        model = side.model
        rows = model.a(ids(8)) * model.a(ids(8)) + model.b(ids(8, 3))
        used.append(bool(torch.rand(()) < 0.5))
        model.d(ids(2))  # Looked up, but not part of the loss.
        return descend(side, rows + model.c(ids(8)) if used[-1] else rows)

    twins.train(step)
    assert [table.step for table in twins.remote.weights] == [30, sum(used) // 2, 0]


def test_a_collection_makes_one_round_trip(client, monkeypatch):
    bags = {"a": ("EmbeddingBag", 0, {"mode": "sum"}), "b": ("EmbeddingBag", 1, {"mode": "sum"})}
    twins = Twins(client, **bags, c=PLAIN)
    first, second = twins.remote.weights
    collection = embank.torch.EmbeddingBagCollection(
        {"items": first, "user.id": second, "c": embank.torch.Embedding(first)}, mode="sum"
    )
    twins.remote.sparse = embank.torch.Optimizer(collection)
    calls = []
    for name in ("lookup_features", "send_gradients"):
        call = getattr(_native, name)
        monkeypatch.setattr(_native, name, lambda *all, call=call: calls.append(1) or call(*all))

    def step(side):
        a, b, c = ids(3, 4), (ids(9), torch.tensor([0, 4, 4]), torch.rand(9)), ids(3)
        if side.remote:
            return descend(side, sum(collection({"items": a, "user.id": b, "c": c}).values()))
        return descend(side, side.model.a(a) + side.model.b(*b) + side.model.c(c))

    twins.train(step, 10)
    assert len(calls) == 20
    with pytest.raises(KeyError, match="no feature 'x'"):
        collection({"x": ids(1, 1)})
    assert list(embank.torch.EmbeddingBagCollection([second])({"t1": ids(1, 1)})) == ["t1"]


def test_gradients_accumulate_and_nothing_changes_before_the_step(client):
    twins = Twins(client, a=PLAIN)

    def step(side):
        loss_of(side.model, side.model.a(ids(9))).backward()
        side.sparse.zero_grad()
        batch = ids(9)
        for _ in range(3):
            loss = loss_of(side.model, side.model.a(batch.clone() if not side.remote else batch))
            batch.copy_(ids(9))  # PyTorch's own layer would refuse this.
            loss.backward()
        before = side.weights[0][:]
        before = torch.as_tensor(before).detach().clone()
        side.step()
        return before

    twins.train(step)


def test_a_gradient_buffer_may_be_reused_between_backward_passes(table):
    module, buffer = embank.torch.Embedding(table), torch.ones(1, 4)
    optimizer = embank.torch.Optimizer(module)
    for _ in range(3):
        module(torch.tensor([50])).backward(buffer)
        buffer *= 2
    optimizer.step()
    optimizer.step()
    assert table[50][0] == 50 - 7 and table.step == 1


@pytest.mark.parametrize(
    "schedule",
    [
        lambda optimizer: torch.optim.lr_scheduler.StepLR(optimizer, 4, 0.5),
        lambda optimizer: torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: step / 10),
        lambda optimizer: torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 30),
    ],
)
def test_schedulers(client, schedule):
    twins = Twins(client, "SparseAdam", a=PLAIN)
    schedulers = {side.remote: schedule(side.sparse) for side in twins.sides}

    def step(side):
        descend(side, side.model.a(ids(9)))
        schedulers[side.remote].step()
        return schedulers[side.remote].get_last_lr()

    twins.train(step)


@pytest.mark.parametrize("unscale", [False, True])
def test_autocast_and_a_scaler_whose_overflow_skips_both_steps(client, unscale):
    bag = ("EmbeddingBag", 0, {"mode": "sum"})
    twins = Twins(client, a=PLAIN, b=bag, unused=("Embedding", 1, {}))
    scalers = {side.remote: torch.amp.GradScaler("cpu", 1024.0) for side in twins.sides}
    overflows = []

    def step(side):
        scaler = scalers[side.remote]
        with torch.autocast("cpu", torch.bfloat16):
            rows = side.model.a(ids(9)) + side.model.b(ids(9, 2))
            loss = loss_of(side.model, rows)
        overflows.append(bool(torch.rand(()) < 0.25))
        head = side.model.head.weight.clone()
        scaler.scale(loss * 1e38 if overflows[-1] else loss).backward()
        for optimizer in (side.dense, side.sparse):
            if unscale:
                scaler.unscale_(optimizer)
            scaler.step(optimizer)
        scaler.update()
        side.dense.zero_grad()
        if not side.remote:  # Ours must have dropped what it skipped.
            side.sparse.zero_grad()
        assert torch.equal(head, side.model.head.weight) == overflows[-1]
        return rows.detach(), scaler.get_scale()

    twins.train(step)
    assert twins.remote.weights[0].step == overflows.count(False) // 2 < 30


def test_a_scaler_steps_an_optimizer_whose_tables_were_all_unused(table):
    optimizer = embank.torch.Optimizer(embank.torch.Embedding(table))
    scaler = torch.amp.GradScaler("cpu")
    scaler.scale(torch.ones((), requires_grad=True)).backward()
    scaler.step(optimizer)
    scaler.update()
    assert table.step == 0


def test_a_dense_norm_of_3_and_a_sparse_norm_of_4_make_5(table):
    model = nn.ModuleList([embank.torch.Embedding(table), nn.Linear(1, 1, bias=False)])
    optimizer = embank.torch.Optimizer(model)
    (model[0](torch.tensor([7, 7])).sum() + 3 * model[1].weight.sum()).backward()  # 4 twos.
    assert embank.torch.clip_grad_norm_(model, 2.5) == 5
    optimizer.step()
    assert table[7] == pytest.approx([6] * 4, abs=1e-5)
    assert model[1].weight.grad.item() == pytest.approx(1.5, abs=1e-5)
    assert embank.torch.clip_grad_norm_(model, 9, float("inf")) == pytest.approx(1.5, abs=1e-5)


def test_clipping_over_many_steps(client):
    twins = Twins(client, "SGD", a=PLAIN)
    twins.local.model.a.sparse = False  # PyTorch cannot clip a sparse gradient.

    def step(side):
        loss_of(side.model, side.model.a(ids(60))).backward()
        if side.remote:
            norm = embank.torch.clip_grad_norm_(side.model, 0.3)
        else:
            norm = nn.utils.clip_grad_norm_(side.model.parameters(), 0.3)
        side.step()
        return norm

    twins.train(step)


def test_no_grad_eval_and_a_frozen_table(client):
    twins = Twins(client, a=PLAIN, b=("Embedding", 1, {}), c=("Embedding", 2, {}))
    for side in twins.sides:
        side.model.eval()  # As in PyTorch, this does not stop training.
        side.model.b.requires_grad_(False)
        side.model.c.weight.requires_grad = False

    def step(side):
        with torch.no_grad():
            target = side.model.a(ids(9))
        with torch.inference_mode():
            side.model.a(ids(9))
        frozen = side.model.b(ids(9)) + side.model.c(ids(9))
        assert not target.requires_grad and not frozen.requires_grad
        return descend(side, side.model.a(ids(9)) + target + frozen)

    twins.train(step)
    assert [table.step for table in twins.remote.weights] == [30, 0, 0]


def test_checkpointing_and_other_gradients_do_not_add_to_the_tables(client):
    twins = Twins(client, a=PLAIN)

    def step(side):
        rows = torch.utils.checkpoint.checkpoint(
            lambda batch: side.model.a(batch).sin(), ids(9), use_reentrant=False
        )
        torch.autograd.grad(loss_of(side.model, rows), side.model.head.weight, retain_graph=True)
        return descend(side, rows)

    twins.train(step, 5)


def test_compile(client):
    twins = Twins(client, a=PLAIN, b=("EmbeddingBag", 0, {"mode": "mean"}))

    def forward(model, batch):
        return (model.a(batch).sum(1) + model.a(batch).sum(1) + model.b(batch)).cos()

    compiled = torch.compile(forward)
    twins.train(
        lambda side: descend(side, (compiled if side.remote else forward)(side.model, ids(8, 3)))
    )


@pytest.mark.parametrize("overflowed", ["table", "dense"])
def test_clipping_spreads_no_nan_to_the_optimizer_that_a_scaler_will_step(table, overflowed):
    words, dense = embank.torch.Embedding(table), torch.nn.Linear(1, 1, bias=False)
    model = torch.nn.ModuleList([words, dense])
    optimizers = [embank.torch.Optimizer(model), torch.optim.SGD(dense.parameters(), lr=1)]
    before = dense.weight.item()
    scaler = torch.amp.GradScaler("cpu")
    factors = {"table": 1.0, "dense": 1.0, overflowed: float("nan")}
    loss = words(torch.tensor([1])).sum() * factors["table"] + dense.weight * factors["dense"]
    scaler.scale(loss.sum()).backward()
    for optimizer in optimizers:
        scaler.unscale_(optimizer)
    assert not embank.torch.clip_grad_norm_(model, 1.0).isfinite()
    for optimizer in optimizers:
        scaler.step(optimizer)
    assert (dense.weight.item(), table[1].tolist()) == (before, [1] * 4)

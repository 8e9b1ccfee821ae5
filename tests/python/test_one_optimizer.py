"""`Optimizer(model, dense=…)` beside one of PyTorch's optimizers over the whole model."""

import copy
import os

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

import embank
from nets import IDS, RATE, TARGETS, WEIGHTS, Net, assert_same, table_in, train
from ranks import on_ranks

pytestmark = pytest.mark.filterwarnings('error:table "')


@pytest.fixture
def nets(client):
    return Net(table_in(client)), Net()


def parameters_of(optimizer):
    return [one for group in optimizer.param_groups for one in group["params"]]


@pytest.mark.parametrize(
    "schedule",
    [
        lambda one: lr_scheduler.StepLR(one, 2, 0.5),
        lambda one: lr_scheduler.CosineAnnealingLR(one, 9),
        lambda one: lr_scheduler.OneCycleLR(one, 0.5, total_steps=10, cycle_momentum=False),
        lambda one: lr_scheduler.SequentialLR(
            one, [lr_scheduler.LinearLR(one), lr_scheduler.ExponentialLR(one, 0.8)], [3]
        ),
        lambda one: torch.optim.swa_utils.SWALR(one, 0.01, anneal_epochs=4),
    ],
)
def test_one_scheduler_scaler_clipping_and_zero_grad_cover_both(nets, schedule):
    scales = []
    for net in nets:
        optimizer = net.optimizer()
        scheduler, scaler = schedule(optimizer), torch.amp.GradScaler("cpu", 1024.0)
        for step in range(8):
            net.loss(step + 1).backward()
            (net if step % 2 else optimizer).zero_grad()
            for part in (step, step + 2):
                scaler.scale(net.loss(part)).backward()
            if step in (2, 5):  # An overflow in the table alone, and then in the rest alone.
                overflowing = net.words(IDS[0]) if step == 2 else net.head.bias
                (overflowing.sum() * torch.inf).backward()
            scaler.unscale_(optimizer)
            if step not in (2, 5):
                nn.utils.clip_grad_norm_(parameters_of(optimizer), 0.3)
            scaler.step(optimizer)
            scaler.update()
            scheduler.step()
        scales.append(scaler.get_scale())
    assert scales == [256, 256] and nets[0].words.table.step == 6
    assert_same(*(net.values() for net in nets))


def test_a_nan_in_a_table_is_refused_before_the_dense_weights_move(nets):
    net, before = nets[0], nets[0].values()
    optimizer = net.optimizer()
    (net.loss() + net.words(IDS[0]).sum() * torch.nan).backward()
    with pytest.raises(ValueError, match="not finite"):
        optimizer.step()
    torch.testing.assert_close(net.values(), before, atol=0, rtol=0)


def test_one_state_resumes_both(nets, tmp_path):
    ours, theirs = nets
    optimizers = [net.optimizer() for net in nets]
    for net, optimizer in zip(nets, optimizers, strict=True):
        schedule = lr_scheduler.StepLR(optimizer, 1, 0.5)
        train(net, optimizer, 3)
        schedule.step()
        if net is ours:
            embank.torch.save(tmp_path / "saved", net, optimizer, schedule)
            state = copy.deepcopy(optimizer.state_dict())
        train(net, optimizer, 3, start=3)
    assert [group.get("table") for group in state["param_groups"]] == [None, "t"]
    for by_hand in (False, True):
        optimizer = ours.optimizer()
        parts = ours.optimizer() if by_hand else optimizer
        embank.torch.restore(tmp_path / "saved", ours, parts, lr_scheduler.StepLR(parts, 1))
        if by_hand:
            optimizer.load_state_dict(state)
        train(ours, optimizer, 3, start=3)
        assert_same(ours.values(), theirs.values())
    with pytest.raises(ValueError, match="1 dense parameter groups, but this optimizer has 0"):
        embank.torch.Optimizer(ours).load_state_dict(state)


def test_a_new_optimizer_warns_that_the_tables_keep_their_state(nets, tmp_path):
    net = nets[0]
    train(net, net.optimizer(), 1)
    embank.torch.save(tmp_path / "saved", net)
    embank.torch.restore(tmp_path / "saved", net, weights_only=True)
    train(net, net.optimizer(), 1)
    with pytest.warns(match='table "t": a new optimizer trains it'):
        train(net, net.optimizer(), 1)


def test_groups_can_be_added_and_reloaded_through_either_optimizer(nets):
    for net in nets:
        first = [one for one in net.parameters() if one is not net.head.bias]
        optimizer = dense = torch.optim.Adagrad(first, RATE, initial_accumulator_value=0.1)
        if net is nets[0]:
            optimizer = embank.torch.Optimizer(net, dense=dense)
        optimizer.add_param_group({"params": [net.head.bias], "lr": 0.01})
        dense.load_state_dict(dense.state_dict())
        optimizer.param_groups[-1]["lr"] = 0.5
        train(net, optimizer, 2)
        optimizer.param_groups = [{**group, "lr": 0.05} for group in optimizer.param_groups]
        train(net, optimizer, 4)
    assert_same(*(net.values() for net in nets))


def test_hooks_closures_and_the_dense_optimizers_own_methods_work(nets):
    net, calls = nets[0], []
    optimizer = net.optimizer()
    optimizer.dense.eval = lambda: "its own"
    optimizer.register_step_post_hook(lambda *_: calls.append("step"))
    optimizer.register_state_dict_post_hook(lambda _, state: {**state, "mine": 1})
    optimizer.register_load_state_dict_pre_hook(lambda _, state: calls.append(state["mine"]))
    assert optimizer.step(lambda: net.loss().backward() or 7) == 7
    optimizer.load_state_dict(optimizer.state_dict())
    assert (calls, optimizer.eval(), net.words.table.step) == (["step", 1], "its own", 1)


@pytest.mark.parametrize(
    ("dense", "message"),
    [
        (lambda net: torch.optim.LBFGS(net.parameters()), "several times in a step"),
        (lambda net: net.parameters(), "not a generator"),
        (lambda net: embank.torch.Optimizer(net), "only parameters"),
        (lambda net: object.__new__(torch.optim.SGD), "only wraps other optimizers"),
    ],
)
def test_a_dense_optimizer_that_cannot_work_is_refused(nets, dense, message):
    with pytest.raises(embank.Error, match=message):
        embank.torch.Optimizer(nets[0], dense=dense(nets[0]))


@pytest.mark.parametrize("dense", [None, torch.optim.AdamW, torch.optim.SGD])
@pytest.mark.parametrize(
    "cycle",
    [
        lambda one: lr_scheduler.OneCycleLR(one, 0.1, total_steps=12, base_momentum=0.3),
        lambda one: lr_scheduler.CyclicLR(one, 0.01, 0.1, 3, base_momentum=0.3),
    ],
)
def test_a_cycle_drives_beta1_as_it_does_pytorchs_sparse_adam(client, dense, cycle):
    ours = embank.torch.Embedding(table_in(client, embank.SparseAdam(eps=1e-3)))
    theirs = nn.Embedding.from_pretrained(WEIGHTS.clone(), freeze=False, sparse=True)
    dense = dense and dense([nn.Parameter(torch.ones(1))])
    optimizers = (
        embank.torch.Optimizer(ours, dense=dense),
        torch.optim.SparseAdam(theirs.parameters(), eps=1e-3),
    )
    for module, optimizer in zip((ours, theirs), optimizers, strict=True):
        schedule = cycle(optimizer)
        for step in range(10):
            optimizer.zero_grad()
            (module(IDS[step : step + 8]).sin().sum((1, 2)) * TARGETS[:8]).sum().backward()
            optimizer.step()
            schedule.step()
    assert_same([ours.table[:]], [theirs.weight.detach().numpy()])


def test_an_update_carries_beta1_on_every_path(client):
    tables = [table_in(client, embank.SparseAdam(1, (0.9, 0.5)), name) for name in "abcd"]
    group = client.group("g", rank=0, world_size=1)
    ones = np.ones((1, 4))
    client.update_many([(table, [0], ones) for table in tables])
    tables[0].update([0], -ones, beta1=0)
    tables[1].update_async([0], -ones, beta1=0).result()
    client.update_many([(tables[2], embank.Bags([0], [0], "sum"), -ones)], beta1=0)
    group.update(tables[3], [0], -ones, beta1=0)
    for table in tables:  # Without momentum, the second step undoes the first.
        np.testing.assert_allclose(table[0], WEIGHTS[0], atol=1e-6)
    for beta1 in (1, -0.1, np.nan):
        with pytest.raises(ValueError, match='table "a": beta1 must be at least 0 and below 1'):
            tables[0].update([0], ones, beta1=beta1)
    with pytest.raises(ValueError, match="beta1 is for an optimizer with betas"):
        table_in(client).update([0], ones, beta1=0.5)
    assert tables[0].step == 2


@pytest.mark.parametrize(
    ("kind", "setting", "named"),
    [
        (embank.SparseAdam(), {"weight_decay": 0.1}, "weight_decay"),
        (embank.SparseAdam(), {"betas": (0.9, 0.5)}, "beta2"),
        (embank.Adagrad(), {"maximize": True}, "maximize"),
        (embank.SGD(), {"momentum": 0.9}, "momentum"),
    ],
)
def test_a_setting_that_a_step_cannot_carry_warns(client, kind, setting, named):
    net = Net(table_in(client, kind))
    optimizer = net.optimizer()
    optimizer.param_groups[1].update(setting)
    with pytest.warns(match=f'table "t": its group\'s {named} has no effect'):
        train(net, optimizer, 1)


def _with_a_scaler(rank, addresses, clip):
    net = Net(embank.connect(addresses).table("t"))
    model = nn.parallel.DistributedDataParallel(net)
    optimizer, scaler = net.optimizer(model), torch.amp.GradScaler("cpu", 1024.0)
    for step in range(4):
        optimizer.zero_grad()
        own = slice(8 * step + 4 * rank, 8 * step + 4 * rank + 4)
        scaler.scale(model(IDS[own], TARGETS[own])["loss"]).backward()
        if (step, rank) == (1, 1):
            (net.words(IDS[0]).sum() * torch.inf).backward()
        scaler.unscale_(optimizer)
        if clip is not None:
            getattr(embank.torch, clip)(model, 0.02)
        scaler.step(optimizer)
        scaler.update()
    return scaler.get_scale(), net.values()


@pytest.mark.parametrize("clip", [None, "clip_grad_norm_", "clip_grad_value_"])
def test_an_overflow_in_one_ranks_table_skips_everything_on_all(cluster, nets, clip):
    theirs, optimizer = nets[1], nets[1].optimizer()
    for step in (0, 2, 3):
        optimizer.zero_grad()
        theirs.loss(step).backward()
        if clip is not None:
            getattr(nn.utils, clip)(theirs.parameters(), 0.02)
        optimizer.step()
    for scale, values in on_ranks(_with_a_scaler, cluster.addresses, clip):
        assert scale == 512
        assert_same(values, theirs.values())


def _clipping_alone(rank, addresses):
    net = Net(embank.connect(addresses).table("t"))
    optimizer = net.optimizer()
    net.loss(rank).backward()
    nn.utils.clip_grad_norm_(parameters_of(optimizer), 1.0)


def test_ranks_may_not_clip_their_own_gradients(cluster, nets):
    for error in on_ranks(_clipping_alone, cluster.addresses):
        assert "would clip this rank's gradient" in str(error)


def _without_gloo(rank, addresses):
    os.environ["GLOO_SOCKET_IFNAME"] = "absent0"
    Net(embank.connect(addresses).table("t")).optimizer()


def test_ranks_that_gloo_cannot_join_are_told_what_to_set(cluster, nets):
    for error in on_ranks(_without_gloo, cluster.addresses):
        assert isinstance(error, ConnectionError) and "set GLOO_SOCKET_IFNAME" in str(error)

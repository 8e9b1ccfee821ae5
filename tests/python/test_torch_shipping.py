"""Compiling, exporting, and copies with the rows inside."""

import gc
import io
import os

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import embank
from conftest import ROOT, output_of, python
from embank.torch._lookups import operators
from nets import ADAGRAD, DIM, IDS, TARGETS, WEIGHTS, Net, assert_same, table_in, train
from twins import Twins, descend, ids

pytestmark = pytest.mark.filterwarnings('error:table "')


@pytest.fixture(autouse=True)
def forget_graphs():
    torch.compiler.reset()


@pytest.fixture
def net(client):
    return Net(table_in(client))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_whole_graph_trains_at_any_batch_size(net, backend):
    theirs = Net()
    for one, model in (
        (net, torch.compile(net, fullgraph=True, backend=backend, dynamic=True)),
        (theirs, theirs),
    ):
        optimizer = one.optimizer(model)
        for size in (8, 5, 11):
            optimizer.zero_grad()
            losses = [model(IDS[at : at + size], TARGETS[at : at + size])["loss"] for at in (0, 9)]
            sum(losses).backward()
            optimizer.step()
    assert_same(net.values(), theirs.values())
    del losses
    gc.collect()
    assert not operators._sources


def test_a_graph_counts_equal_lookups_twice_and_only_the_gradients_asked_for(net):
    def loss(model):
        return model.head(model.words(IDS) + model.words(IDS)).tanh().mean()

    nets = net, Net()
    for one, run in zip(
        nets, (torch.compile(loss, fullgraph=True, backend="aot_eager"), loss), strict=True
    ):
        optimizer = one.optimizer()
        torch.autograd.grad(run(one), one.head.weight)
        run(one).backward(inputs=[one.head.bias])
        run(one).backward()
        optimizer.step()
    assert_same(*(one.values() for one in nets))


def test_an_exported_program_that_has_lost_its_gradient_warns(net):
    program = torch.export.export(net, (IDS, TARGETS))
    torch.compile(program.module(), backend="aot_eager")(IDS, TARGETS)["loss"].backward()
    with pytest.warns(match='table "t": it was looked up, but no backward pass'):
        net.optimizer().step()


@pytest.mark.parametrize("padding_idx", [None, 3])
@pytest.mark.parametrize(
    ("mode", "form"),
    [
        ("sum", "weights"),
        ("sum", "learnt"),
        ("mean", "last"),
        ("mean", "2-D"),
        ("max", "last"),
        ("max", "2-D"),
    ],
)
def test_compiled_bags_match(client, mode, form, padding_idx):
    options = {"mode": mode, "padding_idx": padding_idx, "include_last_offset": form == "last"}
    twins = Twins(client, bags=("EmbeddingBag", 0, options))
    compiled = torch.compile(twins.remote.model.bags, fullgraph=True, backend="aot_eager")

    def step(side):
        weights = torch.rand(30, requires_grad=form == "learnt") if mode == "sum" else None
        offsets = torch.tensor([0, 4, 4, 19, 30] if form == "last" else [0, 4, 4, 19])
        arguments = (ids(6, 5),) if form == "2-D" else (ids(30), offsets, weights)
        rows = descend(side, (compiled if side.remote else side.model.bags)(*arguments))
        return rows, weights.grad if form == "learnt" else None

    twins.train(step, steps=6)


@pytest.mark.parametrize("concatenate", [False, True])
def test_a_compiled_collection_matches_its_local_copy(client, concatenate):
    tables = [table_in(client, name=name) for name in "abc"]
    frozen = embank.torch.EmbeddingBag(tables[2], freeze=True)
    members = {
        "x": tables[0],
        "y": embank.torch.Embedding(tables[1]),
        "x.2": tables[0],
        "z": frozen,
    }
    ours = embank.torch.EmbeddingBagCollection(members)
    theirs = embank.torch.to_local(ours)
    batch = {"x": IDS[:3], "y": IDS[3], "x.2": (IDS[4], torch.tensor([0, 1, 1])), "z": IDS[5:8]}

    def loss(model):
        rows = model(batch, concatenate=concatenate)
        return (rows if concatenate else rows["x"] * rows["x.2"] * rows["z"]).sin().sum()

    ours.prefetch(batch, concatenate=concatenate)
    torch.compile(loss, fullgraph=True, backend="aot_eager")(ours).backward()
    assert not ours["x"]._prefetched._waiting
    embank.torch.Optimizer(ours).step()
    loss(theirs).backward()
    torch.optim.Adagrad(theirs.parameters(), **ADAGRAD).step()
    assert [table.step for table in tables] == [1, concatenate, 0]
    assert_same(
        [table[:] for table in tables], [theirs[name].weight.detach().numpy() for name in "xyz"]
    )


def test_a_compiled_model_follows_a_freeze_and_is_not_compiled_again_for_another_table(client, net):
    compiled = torch.compile(net, fullgraph=True, backend="aot_eager")
    optimizer = net.optimizer()
    for trains in (True, False, True):
        net.words.requires_grad_(trains)
        compiled(IDS, TARGETS)["loss"].backward()
        optimizer.step()
    assert net.words.table.step == 2
    other = Net(table_in(client, name="u"))
    other.optimizer()
    with torch.compiler.set_stance("fail_on_recompile"):
        loss = torch.compile(other, fullgraph=True, backend="aot_eager")(IDS, TARGETS)["loss"]
    torch.testing.assert_close(loss, Net()(IDS, TARGETS)["loss"])
    with pytest.raises(IndexError, match='table "t": ID 20 at position 0'):
        compiled(torch.full_like(IDS, 20), TARGETS)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_follows_its_input_and_the_rows_and_trains(net, strict):
    batch = {0: torch.export.Dim("batch")}
    exported = torch.export.export(
        net, (IDS[:4], TARGETS[:4]), dynamic_shapes=(batch, batch), strict=strict
    )
    nets = net, Net()
    for one, model in zip(nets, (exported.module(), nets[1]), strict=True):
        optimizer = one.optimizer()
        for size in (8, 5):
            optimizer.zero_grad()
            model(IDS[-size:], TARGETS[-size:])["loss"].backward()
            optimizer.step()
    assert_same(*(one.values() for one in nets))


LOAD = """
    import sys, torch, embank.torch
    print(torch.export.load(sys.argv[1]).module()(torch.tensor([[7, 1], [2, 2]])).tolist())
"""


def test_an_exported_program_runs_in_another_process(cluster, table, tmp_path):
    bags = embank.torch.EmbeddingBag(table, "mean")
    torch.export.save(torch.export.export(bags, (IDS[:2, :2],)), tmp_path / "bags.pt2")
    stored = ROOT / "tests/golden/exported-1.pt2"  # The same, from shards that have gone.
    environment = {**os.environ, "EMBANK_CLUSTER": cluster.addresses[0]}
    for process in (python(LOAD, tmp_path / "bags.pt2"), python(LOAD, stored, env=environment)):
        assert output_of(process) == f"{[[4.0] * 4, [2.0] * 4]}\n"


def test_make_fx_follows_the_ids(table):
    from torch.fx.experimental.proxy_tensor import make_fx

    traced = make_fx(embank.torch.Embedding(table, freeze=True))(torch.tensor([1]))
    assert traced(torch.tensor([7])).tolist() == [[7] * 4]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "ship",
    [
        lambda model: torch.jit.trace(model, IDS),
        lambda model: torch.jit.script(model),
        lambda model: torch.onnx.export(model, (IDS,), io.BytesIO(), dynamo=False),
        lambda model: torch.onnx.export(model.eval(), (IDS,), dynamo=True),
    ],
)
def test_what_cannot_call_the_shards_refuses_and_names_to_local(table, ship):
    with pytest.raises(RuntimeError, match=r'table "t": .*embank\.torch\.to_local'):
        ship(nn.Sequential(embank.torch.Embedding(table), nn.Linear(4, 1)))


class Ranker(nn.Module):
    def __init__(self, words, users):
        super().__init__()
        self.user = embank.torch.Embedding(users, padding_idx=0)
        self.features = embank.torch.EmbeddingBagCollection({"a": words, "b": words}, "sum")
        self.head = nn.Linear(3 * DIM, 1)

    def forward(self, ids):
        bags = self.features({"a": ids, "b": ids[:, :2]}, concatenate=True)
        return self.head(torch.cat([bags, self.user(ids[:, 0])], 1))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("dynamo", [False, True])
def test_a_local_copy_runs_in_onnxruntime(client, dynamo, tmp_path):
    model = Ranker(table_in(client), table_in(client, name="users")).eval()
    local = embank.torch.to_local(torch.compile(model))
    expected = model(IDS[8:16]).detach()
    for name in ("t", "users"):
        client.drop_table(name)
    torch.onnx.export(local, (IDS[:8],), tmp_path / "m.onnx", input_names=["ids"], dynamo=dynamo)
    (result,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(
        None, {"ids": IDS[8:16].numpy()}
    )
    np.testing.assert_allclose(result, expected, atol=1e-6)
    assert local.features["a"].weight is local.features["b"].weight
    assert (type(local.user), local.user.padding_idx, local.user.training) == (
        nn.Embedding,
        0,
        False,
    )


def test_a_local_copy_stays_as_it_was(net):
    net.words.register_forward_hook(lambda _, inputs, rows: 2 * rows)
    optimizer = embank.torch.Optimizer(net, background=True)
    train(net, optimizer, 2)
    local, loss = embank.torch.to_local(net), net.loss()
    train(net, optimizer, 2)
    assert local.loss() == loss != net.loss()
    assert not torch.equal(local.words.weight, WEIGHTS)


def test_a_table_that_no_local_layer_could_hold_is_refused(client):
    with pytest.raises(ValueError, match='table "keys": any key'):
        embank.torch.to_local(embank.torch.Embedding(client.create_table("keys", None, 4)))
    with pytest.raises(MemoryError, match=r'table "huge": its rows take 16384.0 GiB'):
        embank.torch.to_local(
            embank.torch.Embedding(client.create_table("huge", 2**40, 4, grow=True))
        )

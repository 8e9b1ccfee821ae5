"""The modules as objects: state, copies, and what they refuse."""

import copy
import io

import numpy as np
import pytest
import torch
from torch import nn

import embank
from conftest import frozen
from embank.torch import Embedding, EmbeddingBag, Optimizer


def test_state_copies_and_moves_need_no_shard(cluster, client, table):
    handle = embank.connect(cluster.addresses, timeout=1).table("t")
    model = nn.Sequential(Embedding(handle), nn.Linear(4, 1))
    model(torch.tensor([1])).sum().backward()
    with frozen(cluster.pids[0]), frozen(cluster.pids[1]), frozen(cluster.pids[2]):
        assert list(model.state_dict()) == ["0.table_id", "0.table_step", "1.weight", "1.bias"]
        model.load_state_dict(model.state_dict())
        twin = copy.deepcopy(model).to("cpu", torch.float64)
        saved = io.BytesIO()
        torch.save(model, saved)
        assert "'t', 100, 4" in repr(model)
    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    table[9] = 0.5
    assert twin[0](torch.tensor(9)).dtype == torch.float64
    assert twin[0](torch.tensor(9)).tolist() == loaded[0](torch.tensor(9)).tolist() == [0.5] * 4
    twin[0].requires_grad_(False)
    assert model[0].weight.requires_grad


def test_the_state_of_an_nn_embedding_loads_into_the_table(table):
    old = nn.Sequential(nn.Embedding(100, 4))
    model = nn.Sequential(Embedding(table))
    model.load_state_dict(old.state_dict())
    assert np.array_equal(table[:], old[0].weight.detach())
    with pytest.raises(ValueError, match=r"0.weight is \(99, 4\)"):
        model.load_state_dict({"0.weight": torch.zeros(99, 4)})


def test_the_optimizers_state_carries_its_rates(table):
    first, second = Optimizer(Embedding(table), lr=0.125), Optimizer(Embedding(table))
    assert second.param_groups[0]["lr"] == 1
    second.load_state_dict(first.state_dict())
    module = Embedding(table)
    module(torch.tensor([8])).sum().backward()
    second.step()
    assert table[8][0] == 7.875


def test_from_pretrained(client):
    weights = torch.randn(30, 3)
    module = Embedding.from_pretrained(weights, client, "e", padding_idx=2)
    assert torch.equal(module(torch.arange(30)), weights) and not module.weight.requires_grad
    bag = EmbeddingBag.from_pretrained(
        weights.numpy(), client, "b", freeze=False, optimizer=embank.SGD(lr=1), mode="sum"
    )
    optimizer = Optimizer(bag)
    bag(torch.tensor([[4, 4]])).sum().backward()
    optimizer.step()
    assert np.array_equal(bag.table[4], weights[4] - 2)

    with pytest.raises(ValueError, match="padding_idx 30"):
        Embedding.from_pretrained(weights, client, "e", replace=True, padding_idx=30)
    spoilt = weights.clone()
    spoilt[29, 1] = torch.nan
    with pytest.raises(ValueError, match="nan in row 29"):
        Embedding.from_pretrained(spoilt, client, "e", replace=True)
    assert np.array_equal(module.table[:], weights)


def test_a_nan_gradient_changes_nothing_and_is_not_sent_again(table):
    module = Embedding(table)
    optimizer = Optimizer(module)
    (module(torch.tensor([1, 2])) * torch.tensor([[1], [torch.nan]])).sum().backward()
    with pytest.raises(ValueError, match=r"NaN .*\(ID 2\)"):
        optimizer.step()
    optimizer.step()
    assert table[1][0] == 1 and table.step == 0


@pytest.mark.parametrize("options", [{}, {"padding_idx": 0}, {"mode": "max"}])
def test_bad_input_is_named_where_it_was(table, options):
    bag, flat = EmbeddingBag(table, **options), torch.tensor([0, 0, 5])
    with pytest.raises(IndexError, match="ID 100 at position 2"):
        bag(torch.tensor([[0, 0, 100]]))
    with pytest.raises(TypeError, match="integers"):
        bag(torch.ones(1, 2))
    for offsets, message in [([1], "start at 0"), ([0, 4], "reach 4"), ([0, 2, 1], "position 2")]:
        with pytest.raises(ValueError, match=message):
            bag(flat, torch.tensor(offsets))
    with pytest.raises(ValueError, match="need the mode"):
        bag(flat, torch.tensor([0]), torch.ones(3))


def test_an_empty_batch_is_still_a_step(table):
    module, bag = Embedding(table), EmbeddingBag(table)
    optimizer, nothing = Optimizer([module, bag]), torch.zeros(0, dtype=torch.int64)
    rows, bags = module(nothing), bag(nothing, torch.tensor([0, 0]))
    assert rows.shape == (0, 4) and bags.tolist() == [[0] * 4] * 2
    (rows.sum() + bags.sum()).backward()
    optimizer.step()
    assert table.step == 1


def test_common_mistakes_get_advice(table):
    module = Embedding(table)
    with pytest.raises(TypeError, match="not its parameters"):
        Optimizer(nn.Linear(1, 1).parameters())
    with pytest.raises(ValueError, match=r"no embank\.torch module"):
        Optimizer(nn.Linear(1, 1))
    with pytest.raises(TypeError, match="create_table"):
        Embedding(100, 4)
    with pytest.raises(AttributeError, match=r"table\.assign"):
        module.weight.data = torch.zeros(100, 4)
    with pytest.warns(match="not being trained"):
        for _ in range(2):
            module(torch.tensor([1])).sum().backward()

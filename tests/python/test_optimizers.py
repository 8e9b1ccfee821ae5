"""Decay, clipping and the newer optimizers, against PyTorch and FBGEMM's published formulas."""

import numpy as np
import pytest
import torch

import embank
import embank.torch
from conftest import ROOT

ROWS, DIM = 6, 21
IDS = np.array([0, 1, 2, 3, 4, 5, 1, 1, 4])  # Every row, some of them more than once.
FIRST = np.random.default_rng(0).normal(size=(ROWS, DIM)).astype(np.float32)
GRADIENTS = np.random.default_rng(1).normal(size=(8, len(IDS), DIM)).astype(np.float32)


def trained(client, optimizer):
    table = client.create_table("t", ROWS, DIM, optimizer=optimizer, replace=True)
    table[np.arange(ROWS)] = FIRST
    for gradients in GRADIENTS:
        table.update(IDS, gradients)
    return table[np.arange(ROWS)]


def summed(gradients, max_norm):
    """PyTorch's renorm clips each row."""
    rows = torch.zeros(ROWS, DIM).index_add_(0, torch.tensor(IDS), torch.tensor(gradients))
    return rows.renorm(2, 0, max_norm) if max_norm else rows


@pytest.mark.parametrize("max_norm", [0, 5])
@pytest.mark.parametrize("kind", ["SGD", "Adagrad"])
def test_decay_follows_clipping_as_in_pytorch(client, kind, max_norm):
    weight = torch.nn.Parameter(torch.tensor(FIRST))
    theirs = getattr(torch.optim, kind)([weight], lr=0.1, weight_decay=0.3)
    for gradients in GRADIENTS:
        weight.grad = summed(gradients, max_norm)
        theirs.step()
    ours = getattr(embank, kind)(lr=0.1, weight_decay=0.3, max_grad_norm=max_norm)
    np.testing.assert_allclose(trained(client, ours), weight.detach(), atol=2e-6)


def test_sparse_adam_clips(client):
    weight = torch.nn.Parameter(torch.tensor(FIRST))
    theirs = torch.optim.SparseAdam([weight], lr=0.1)
    for gradients in GRADIENTS:
        weight.grad = summed(gradients, 5).to_sparse(1)
        theirs.step()
    ours = trained(client, embank.SparseAdam(0.1, max_grad_norm=5))
    np.testing.assert_allclose(ours, weight.detach(), atol=2e-6)


def test_row_wise_adagrad_decays_as_fbgemms_l2_mode(client):
    w, s = FIRST.astype(np.float64), np.zeros((ROWS, 1))
    for gradients in GRADIENTS:
        g = summed(gradients, 5).numpy()
        s += ((g + 0.3 * w) ** 2).mean(1, keepdims=True)
        multiplier = 0.1 / (np.sqrt(s) + 1e-8)
        w = (1 - multiplier * 0.3) * w - multiplier * g
    ours = embank.RowWiseAdagrad(0.1, weight_decay=0.3, max_grad_norm=5)
    np.testing.assert_allclose(trained(client, ours), w, atol=2e-6)


@pytest.mark.parametrize(("decay", "max_norm"), [(0, 0), (0.3, 5)])
def test_row_wise_adam_is_fbgemms_partial_row_wise_adam(client, decay, max_norm):
    w, m, v = FIRST.astype(np.float64), 0, 0
    for t, gradients in enumerate(GRADIENTS, 1):
        g = summed(gradients, max_norm).numpy()
        m = 0.8 * m + 0.2 * g
        v = 0.95 * v + 0.05 * (g**2).mean(1, keepdims=True)
        w = w - 0.1 * (m / (1 - 0.8**t) / (np.sqrt(v / (1 - 0.95**t)) + 0.01) + decay * w)
    ours = embank.RowWiseAdam(0.1, (0.8, 0.95), 0.01, decay, max_norm)
    np.testing.assert_allclose(trained(client, ours), w, atol=2e-6)
    assert embank.plan(1000, 64, optimizer=ours)["row_bytes"] == 8 * 64 + 4


def test_a_scheduler_cycles_row_wise_adams_beta1(client):
    """With one weight in a row it is Adam."""
    table = client.create_table("t", 3, 1, optimizer=embank.RowWiseAdam())
    ours = embank.torch.Embedding(table)
    theirs = torch.nn.Embedding.from_pretrained(torch.tensor(table[[0, 1, 2]]), freeze=False)
    optimizers = embank.torch.Optimizer(ours), torch.optim.Adam(theirs.parameters())
    for model, optimizer in zip((ours, theirs), optimizers, strict=True):
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=10)
        for _ in range(9):
            optimizer.zero_grad()
            (model(torch.arange(3)) - 1).square().sum().backward()
            optimizer.step()
            schedule.step()
    np.testing.assert_allclose(table[[0, 1, 2]], theirs.weight.detach(), atol=1e-6)


def test_decay_reaches_a_named_row_once_and_no_other(client):
    optimizer = embank.SGD(0.5, weight_decay=0.5)
    table = client.create_table("t", 3, 1, init=embank.Constant(8), optimizer=optimizer)
    client.update_many([(table, [1, 1], [[0], [0]]), (table, [1], [[0]])])
    assert table[[0, 1, 2]].ravel().tolist() == [8, 6, 8]


def test_a_gradient_whose_square_overflows_is_clipped(client):
    optimizer = embank.SGD(1, max_grad_norm=5)
    table = client.create_table("t", 1, 2, init=embank.Constant(), optimizer=optimizer)
    table.update([0], [[3e30, -4e30]])
    np.testing.assert_allclose(table[0], [-3, 4], rtol=1e-6)


def test_ftrl_at_a_rate_of_zero_changes_nothing(client):
    expected = trained(client, embank.FTRL(0.1, beta=1))
    table = client.create_table("u", ROWS, DIM, optimizer=embank.FTRL(0.1, beta=1))
    table[np.arange(ROWS)] = FIRST
    for gradients in GRADIENTS:
        table.update(IDS, gradients, lr=0)
        table.update(IDS, gradients)
    np.testing.assert_array_equal(table[np.arange(ROWS)], expected)


SAMPLED = {
    "sgd": embank.SGD(0.5, 0.25, 4),
    "ftrl": embank.FTRL(0.5, 0.25, 0.125, 1, 2, 4),
    "adam": embank.RowWiseAdam(0.5, (0.5, 0.75), 0.125, 0.25, 4),
}


def sampled_tables(client, prefix=""):
    """As they were for tests/golden/checkpoint-3-training."""
    for name, optimizer in SAMPLED.items():
        table = client.create_table(
            prefix + name, None, DIM, optimizer=optimizer, seed=1, max_rows=1000
        )
        table.update(IDS, GRADIENTS[0])
        yield table


def test_the_stored_sample_goes_on_training_as_if_it_had_not_been_saved(client):
    client.restore(ROOT / "tests/golden/checkpoint-3-training")
    for name, unsaved in zip(SAMPLED, sampled_tables(client, "new-"), strict=True):
        table = client.table(name)
        assert (table.optimizer, table.spec.max_rows) == (SAMPLED[name], 1000)
        client.update_many([(one, IDS, GRADIENTS[1]) for one in (table, unsaved)])
        np.testing.assert_array_equal(table[IDS], unsaved[IDS])

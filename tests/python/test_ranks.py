"""embank.torch under torch.distributed, against one process of plain PyTorch."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import embank
import embank.torch
from ranks import on_ranks, tables_in
from twins import OPTIMIZERS

ROWS, DIM, BATCH, STEPS = 40, 64, 12, 12
TABLES = ("words", "tags")
OVERFLOWS = (3, 8)  # The steps, in the last sample, which is the last rank's.


class Net(nn.Module):
    def __init__(self, words, tags):
        super().__init__()
        torch.manual_seed(1)
        self.words, self.tags, self.head = words, tags, nn.Linear(DIM, 1)

    def forward(self, words, tags, tagged, targets, poison, stale=None):
        rows = self.words(words)
        rows.register_hook(lambda gradient: gradient * poison[:, None, None])
        if stale is not None:
            rows = rows + (stale - rows).detach()
        rows = rows.sum(1)
        if tagged.any():
            rows = rows + self.tags(tags[tagged].flatten(), 2 * (tagged.cumsum(0) - tagged.long()))
        return (self.head(rows.tanh())[:, 0] - targets).square().mean()


def batch_of(step, part=0, *, overflows=False):
    random = torch.Generator().manual_seed(10 * step + part)
    words = torch.randint(ROWS, (BATCH, 3), generator=random)
    tags = torch.randint(ROWS, (BATCH, 2), generator=random)
    tagged, poison = torch.ones(BATCH, dtype=torch.bool), torch.ones(BATCH)
    if step % 4 == 0:  # The first rank has IDs for one shard, and does not use the tags.
        words[: BATCH // 2], tagged[: BATCH // 2] = 7, False
    if step % 4 == 2:  # No rank uses them.
        tagged[:] = False
    if overflows and step in OVERFLOWS:  # Only the table's gradient does, and not the dense ones.
        poison[-1] = torch.inf
    return words, tags, tagged, torch.randn(BATCH, generator=random), poison


def first_values():
    return torch.randn(len(TABLES), ROWS, DIM, generator=torch.Generator().manual_seed(0))


def create_tables(client, optimizer):
    settings = getattr(embank, optimizer)(**OPTIMIZERS[optimizer])
    for name, values in zip(TABLES, first_values(), strict=True):
        client.create_table(name, ROWS, DIM, optimizer=settings, replace=True)[:] = values


def clip_by_hand(model, max_norm, norm_type):
    gradients = [one.grad for one in model.parameters() if one.grad is not None]
    norm = torch.cat([one.to_dense().flatten() for one in gradients]).norm(norm_type)
    for gradient in gradients:
        gradient.mul_(min(1, max_norm / (norm.item() + 1e-6)))
    return norm


def train(model, sparse, share, clip, on_step, *, passes=1, scaled=False, norm=None, ahead=None):
    """The loop of both sides. Returns the scales and the norms on the way."""
    net = getattr(model, "module", model)
    dense = torch.optim.SGD(net.head.parameters(), lr=0.05, momentum=0.5)
    scaler = torch.amp.GradScaler("cpu", growth_interval=4, enabled=scaled)
    trace, upcoming = [], None
    for step in range(STEPS):
        on_step(step)
        stale, upcoming = upcoming, ahead and ahead(batch_of(step + 1)[0][share])
        for part in range(passes):
            batch = [one[share] for one in batch_of(step, part, overflows=scaled)]
            with getattr(model, "no_sync", nullcontext)() if part + 1 < passes else nullcontext():
                scaler.scale(model(*batch, stale)).backward()
        if norm:
            scaler.unscale_(dense)
            scaler.unscale_(sparse)
            if not (scaled and step in OVERFLOWS):  # Which would make the dense gradients NaN.
                trace.append(clip(model, 0.5, norm).item())
        for optimizer in (dense, sparse):
            scaler.step(optimizer)
            optimizer.zero_grad()
        scaler.update()
        trace.append(scaler.get_scale())
    return trace


def in_one_process(optimizer, prefetch=False, **options):
    words, tags = first_values()
    model = Net(
        nn.Embedding.from_pretrained(words, freeze=False, sparse=True),
        nn.EmbeddingBag.from_pretrained(tags, freeze=False, sparse=True),
    )
    weights = [model.words.weight, model.tags.weight]
    sparse = getattr(torch.optim, optimizer)(weights, **OPTIMIZERS[optimizer])
    ahead = (lambda ids: model.words(ids).detach()) if prefetch else None
    trace = train(model, sparse, slice(None), clip_by_hand, lambda _: None, ahead=ahead, **options)
    tables = {}
    for name, weight in zip(TABLES, weights, strict=True):
        state = {"weights": weight.detach(), **sparse.state[weight]}
        tables[name] = {key: np.asarray(value) for key, value in state.items()}
    return {"trace": trace, "head": model.head.weight.tolist()}, tables


def as_a_rank(rank, addresses, folder, options, changes=()):
    client = embank.connect(addresses, pool_on_shards=False)
    words, tags = map(client.table, TABLES)
    net = Net(embank.torch.Embedding(words), embank.torch.EmbeddingBag(tags))
    model = DistributedDataParallel(net)
    prefetch = options.pop("prefetch", False)
    sparse = embank.torch.Optimizer(model, background=prefetch)
    size = BATCH // dist.get_world_size()
    share, ahead = slice(rank * size, (rank + 1) * size), net.words.prefetch if prefetch else None
    moves = []

    def reshard(step):
        """Each change begins in the background, and has ended two steps later."""
        if rank == 0 and step - 2 in changes:
            assert moves[-1].result() > 0
        if rank == 0 and step in changes:
            verb, address = changes[step]
            moves.append(pool.submit(getattr(embank.connect(client.addresses), verb), address))

    with ThreadPoolExecutor(1) as pool:
        clip = embank.torch.clip_grad_norm_
        trace = train(model, sparse, share, clip, reshard, ahead=ahead, **options)
    embank.torch.save(folder, model)
    return {"trace": trace, "head": net.head.weight.tolist()}


@pytest.mark.parametrize(
    ("optimizer", "size", "options"),
    [
        ("SGD", 2, {}),
        ("Adagrad", 2, {"passes": 3}),
        ("SparseAdam", 2, {"scaled": True}),
        ("SGD", 2, {"norm": torch.inf}),
        ("Adagrad", 2, {"prefetch": True}),
        ("SparseAdam", 3, {"passes": 2, "scaled": True, "norm": 2}),
    ],
    ids=str,
)
def test_ranks_on_shares_of_a_batch_equal_one_process(client, tmp_path, optimizer, size, options):
    create_tables(client, optimizer)
    first, *others = on_ranks(as_a_rank, client.addresses, tmp_path, options, size=size)
    assert others == [first] * (size - 1)
    expected, tables = in_one_process(optimizer, **options)
    torch.testing.assert_close(first, expected, atol=1e-5, rtol=1e-5)
    saved = tables_in(tmp_path)
    for name, state in tables.items():
        for key, value in state.items():
            np.testing.assert_allclose(saved[name][key], value, atol=1e-5, rtol=1e-5, err_msg=key)
    assert client.table("tags").step == STEPS * 3 // 4 - 2 * options.get("scaled", False)


def test_a_run_that_reshards_has_the_bits_of_one_that_does_not(client, shards, tmp_path):
    old, new = [shards.start(), shards.start()], shards.start()
    changes = {1: ("add_shards", new), 4: ("remove_shards", old[0]), 7: ("remove_shards", old[1])}
    runs = []
    for name, addresses, planned in (("still", client.addresses, {}), ("moved", old, changes)):
        create_tables(embank.connect(addresses), "SparseAdam")
        outcomes = on_ranks(as_a_rank, addresses, tmp_path / name, {"norm": 2}, planned, size=3)
        runs.append((outcomes, tables_in(tmp_path / name)))
    np.testing.assert_equal(runs[1], runs[0])
    assert embank.connect(new).table("words").step == STEPS


def descend(module, optimizer, ids, gradient=1.0):
    (module(torch.tensor(ids)) * gradient).sum().backward()
    optimizer.step()


def make_mistakes(rank, addresses):
    client = embank.connect(addresses, timeout=5)
    module = embank.torch.Embedding(client.table("t"))
    optimizer = embank.torch.Optimizer(module)
    with pytest.raises(ValueError, match=r'"t": gradient nan for ID 5, column 0, on rank 1'):
        descend(module, optimizer, [4 + rank], [1, torch.nan][rank])
    with pytest.raises(ValueError, match=r"1\.0 on rank 0 but 2\.0 on rank 1"):
        descend(module, embank.torch.Optimizer(module, lr=1 + rank), [4])
    with pytest.raises(RuntimeError, match=f"but rank {1 - rank} is in"):
        optimizer.step() if rank else embank.torch.clip_grad_norm_(module, 1)
    own = client.create_table(f"of {rank}", 10, 4)
    with pytest.raises(RuntimeError, match=r"rank 1 has others, \['of 1'\]"):
        embank.torch.Optimizer(embank.torch.Embedding(own))
    descend(module, optimizer, [4, 5 + rank], 2 + 2 * rank)
    return module.table.step, module.table[4:7][:, 0].tolist()


def test_one_ranks_mistake_is_raised_on_all_and_changes_nothing(client, table):
    assert on_ranks(make_mistakes, client.addresses) == [(1, [4 - 3, 5 - 1, 6 - 2])] * 2


def step_alone(rank, addresses):
    module = embank.torch.Embedding(embank.connect(addresses).table("t"))
    optimizer = embank.torch.Optimizer(module, synchronous=False)
    for _ in range(1 + rank):
        embank.torch.clip_grad_norm_(module, 1)
        descend(module, optimizer, [9])


def test_asynchronous_ranks_neither_wait_nor_average(client, table):
    assert on_ranks(step_alone, client.addresses) == [None, None]
    assert table[9][0] == 9 - 3


def step_across_a_restore(rank, addresses, folder):
    module = embank.torch.Embedding(embank.connect(addresses, timeout=5).table("t"))
    optimizer = embank.torch.Optimizer(module, background=True)
    for call in (embank.torch.save, embank.torch.restore, embank.torch.save):
        descend(module, optimizer, [9], 2 * rank)
        call(folder, module, optimizer)
    return module.table.step, module.table[9][0]


def test_steps_go_on_after_a_restore_in_the_same_processes(client, table, tmp_path):
    assert on_ranks(step_across_a_restore, client.addresses, tmp_path) == [(2, 9 - 2)] * 2


def save_on_the_first(rank, addresses, folder):
    module = embank.torch.Embedding(embank.connect(addresses, timeout=1).table("t"))
    optimizer = embank.torch.Optimizer(module)
    embank.torch.save(folder, module) if rank == 0 else descend(module, optimizer, [9])


def test_a_save_on_only_one_rank_is_an_error_and_no_hang(client, table, tmp_path):
    for error in on_ranks(save_on_the_first, client.addresses, tmp_path):
        assert "is in embank.torch.save()" in str(error)


def lose_a_rank(rank, addresses, victim, fate, clips):
    module = embank.torch.Embedding(embank.connect(addresses, timeout=1).table("t"))
    model = DistributedDataParallel(nn.Sequential(module, nn.Linear(4, 1)))
    optimizer = embank.torch.Optimizer(model)
    model(torch.tensor([rank])).sum().backward()
    if rank == victim:
        time.sleep(0.1 if fate == "dies" else 1.5)
        os.kill(os.getpid(), signal.SIGKILL)
    if clips:
        embank.torch.clip_grad_norm_(model, 1)
    optimizer.step()


@pytest.mark.parametrize(
    ("victim", "fate", "clips"), [(0, "dies", False), (2, "dies", True), (1, "hangs", False)]
)
def test_a_rank_lost_after_backward_is_named_to_the_others(client, table, victim, fate, clips):
    errors = on_ranks(lose_a_rank, client.addresses, victim, fate, clips, size=3)
    assert errors.pop(victim) is None
    kind, words = (ConnectionError, "died") if fate == "dies" else (TimeoutError, "did not reach")
    for error in errors:
        assert isinstance(error, kind) and str(error).startswith(f"rank {victim} {words}"), error
    assert table.step == 0

"""embank.torch's checkpoints, against plain PyTorch that never stops."""

import copy
import io
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel

import embank
import embank.torch
from ranks import on_ranks
from twins import DIM, OPTIMIZERS, ROWS

ONE = np.ones((1, 2))
BATCH = 12
NORMS = (2.0, torch.inf, 1.0)


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def zeros(client, name, rows=10):
    """A table in which a gradient of 1 subtracts 1."""
    return client.create_table(name, rows, 2, init=embank.Constant(0), optimizer=embank.SGD(lr=1))


def over(table, width=1):
    return nn.Sequential(embank.torch.Embedding(table), nn.Linear(table.dim, width))


def names_in(path):
    return sorted(table.name for table in embank.inspect_checkpoint(path).tables)


def save_as_released(path, client, *parts):
    """As embank 0.1.0 did: all the cluster's tables, and each state as it comes."""
    file = io.BytesIO()
    states = [part.state_dict() for part in parts]
    torch.save({"embank.torch": 1, "states": states, "extra": None}, file)
    client.save(path, file.getvalue())


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-5)


class Net(nn.Module):
    """Its last layer has one row, so that sharding leaves a rank with nothing of it."""

    def __init__(self, words, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.words, self.hidden, self.head = words, nn.Linear(DIM, 5), nn.Linear(5, 1)

    def forward(self, ids, targets):
        return (self.head(self.hidden(self.words(ids)).tanh())[:, 0] - targets).square().mean()


def first_rows():
    return torch.randn(ROWS, DIM, generator=torch.Generator().manual_seed(0))


def words_table(client, name="words", rows=ROWS):
    optimizer = embank.Adagrad(**OPTIMIZERS["Adagrad"])
    table = client.create_table(name, rows, DIM, init=embank.Constant(7), optimizer=optimizer)
    table[:ROWS] = first_rows()
    return table


class Job:
    """Over `table`, or else on PyTorch's own layer. Each rank takes a share of the batch."""

    def __init__(self, table=None, seed=0, wrap=lambda net: net):
        self.table = table
        if table is None:
            self.net = Net(nn.Embedding.from_pretrained(first_rows(), freeze=False), seed)
        else:
            self.net = Net(embank.torch.Embedding(table), seed)
        self.model = wrap(self.net)
        self.start_optimizers()

    def start_optimizers(self):
        if self.table is None:
            self.sparse = torch.optim.Adagrad(self.net.words.parameters(), **OPTIMIZERS["Adagrad"])
        else:
            self.sparse = embank.torch.Optimizer(self.model)
        dense = [*self.net.hidden.parameters(), *self.net.head.parameters()]
        self.dense = torch.optim.Adam(dense, lr=0.01, eps=1e-3)
        self.schedule = torch.optim.lr_scheduler.ExponentialLR(self.sparse, 0.9)
        self.parts = (self.model, self.sparse, self.dense, self.schedule)

    def train(self, steps):
        """Returns the gradients' norms, which depend on every weight."""
        rank, size = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        norms = []
        for step in steps:
            random = torch.Generator().manual_seed(step)
            ids = torch.randint(ROWS, (BATCH,), generator=random)
            self.model(ids[rank::size], torch.randn(BATCH, generator=random)[rank::size]).backward()
            if self.table is None:
                norm = nn.utils.clip_grad_norm_(self.model.parameters(), 0.2, NORMS[step % 3])
            else:
                norm = embank.torch.clip_grad_norm_(self.model, 0.2, NORMS[step % 3])
            norms.append(norm.item())
            for optimizer in (self.sparse, self.dense):
                optimizer.step()
                optimizer.zero_grad()
            self.schedule.step()
        return norms

    def rows(self):
        if self.table is None:
            return self.net.words.weight.detach()
        return torch.from_numpy(self.table[:ROWS])


def assert_goes_on_from_step_3(job):
    twin = Job()
    assert_close(job.train(range(3, 6)), twin.train(range(6))[3:])
    assert_close(job.rows(), twin.rows())


@pytest.fixture
def saved(client):
    """A job that has saved itself as "saved" after 3 steps."""
    job = Job(words_table(client))
    job.train(range(3))
    embank.torch.save("saved", *job.parts, extra={"step": 3})
    return job


# Which tables.


def test_a_job_that_resumes_leaves_another_jobs_table_alone(client):
    model = embank.torch.Embedding(zeros(client, "mine"))
    with embank.connect(client.addresses) as other:
        theirs = zeros(other, "theirs")
        embank.torch.save("saved", model)
        theirs.update([1], ONE)
        embank.torch.restore("saved", model)
        assert theirs[1][0] == -1


def test_a_save_takes_the_tables_that_the_models_client_named(client):
    with embank.connect(client.addresses) as other:
        for name in ("opened", "listed", "model's"):
            zeros(other, name)
        model = over(next(table for table in client.tables() if table.name == "model's"))
        client.table("opened")
        created = zeros(client, "created")
        zeros(client, "dropped")
        other.drop_table("dropped")
    embank.torch.save("saved", model)
    assert names_in("saved") == ["created", "model's", "opened"]
    embank.torch.save("chosen", model, tables=[created, "listed"])
    assert names_in("chosen") == ["created", "listed"]

    created.update([1], ONE)
    embank.torch.restore("saved", model)
    assert created[1][0] == 0


@pytest.mark.parametrize("optimizer", [False, True])
@pytest.mark.parametrize("one_client", [False, True])
def test_the_tables_of_the_other_objects_are_saved_and_restored(client, optimizer, one_client):
    zeros(client, "first"), zeros(client, "second")
    with embank.connect(client.addresses) as ours, embank.connect(client.addresses) as theirs:
        model, second = over(ours.tables()[0]), over((ours if one_client else theirs).tables()[1])
        other = embank.torch.Optimizer([model, second]) if optimizer else second
        embank.torch.save("saved", model, [other])
        assert names_in("saved") == ["first", "second"]
        second[0].table.update([1], ONE)
        embank.torch.restore("saved", model, [other])
        assert second[0].table[1][0] == 0
        embank.torch.save("part", model, other, tables=["first"])
        with pytest.raises(ValueError, match='"second": the model has it'):
            embank.torch.restore("part", model, other)


def test_a_table_on_another_cluster_is_left_out_with_a_warning(client, shards):
    with embank.connect(shards.start()) as far:
        model, other = over(zeros(client, "near")), over(zeros(far, "far"))
        with pytest.warns(UserWarning, match='"far": it is not saved'):
            embank.torch.save("saved", model, other)
        embank.torch.restore("saved", model, other)


@pytest.mark.filterwarnings("ignore:this older checkpoint")
def test_a_resumed_job_goes_on_saving_the_tables_that_it_restored(client):
    model = over(zeros(client, "mine"))
    zeros(client, "side")
    embank.torch.save("saved", model)
    save_as_released("older", client, model)
    resumptions = [
        (lambda new, model: embank.torch.restore("saved", model), ["mine", "side"]),
        (lambda new, model: embank.torch.restore_tables("saved", new), ["mine", "side"]),
        (lambda new, model: new.restore("older", tables=["side"]), ["mine", "side"]),
        (lambda new, model: embank.torch.restore("older", model), ["mine"]),
        (lambda new, model: embank.torch.restore_tables("older", new), ["mine"]),
    ]
    for resume, expected in resumptions:
        with embank.connect(client.addresses) as new:
            model = over(new.table("mine"))
            resume(new, model)
            embank.torch.save("next", model)
            assert names_in("next") == expected


@pytest.mark.filterwarnings("error::UserWarning")
def test_rolling_back_a_table_that_the_job_only_opened_is_warned_of(client):
    model = over(zeros(client, "mine"))
    with embank.connect(client.addresses) as other:
        theirs = zeros(other, "theirs")
        client.table("theirs")
        embank.torch.save("saved", model)
        embank.torch.restore("saved", model)
        other.reconnect()
        theirs.update([1], ONE)
        model[0].table.update([1], ONE)
        other.save("theirs", tables=["theirs"])
        other.restore("theirs")  # Now `client` is fenced from it.
        with pytest.raises(UserWarning, match=r'"theirs".*from step 1 to 0'):
            embank.torch.restore("saved", model)
        with (
            embank.connect(client.addresses) as new,
            pytest.raises(UserWarning, match=r'"theirs".*from step 1 to 0'),
        ):
            embank.torch.restore_tables("saved", new)
        assert theirs.step == 1
        embank.torch.restore("saved", model, tables=["mine", "theirs"])


def test_a_new_name_that_misses_the_models_table_is_warned_of(client):
    embank.torch.save("saved", over(zeros(client, "a")))
    with pytest.warns(UserWarning, match=r"fills .a_2., .* .a2. unfilled"):
        embank.torch.restore("saved", over(zeros(client, "a2")), tables={"a": "a_2"})


def test_a_failed_write_to_another_table_is_raised_before_any_row_changes(client):
    model = over(zeros(client, "mine"))
    embank.torch.save("saved", model)
    model[0].table.update([1], ONE)
    side = zeros(client, "side")
    client.drop_table("side")
    side.update_async([1], ONE)
    with pytest.raises(KeyError, match="earlier background write"):
        embank.torch.restore("saved", model)
    assert model[0].table[1][0] == -1
    embank.torch.restore("saved", model)
    assert model[0].table[1][0] == 0


def test_a_failure_after_the_rows_were_restored_says_so(client):
    model = nn.ModuleList(embank.torch.Embedding(zeros(client, name)) for name in "ab")
    embank.torch.save("saved", model)
    client.drop_table("b")
    with pytest.raises(KeyError) as raised:
        embank.torch.restore("saved", model, tables=["a"])
    assert raised.value.maybe_applied


@pytest.mark.filterwarnings("error:this older checkpoint")
def test_an_older_checkpoint_warns_of_other_tables_before_it_restores_them(client):
    model = over(zeros(client, "mine"))
    with embank.connect(client.addresses) as other:
        theirs = zeros(other, "theirs")
        save_as_released("saved", client, model)
        theirs.update([1], ONE)
        with pytest.raises(UserWarning, match="rolls back 'theirs',"):
            embank.torch.restore("saved", model)
        with pytest.raises(UserWarning, match="rolls back 'theirs',"):
            embank.torch.restore_tables("saved", client)
        embank.torch.restore("saved", model, tables=["mine"])
        assert theirs[1][0] == -1

        with pytest.warns(UserWarning, match="rolls back 'theirs',"):
            embank.torch.restore("saved", model)
        other.reconnect()
        assert theirs[1][0] == 0


def test_a_table_that_the_checkpoint_does_not_fill_is_refused_or_left_out(client):
    first = zeros(client, "v1")
    embank.torch.save("saved", embank.torch.Embedding(first))
    second = zeros(client, "v2")
    first[1], second[1] = [3, 3], [4, 4]
    model = nn.ModuleList(map(embank.torch.Embedding, (first, second)))
    with pytest.raises(ValueError, match='"v2": the model has it'):
        embank.torch.restore("saved", model)
    with pytest.raises(ValueError, match='"v3": it is not in the checkpoint'):
        embank.torch.restore("saved", model, tables=["v3"])
    embank.torch.restore("saved", model, tables=[])
    assert (first[1][0], second[1][0]) == (3, 4)
    embank.torch.restore("saved", model, tables=["v1"])
    assert (first[1][0], second[1][0]) == (0, 4)


def test_a_renamed_and_larger_table_gets_the_saved_rows_and_their_state(client, saved):
    saved.table[0] = 9
    job = Job(words_table(client, "more words", ROWS + 5), seed=1)
    extra = embank.torch.restore("saved", *job.parts, tables={"words": "more words"})
    assert extra == {"step": 3}
    assert_goes_on_from_step_3(job)
    assert job.sparse.param_groups[0]["table"] == "more words"
    assert client.table("more words")[ROWS:].tolist() == [[7] * DIM] * 5
    assert saved.table[0][0] == 9


def test_weights_only_starts_every_optimizer_afresh(saved):
    job, twin = Job(saved.table, seed=1), Job()
    embank.torch.restore("saved", *job.parts, weights_only=True)
    assert job.table.step == 0
    twin.train(range(3))
    twin.start_optimizers()
    assert_close(job.train(range(3, 6)), twin.train(range(3, 6)))
    assert_close(job.rows(), twin.rows())


def test_a_growing_table_with_another_seed_is_warned_of(client):
    old, new = (client.create_table(f"t{seed}", None, 2, seed=seed) for seed in (1, 2))
    old.assign([5], ONE)
    embank.torch.save("saved", embank.torch.Embedding(old), tables=[old])
    with pytest.warns(UserWarning, match="never written"):
        embank.torch.restore("saved", embank.torch.Embedding(new), tables={"t1": new})
    assert new[[5]].tolist() == ONE.tolist()


def test_a_layer_that_was_pytorchs_own_fills_its_table_only_if_all_else_fits(client):
    def build(small, width):
        return nn.ModuleDict({"large": over(large, width), "small": small})

    large, layer = zeros(client, "large"), nn.Embedding(10, 2)
    embank.torch.save("saved", build(layer, 1))
    small = zeros(client, "small")
    with pytest.raises(RuntimeError, match="size mismatch"):
        embank.torch.restore("saved", build(embank.torch.Embedding(small), 2))
    embank.torch.load_dense("saved", build(embank.torch.Embedding(small), 1))
    assert not small[:].any()
    embank.torch.restore("saved", build(embank.torch.Embedding(small), 1))
    assert small[:].tolist() == layer.weight.tolist()


def test_the_two_halves_heal_only_the_lost_partitions(shards):
    addresses = [shards.start(), shards.start()]
    with embank.connect(addresses) as client:
        model = over(zeros(client, "t", 10_000))
        embank.torch.save("saved", model, extra="kept")
        model[0].table.update(range(10_000), np.ones((10_000, 2)))
    shards.restart(addresses[1])
    with embank.connect(addresses) as client:
        with pytest.warns(UserWarning):
            state = embank.torch.restore_tables("saved", client, lost_only=True)
        resumed = over(client.table("t"))
        assert embank.torch.load_state(state, resumed) == "kept"
        assert_same(resumed.state_dict(), model.state_dict())
        assert set(client.table("t")[:][:, 0].tolist()) == {0, -1}


# The tables' rates.


def rated(client, **rates):
    """A model with these tables, and its optimizer."""
    model = nn.ModuleList(
        embank.torch.Embedding(client.create_table(name, 10, 2, seed=0, exist_ok=True))
        for name in rates
    )
    optimizer = embank.torch.Optimizer(model)
    for group, rate in zip(optimizer.param_groups, rates.values(), strict=True):
        group["lr"] = rate
    return model, optimizer


def rates_of(optimizer):
    return {group["table"]: group["lr"] for group in optimizer.param_groups}


def halving(optimizer):
    """At step 3 it starts anew. One part derives a rate from the last, and one from the first."""
    schedulers = torch.optim.lr_scheduler
    parts = [
        schedulers.ExponentialLR(optimizer, 0.5),
        schedulers.LambdaLR(optimizer, lambda step: 0.5**step),
    ]
    return schedulers.SequentialLR(optimizer, parts, [3])


def test_an_optimizers_state_goes_by_name_and_else_by_position(client):
    _, source = rated(client, a=1, b=2)
    for names, expected in (("ba", [2, 1]), ("xy", [1, 2]), ("xa", [2, 1])):
        _, optimizer = rated(client, **dict.fromkeys(names, 9))
        optimizer.load_state_dict(source.state_dict())
        assert rates_of(optimizer) == dict(zip(names, expected, strict=True))
    with pytest.raises(ValueError, match="tables="):
        rated(client, a=9)[1].load_state_dict(source.state_dict())
    halving(source)
    with pytest.warns(UserWarning, match="another order"):
        rated(client, b=9, a=9)[1].load_state_dict(source.state_dict())


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        (None, {"b": 2, "a": 1}),
        ({"a": "y", "b": "x"}, {"x": 2, "y": 1}),
        (["a"], {"a": 1, "b": 9}),
        (["a", "b"], {"new": 9, "a": 1, "b": 2}),
        (["b"], {"b": 2}),
    ],
)
def test_a_rate_goes_where_its_table_does(client, tables, expected):
    embank.torch.save("saved", *rated(client, a=1, b=2))
    whole = rated(client, **dict.fromkeys(expected, 9))
    embank.torch.restore("saved", *whole, tables=tables)
    state = embank.torch.restore_tables("saved", client, tables=tables)
    halves = rated(client, **dict.fromkeys(expected, 9))
    embank.torch.load_state(state, *halves, tables=tables)
    assert rates_of(whole[1]) == rates_of(halves[1]) == expected


@pytest.mark.filterwarnings("ignore:.*lr_scheduler.step")
def test_a_schedule_follows_its_tables_or_is_refused(client):
    def build(**rates):
        model, optimizer = rated(client, **rates)
        return model, optimizer, halving(optimizer)

    parts = build(a=16, b=32)
    parts[2].step()
    embank.torch.save("saved", *parts)
    for names, tables in (("ba", None), ("b", ["b"]), ("ba", ["a"])):
        model, optimizer, schedule = build(**dict.fromkeys(names, 9))
        embank.torch.restore("saved", model, optimizer, schedule, tables=tables)
        for a in (8, 4, 16, 8):
            assert rates_of(optimizer) == {name: {"a": a, "b": 2 * a}[name] for name in names}
            schedule.step()
    with pytest.raises(ValueError, match='"new": the checkpoint has no rate'):
        embank.torch.restore("saved", *build(a=9, b=9, new=9), tables=["a", "b"])
    parts[2].floors = [1, 2]
    embank.torch.save("saved", *parts)
    with pytest.raises(ValueError, match="'floors' may have an item for each table"):
        embank.torch.restore("saved", *build(b=9, a=9))


def test_optimizers_of_other_tables_are_not_swapped(client):
    (model, first), (_, second) = rated(client, a=1), rated(client, b=2)
    embank.torch.save("saved", model, first, second)
    with pytest.raises(ValueError, match="is for other tables"):
        embank.torch.restore("saved", model, second, first)


# The dense state.


def test_a_scheduler_and_a_scaler_are_not_swapped(client):
    model, optimizer = rated(client, a=1)
    schedule, scaler = halving(optimizer), torch.amp.GradScaler("cpu")
    for order in ([schedule, scaler], [scaler, schedule]):
        embank.torch.save("saved", model, order)
        with pytest.raises(ValueError, match=r"in the place of .*in the same order"):
            embank.torch.restore("saved", model, order[::-1])


def test_a_value_that_could_not_be_restored_is_named(client):
    with pytest.raises(TypeError, match=r"numpy\.float64"):
        embank.torch.save("saved", over(zeros(client, "t")), extra={"loss": [1, np.float64(1)]})


@pytest.mark.filterwarnings("ignore:tables= fills")
def test_a_refused_restore_changes_no_row_and_no_dense_state(client, saved):
    saved.train(range(3, 5))
    model, sparse, dense, schedule = saved.parts
    narrow = Job(saved.table)
    narrow.net.head = nn.Linear(5, 2)
    parameters = dense.param_groups[0]["params"]
    small = client.create_table("small", ROWS - 1, DIM)
    mistakes = [
        ("size mismatch", narrow.parts, {}),
        ("3 more, but 2 more", (model, sparse, dense), {}),
        ("no scheduler's state", (model, sparse, schedule, dense), {}),
        ("no optimizer's state", (model, sparse, dense, torch.optim.SGD(parameters)), {}),
        ("another optimizer's", (model, sparse, torch.optim.SGD(parameters), schedule), {}),
        ("for a parameter of", (model, sparse, torch.optim.Adam(parameters[::-1]), schedule), {}),
        ("rows", saved.parts, {"tables": {"words": small}}),
    ]

    def everything():
        moments = dense.state_dict()["state"]
        tensors = [saved.rows(), model.state_dict(), narrow.model.state_dict(), moments]
        return tensors, [sparse.state_dict(), schedule.state_dict()]

    before = copy.deepcopy(everything())
    for message, parts, options in mistakes:
        with pytest.raises((ValueError, RuntimeError), match=message):
            embank.torch.restore("saved", *parts, **options)
        tensors, settings = everything()
        assert_same(tensors, before[0])
        assert settings == before[1]


def compiled(module):
    return torch.compile(module, backend="eager")


@pytest.mark.parametrize("saved_compiled", [False, True])
def test_a_checkpoint_loads_with_or_without_compile_at_any_depth(client, saved_compiled):
    def build(wrap):
        inner = nn.Sequential(nn.Linear(2, 2), wrap(nn.BatchNorm1d(2)))
        return wrap(nn.Sequential(embank.torch.Embedding(table), wrap(inner)))

    table = zeros(client, "t")
    wraps = [compiled, lambda module: module]
    source, target = map(build, wraps if saved_compiled else wraps[::-1])
    for tensor in source.state_dict().values():
        tensor += 3
    save_as_released("saved", client, source)
    embank.torch.restore("saved", target)
    assert_same(list(target.state_dict().values()), list(source.state_dict().values()))


def test_a_submodule_named_module_is_not_taken_for_a_wrapper(client):
    def build(own_weight=True):
        layer = nn.Linear(2, 2) if own_weight else nn.Module()
        layer.module, layer.words = nn.Linear(2, 2), embank.torch.Embedding(table)
        return layer

    table = zeros(client, "t")
    source, target = build(), build()
    embank.torch.save("saved", compiled(source))
    embank.torch.restore("saved", target)
    assert_same(target.state_dict(), source.state_dict())
    embank.torch.save("saved", source)
    with pytest.raises(RuntimeError, match="Unexpected key"):
        embank.torch.restore("saved", build(own_weight=False))


def test_load_dense_needs_no_right_to_write(saved):
    ids, targets = torch.arange(ROWS), torch.zeros(ROWS)
    twin = Job()
    twin.train(range(3))
    with (
        embank.LocalCluster(1, checkpoint="saved") as serving,
        embank.connect(serving.addresses) as reader,
        torch.no_grad(),
    ):
        model = Net(embank.torch.Embedding(reader.table("words")), seed=1)
        assert embank.torch.load_dense("saved", model) == {"step": 3}
        assert_close(model(ids, targets), twin.model(ids, targets))


# In the background, incremental, and on object stores.


def test_background_saves_hold_the_step_at_which_they_were_called(client):
    job, url = Job(words_table(client, rows=10_000)), f"memory://{Path.cwd().name}"
    for step in range(4):
        path = f"{url}/step-{step}"
        pending = embank.torch.save(path, *job.parts, background=True, incremental=True)
        job.train([step])
    pending.result()
    assert len(embank.inspect_checkpoint(f"{url}/step-3").chain) > 1
    resumed = Job(job.table, seed=1)
    embank.torch.restore(f"{url}/step-3", *resumed.parts)
    assert_goes_on_from_step_3(resumed)
    assert not list(Path().iterdir())


def test_a_process_on_its_own_has_no_ranks_to_share_with(client, saved):
    assert embank.torch.parallel(client) is None
    embank.torch.save("saved", *saved.parts, parallel=True)
    embank.torch.restore("saved", *saved.parts, parallel=True)
    assert_goes_on_from_step_3(saved)


# Several ranks. Starting them is slow, so each launch has several cases.


def save_in_every_way(rank, addresses, folder):
    client = embank.connect(addresses)
    job = Job(client.table("words"), wrap=DistributedDataParallel)
    own = zeros(client, f"of rank {rank}")
    job.train(range(3))
    (folder / "a file").touch()
    both = (False, True)
    ways = [{"background": one, "parallel": other} for one in both for other in both]
    norms = []
    for number, way in enumerate(ways):
        path = folder / f"way-{number}"
        pending = embank.torch.save(path, *job.parts, extra=rank, **way)
        norms.append(job.train(range(3, 6)))
        assert (pending.result() if way["background"] else pending) is None
        assert names_in(path) == ["of rank 0", "of rank 1", "words"]

        own.update([1], ONE)
        seen = path if way["parallel"] or rank == 0 else folder / "not mounted here"
        assert embank.torch.restore(seen, *job.parts, parallel=way["parallel"]) == 0
        assert own[1][0] == 0

        with pytest.raises(embank.Error, match="a file"):
            embank.torch.save(folder / "a file" / "c", *job.parts, **way).result()

    # Nobody waits for the first, so at the latest the second tells of its failure.
    with pytest.raises(embank.Error, match="a file"):
        embank.torch.save(folder / "a file" / "c", *job.parts, background=True)
        embank.torch.save(folder / "later", *job.parts)
    with pytest.raises(ValueError, match="expected a path"):
        embank.torch.save([folder / "c", None][rank], *job.parts, parallel=True)
    with pytest.raises(ValueError, match="parallel=False on rank 0, but True on rank 1"):
        embank.torch.save(folder / "c", *job.parts, parallel=rank == 1)
    return [*norms, job.train(range(3, 6))]


def test_ranks_save_one_step_in_every_way_and_all_hear_of_a_failure(client, tmp_path):
    words_table(client)
    expected = [Job().train(range(6))[3:]] * 5
    for outcome in on_ranks(save_in_every_way, client.addresses, tmp_path):
        assert isinstance(outcome, list), outcome
        assert_close(outcome, expected)


def sharded(net):
    fully_shard(net.hidden)
    return fully_shard(net)


def resume_sharded(rank, addresses, source, target, steps):
    job = Job(embank.connect(addresses).table("words"), seed=1, wrap=sharded)
    embank.torch.restore(source, *job.parts)
    norms = job.train(steps)
    embank.torch.save(target, *job.parts, background=True).result()
    return norms


def test_a_sharded_model_clips_and_resumes_on_any_number_of_ranks(client, saved, tmp_path):
    twin = Job()
    expected = twin.train(range(12))
    source = tmp_path / "saved"
    for size, first in ((2, 3), (3, 6)):
        target, steps = tmp_path / f"of-{size}", range(first, first + 3)
        for outcome in on_ranks(resume_sharded, client.addresses, source, target, steps, size=size):
            assert isinstance(outcome, list), outcome
            assert_close(outcome, expected[first : first + 3])
        source = target
    client.reconnect()
    embank.torch.restore(source, *saved.parts)
    assert_close(saved.train(range(9, 12)), expected[9:])
    assert_close(saved.rows(), twin.rows())


def wrap_and_be_refused(rank, addresses, folder):
    client = embank.connect(addresses)
    table = client.table("t")

    def build(seed):
        torch.manual_seed(seed)
        return over(table, 2)

    nested, plain = build(1), build(2)
    nested[1] = compiled(DistributedDataParallel(nested[1]))
    embank.torch.save(folder / "nested", nested)
    embank.torch.restore(folder / "nested", plain)
    assert_same(plain.state_dict(), build(1).state_dict())
    wrapped = compiled(DistributedDataParallel(build(3)))
    embank.torch.restore(folder / "nested", wrapped)
    assert_same(list(wrapped.parameters()), list(build(1).parameters()))

    table[rank] = 50
    model = build(4) if rank == 0 else over(table, 3)
    with pytest.raises(RuntimeError, match="size mismatch"):
        embank.torch.restore(folder / "nested", model)
    if rank == 0:
        assert_same(model.state_dict(), build(4).state_dict())

    model = fully_shard(build(5))
    if rank == 0:
        save_as_released(folder / "slices", client, model)
    table[rank] = 60
    with pytest.raises(ValueError, match="only rank 0's slice"):
        embank.torch.restore(folder / "slices", model)

    model = FullyShardedDataParallel(build(6), device_id=torch.device("cpu"))
    with pytest.raises(ValueError, match=r"FSDP1.*fully_shard"):
        embank.torch.save(folder / "c", model)
    with pytest.raises(ValueError, match=r"FSDP1.*fully_shard"):
        embank.torch.clip_grad_norm_(model, 1)
    return table[:2][:, 0].tolist()


def test_ranks_look_through_wrappers_and_refuse_together(client, table, tmp_path):
    assert on_ranks(wrap_and_be_refused, client.addresses, tmp_path) == [[60, 60]] * 2


def gather_until_one_dies(rank, addresses):
    client = embank.connect(addresses)
    parallel = embank.torch.parallel(client)
    assert (parallel.rank, parallel.world_size) == (rank, 3)
    assert parallel.all_gather(bytes(rank * 3000)) == [b"", bytes(3000), bytes(6000)]
    if rank == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    parallel.all_gather(b"")


def test_a_dead_rank_ends_the_wait_of_a_parallel_call(client):
    *errors, dead = on_ranks(gather_until_one_dies, client.addresses, size=3)
    assert dead is None
    for error in errors:
        assert isinstance(error, ConnectionError) and str(error).startswith("rank 2 died"), error

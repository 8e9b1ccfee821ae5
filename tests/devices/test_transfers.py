"""What reaches the device, in how many copies, and after how many waits."""

import gc
import io
import pickle
import time

import pytest
import torch

import embank
import embank.torch
from accelerator import DEVICE, counting, keep_busy, memory_in_use, peak_memory
from models import DIM, KINDS, ROWS, SAMPLES, Model, assert_same, step, trained_reference

pytestmark = pytest.mark.filterwarnings('error:table "')

POOLED = ["sum", "mean", "weighted", "one"]
# Where the IDs are, and the collection's options.
WAYS = {"IDs on the device": (DEVICE, {}), "output_device": ("cpu", {"output_device": DEVICE.type})}


@pytest.mark.parametrize("concatenate", [False, True])
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kinds", [["sum"] * 26, POOLED * 2, list(KINDS)], ids=["26", "8", "all"])
def test_a_step_matches_with_one_pinned_copy_of_rows_each_way(client, kinds, way, concatenate):
    place, options = WAYS[way]
    model = Model(kinds, client, concatenate, **options)
    optimizer, batches = model.optimizer(), [model.batch(seed, place) for seed in range(3)]
    step(model, optimizer, batches[0])
    with counting() as counts:
        for batch in batches[1:]:
            keep_busy()
            step(model, optimizer, batch)
    back = 2 if place == "cpu" else 4  # The gradients, and any IDs, of two steps.
    assert counts == {"uploads": 2, "downloads": back, "pageable": 0, "waits": back}
    assert_same(model, trained_reference(kinds, 3))


def test_with_output_device_separate_modules_wait_only_once_after_backward(client):
    model = Model(POOLED, client, output_device=DEVICE)
    optimizer = model.optimizer()
    with counting() as forward:
        rows = [model.features[name](*own) for name, own in model.batch(0).items()]
    assert {one.device for one in rows} == {DEVICE} and forward["waits"] == 0
    with counting() as backward:
        sum(one.sum() for one in rows[1:]).backward()
    optimizer.step()
    assert backward["waits"] == 1
    assert [model.features[name].table.step for name in model.kinds] == [0, 1, 1, 1]


def test_a_gradient_may_be_overwritten_while_it_travels(client):
    table = client.create_table("t", 4, 1 << 14, optimizer=embank.SGD(1), init=embank.Constant(0))
    bags = embank.torch.EmbeddingBag(table, "sum", output_device=DEVICE)
    optimizer = embank.torch.Optimizer(bags)
    hidden = bags(torch.full((512, 1), 1)) * 1  # So the wait comes after the hook.
    hidden.register_hook(lambda gradient: gradient.zero_())  # As autograd does for a residual.
    loss = ((hidden + bags(torch.full((512, 1), 2))) * 3).sum()
    keep_busy()
    loss.backward()
    optimizer.step()
    assert set(table[2].tolist()) == {-3 * 512}


def test_the_device_gets_distinct_rows_or_pooled_bags_and_no_id_is_deduplicated_twice(client):
    table = client.create_table("t", 1000, 256, optimizer=embank.SGD(1), init=embank.Constant(0))
    words = embank.torch.Embedding(table, output_device=DEVICE)
    bags = embank.torch.EmbeddingBag(table, "sum", output_device=DEVICE)
    optimizer, row = embank.torch.Optimizer(words), 4 * 256
    with torch.no_grad():
        assert peak_memory(lambda: bags(torch.arange(1000).view(4, -1))) == 4 * row
        assert 1008 * row < peak_memory(lambda: words(torch.arange(1000) % 8)) < 1040 * row
    words.prefetch(ids := torch.arange(1000) % 7)
    plan = words._prefetched._waiting[0].lookup.sent.plan
    words(ids).sum().backward()
    optimizer.step()
    assert plan.reuses == 3  # By the lookup, the sum of the gradients, and the update.
    assert table[:8][:, 0].tolist() == [-143] * 6 + [-142, 0]


@pytest.mark.parametrize("concatenate", [False, True])
@pytest.mark.parametrize("kinds", [POOLED, [*POOLED, "max"]], ids=["pooled", "with a maximum"])
@pytest.mark.parametrize("way", WAYS)
def test_a_prefetch_of_host_ids_hits_wherever_forward_gets_them(
    client, monkeypatch, way, kinds, concatenate
):
    place, options = WAYS[way]
    model = Model(kinds, client, concatenate, **options)
    optimizer = model.optimizer(background=True)
    monkeypatch.delattr("embank._native.lookup_features")
    for seed in range(3):
        batch = model.batch(seed, place)
        with counting() as counts:
            model.features.prefetch(model.batch(seed), concatenate=concatenate)
            step(model, optimizer, batch)
        assert (counts["uploads"], counts["pageable"]) == (1, 0)
    optimizer.flush()
    assert_same(model, trained_reference(kinds, 3))


@pytest.mark.parametrize("way", WAYS)
def test_prefetched_rows_reach_the_device_before_the_forward_pass(client, way):
    place, options = WAYS[way]
    model = Model(POOLED, client, True, **options).requires_grad_(False)
    batches = [model.batch(seed, place) for seed in range(2)]
    model(batches[0])
    gc.collect()  # Or earlier tests' tensors might be freed while it watches.
    before, deadline = memory_in_use(), time.monotonic() + 60
    model.features.prefetch(model.batch(1), concatenate=True)
    while memory_in_use() < before + SAMPLES * DIM * len(POOLED) * 4:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    model.features["f0"]._prefetched._waiting[0].forwarded.upload.result()
    with counting() as counts:
        loss = model(batches[1])
    assert counts["uploads"] == 0
    torch.testing.assert_close(loss.cpu(), Model(POOLED)(model.batch(1)).detach())


def test_bad_ids_are_named_and_an_empty_batch_works(client):
    model = Model(["one", "sum"], client, output_device=DEVICE)
    words, bags = model.features["f0"], model.features["f1"]
    words.prefetch(torch.tensor([1]))
    with pytest.raises(IndexError, match=f'table "f0": ID {ROWS} at position 2 is out of range'):
        words(torch.tensor([7, 7, ROWS]).to(DEVICE))
    bags.prefetch(bad := torch.tensor([[7, ROWS]]))
    with pytest.raises(IndexError, match=f'table "f1": ID {ROWS} at position 1 is out of range'):
        bags(bad)
    optimizer, none = model.optimizer(), torch.zeros(0, 2, dtype=torch.int64).to(DEVICE)
    rows = model.features({"f0": none, "f1": none})
    assert [one.shape for one in rows.values()] == [(0, 2, DIM), (0, DIM)]
    sum(one.sum() for one in rows.values()).backward()
    optimizer.step()
    with pytest.raises(ValueError, match="output_device 'gpu' is no device"):
        embank.torch.Embedding(words.table, output_device="gpu")


def test_output_device_follows_to_and_survives_a_pickle(client):
    words = embank.torch.Embedding(client.create_table("t", 9, 4), output_device=DEVICE.type)
    ids, expected = torch.tensor([1, 8]), torch.from_numpy(words.table[[1, 8]])
    for module in (words, pickle.loads(pickle.dumps(words)), embank.torch.to_local(words)):
        assert module(ids).device == DEVICE and torch.equal(module(ids).cpu(), expected)
    torch.save(words, saved := io.BytesIO())
    moved = torch.load(io.BytesIO(saved.getvalue()), "cpu", weights_only=False)
    assert moved.output_device.type == "cpu"
    assert torch.equal(torch.jit.script(embank.torch.to_local(moved))(ids), expected)
    moved.output_device = DEVICE.type
    assert moved(ids).device == DEVICE
    assert (words.half()(ids).dtype, words(ids).device) == (torch.float16, DEVICE)
    assert words.cpu()(ids.to(DEVICE)).is_cpu
    assert embank.torch.Embedding(words.table, output_device="meta")(ids).is_meta


@pytest.mark.parametrize("concatenate", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_the_operators_take_the_same_way(client, monkeypatch, way, concatenate):
    place, options = WAYS[way]
    model = run = Model(POOLED, client, concatenate, **options)
    if DEVICE.type == "cuda":
        torch.compiler.reset()
        run = torch.compile(model, fullgraph=True, backend="aot_eager")
    else:  # The compiler does not know the stand-in.
        monkeypatch.setattr("embank.torch._lookups.calls.is_traced", lambda: True)
    optimizer, batches = model.optimizer(), [model.batch(seed, place) for seed in range(2)]
    step(run, optimizer, batches[0])
    with counting() as counts:
        step(run, optimizer, batches[1])
    back = 1 if place == "cpu" else 2
    assert counts == {"uploads": 1, "downloads": back, "pageable": 0, "waits": back}
    assert_same(model, trained_reference(POOLED, 2))


if DEVICE.type == "cuda":

    @pytest.mark.parametrize("way", WAYS)
    def test_the_compilers_cuda_graphs_leave_the_lookups_out(client, way):
        place, options = WAYS[way]
        model = Model(["sum", "one"], client, True, **options)
        torch.compiler.reset()
        run, optimizer = torch.compile(model, mode="reduce-overhead"), model.optimizer()
        for seed in range(5):
            step(run, optimizer, model.batch(seed, place))
        assert_same(model, trained_reference(["sum", "one"], 5))

    def test_capturing_a_lookup_by_hand_is_refused(client):
        words = embank.torch.Embedding(client.create_table("t", 9, 4), output_device=DEVICE)
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            torch.ones(1, device=DEVICE)
            with pytest.raises(embank.FailedPreconditionError, match="a CUDA graph cannot hold"):
                words(torch.tensor([1]))

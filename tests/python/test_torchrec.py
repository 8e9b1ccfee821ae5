"""embank.torchrec beside TorchRec's own modules."""

import copy
import functools
import re
import subprocess
import sys

import pytest
import torch
import torchrec
from torchrec import EmbeddingBagConfig, EmbeddingConfig, KeyedJaggedTensor, PoolingType
from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward

import embank
import embank.torchrec
from conftest import ROOT
from nets import ADAGRAD

pytestmark = pytest.mark.filterwarnings('error:table "')

OPTIMIZER = embank.Adagrad(**ADAGRAD)
KEYS = ["c", "unused", "a", "b", "alone"]


def bag_configs(pooling=PoolingType.MEAN):
    """Features share a table, and tables share a feature."""
    return [
        EmbeddingBagConfig(30, 4, "t", feature_names=["a", "b"]),
        EmbeddingBagConfig(20, 8, "u", feature_names=["b", "c"], pooling=pooling),
        EmbeddingBagConfig(20, 4, "alone"),
    ]


def row_configs():
    return [
        EmbeddingConfig(30, 4, "t", feature_names=["a", "b"]),
        EmbeddingConfig(20, 4, "u", feature_names=["b", "c"]),
    ]


def batch(seed, weighted=False, varied=False, dtype=torch.int64):
    torch.manual_seed(seed)
    strides = [3, 1, 4, 2, 6] if varied else [6] * 5
    lengths = torch.randint(4, (sum(strides),), dtype=dtype)
    values = torch.randint(20, (int(lengths.sum()),), dtype=dtype)
    options = {"weights": torch.rand(len(values))} if weighted else {}
    if varied:
        options["stride_per_key_per_rank"] = [[stride] for stride in strides]
        options["inverse_indices"] = KEYS, torch.stack([torch.randint(n, (6,)) for n in strides])
    return KeyedJaggedTensor(KEYS, values, lengths=lengths, **options)


def flat(output):
    if isinstance(output, dict):
        return [
            (key, one.values(), one.lengths(), one.weights_or_none()) for key, one in output.items()
        ]
    return [(output.keys(), output.values(), torch.tensor(output.length_per_key()))]


def assert_train_alike(ours, theirs, batches, call=None):
    optimizers = embank.torch.Optimizer(ours), torch.optim.Adagrad(theirs.parameters(), **ADAGRAD)
    for features in batches:
        outputs = [flat((ours if call is None else call)(features)), flat(theirs(features))]
        assert [one[0] for one in outputs[0]] == [one[0] for one in outputs[1]]
        torch.testing.assert_close(*([one[1:] for one in output] for output in outputs))
        for output, optimizer in zip(outputs, optimizers, strict=True):
            optimizer.zero_grad()
            sum(one[1].sin().sum() for one in output).backward()
            optimizer.step()
    local = embank.torch.to_local(ours)
    assert type(local) is type(theirs)
    torch.testing.assert_close(local.state_dict(), theirs.state_dict(), atol=1e-5, rtol=0)
    torch.testing.assert_close(flat(local(features))[0][1], flat(theirs(features))[0][1])


@pytest.mark.parametrize(
    "options", [{}, {"weighted": True}, {"varied": True}, {"dtype": torch.int32}]
)
def test_bags_match_after_loading_torchrecs_state(client, options):
    weighted = "weighted" in options
    configs = bag_configs(PoolingType.SUM if weighted else PoolingType.MEAN)
    ours = embank.torchrec.EmbeddingBagCollection(configs, client, OPTIMIZER, is_weighted=weighted)
    theirs = torchrec.EmbeddingBagCollection(configs, weighted)
    ours.load_state_dict(theirs.state_dict())
    assert_train_alike(ours, theirs, [batch(seed, **options) for seed in range(5)])


@pytest.mark.parametrize("need_indices", [False, True])
def test_sequences_match_after_loading_torchrecs_state(client, need_indices):
    ours = embank.torchrec.EmbeddingCollection(
        row_configs(), client, OPTIMIZER, need_indices=need_indices
    )
    theirs = torchrec.EmbeddingCollection(row_configs(), need_indices=need_indices)
    ours.load_state_dict(theirs.state_dict())
    assert_train_alike(ours, theirs, [batch(seed) for seed in range(5)])


def test_a_compiled_collection_matches(client):
    theirs = torchrec.EmbeddingBagCollection(bag_configs())
    ours = embank.torchrec.convert(copy.deepcopy(theirs), client, OPTIMIZER)
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    assert_train_alike(ours, theirs, [batch(seed) for seed in range(3)], compiled)


def test_weights_that_are_learnt_get_their_gradients(client):
    theirs = torchrec.EmbeddingBagCollection(bag_configs(PoolingType.SUM), is_weighted=True)
    gradients = []
    for model in (embank.torchrec.convert(copy.deepcopy(theirs), client), theirs):
        features = batch(0, weighted=True)
        weights = features.weights().requires_grad_()
        model(features).values().sin().sum().backward()
        gradients.append(weights.grad)
    torch.testing.assert_close(*gradients)


def test_all_the_features_take_one_round_trip_and_can_be_prefetched(client, monkeypatch):
    ours, calls = embank.torchrec.EmbeddingBagCollection(bag_configs(), client), []
    look_up = embank._native.lookup_features
    monkeypatch.setattr(
        embank._native, "lookup_features", lambda *a: calls.append(a[2]) or look_up(*a)
    )
    expected = ours(batch(0)).values()
    ours.prefetch(batch(0))
    assert torch.equal(ours(batch(0)).values(), expected) and calls == [True]


def test_convert_keeps_weights_ties_and_freezes(client):
    bags, rows = (
        torchrec.EmbeddingBagCollection(bag_configs()),
        torchrec.EmbeddingCollection(row_configs()[:1]),
    )
    rows.embeddings["t"].weight = bags.embedding_bags["t"].weight
    bags.embedding_bags["u"].requires_grad_(False)
    model = torch.nn.ModuleDict({"bags": bags, "again": bags, "rows": rows})
    assert embank.torchrec.convert(model, client, prefix="job/") is model
    assert model.bags is model.again and not list(model.parameters())
    assert [table.name for table in client.tables()] == ["job/alone", "job/t", "job/u"]
    assert model.rows.embeddings["t"].table[:].tolist() == rows.embeddings["t"].weight.tolist()
    assert [one.weight.requires_grad for one in model.bags.embedding_bags.values()] == [
        True,
        False,
        True,
    ]


def test_convert_refuses_to_drop_an_optimizer_in_backward_unasked(client):
    model = torchrec.EmbeddingBagCollection(bag_configs())
    apply_optimizer_in_backward(torch.optim.SGD, model.parameters(), {"lr": 0.5})
    with pytest.raises(ValueError, match='table "t": apply_optimizer_in_backward does not carry'):
        embank.torchrec.convert(model, client)
    embank.torchrec.convert(model, client, embank.SGD(0.5))


def test_convert_overwrites_a_table_only_if_asked(client):
    taken = client.create_table("u", 20, 8)
    before, theirs = taken[:], torchrec.EmbeddingBagCollection(bag_configs())
    with pytest.raises(embank.AlreadyExistsError, match=r'table "u": .*replace=True'):
        embank.torchrec.convert(theirs, client)
    assert client.tables() == [taken] and (taken[:] == before).all()
    embank.torchrec.convert(theirs, client, replace=True)
    assert client.table("u")[:].tolist() == theirs.embedding_bags["u"].weight.tolist()


def test_tables_start_as_their_configs_say_and_are_then_opened_as_they_are(client):
    configs = [
        EmbeddingBagConfig(400, 8, "usual"),
        EmbeddingBagConfig(400, 8, "range", weight_init_min=2, weight_init_max=3),
        EmbeddingBagConfig(4, 8, "own", init_fn=functools.partial(torch.nn.init.constant_, val=7)),
    ]
    embank.torchrec.convert(
        torchrec.EmbeddingBagCollection(configs, device=torch.device("meta")), client
    )
    ranges = [
        float(pick(table[:]))
        for table in client.tables()
        for pick in (lambda x: x.min(), lambda x: x.max())
    ]
    assert ranges == pytest.approx([7, 7, 2, 3, -0.05, 0.05], abs=0.005)
    client.table("own")[0] = 1
    embank.torchrec.EmbeddingBagCollection(configs, client)
    assert client.table("own")[0][0] == 1


def test_bad_input_is_named(client):
    build = functools.partial(embank.torchrec.EmbeddingBagCollection, client=client)
    with pytest.raises(ValueError, match='table "t": two configs'):
        build(2 * bag_configs())
    with pytest.raises(ValueError, match="'t' must be an EmbeddingBagConfig"):
        build(row_configs())
    with pytest.raises(ValueError, match="INT8"):
        build([EmbeddingBagConfig(4, 4, "q", data_type=torchrec.DataType.INT8)])
    with pytest.raises(ValueError, match=r"no torchrec.EmbeddingBagCollection"):
        embank.torchrec.convert(torch.nn.Linear(1, 1), client)
    assert not client.tables()
    with pytest.raises(KeyError, match="lacks the features 'c', 'alone'"):
        build(bag_configs())(batch(0).permute([2, 3]))
    with pytest.raises(ValueError, match="no weights"):
        build(bag_configs(PoolingType.SUM), is_weighted=True)(batch(0))


def test_the_dlrm_example_matches_torchrec_alone_and_under_torchrun(cluster, client):
    def losses(*launcher, flags=()):
        command = [
            sys.executable,
            *launcher,
            ROOT / "examples/torchrec_dlrm.py",
            "--rows=500",
            "--steps=20",
        ]
        run = subprocess.run([*command, *flags], capture_output=True, text=True)
        assert run.returncode == 0, run.stderr
        return [float(loss) for loss in re.findall(r"loss (\S+)", run.stdout)]

    theirs = losses(flags=["--in-process"])
    assert len(theirs) == 20 and theirs[-1] < theirs[0]
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    assert losses() == pytest.approx(theirs, abs=1e-5)
    assert losses(*torchrun, flags=["--cluster", cluster.addresses[0]]) == pytest.approx(
        theirs, abs=1e-5
    )

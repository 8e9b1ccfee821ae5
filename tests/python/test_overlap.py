"""Prefetching, steps in the background, and the options of the data path."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

import embank
import embank.torch
from conftest import frozen, no_warning_about_tables

ALL = torch.arange(100)


def add_one(module, optimizer):
    """Returns how many steps the rows had seen."""
    rows = module(ALL)
    (-rows.sum()).backward()
    optimizer.step()
    (seen,) = (rows - ALL[:, None]).unique().tolist()
    return seen


def test_a_prefetch_sees_the_writes_started_before_it_and_no_others(table):
    calls = []
    for _ in range(10):
        calls.append(table.prefetch([0, 99]))
        table.update_async([0, 99], -np.ones((2, 4)))
    table.client.flush()
    assert table[0].tolist() == [10] * 4
    assert [call.result()[:, 0].tolist() for call in calls] == [[i, 99 + i] for i in range(10)]


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("depth", [0, 1, 3])
def test_rows_are_stale_by_exactly_the_depth_of_the_prefetch(table, background, depth):
    module = embank.torch.Embedding(table)
    optimizer = embank.torch.Optimizer(module, background=background)
    seen = []
    for step in range(-depth, 20):
        module.prefetch(ALL, max_staleness=depth)
        if step >= 0:
            seen.append(add_one(module, optimizer))
    optimizer.flush()
    assert seen == [max(step - depth, 0) for step in range(20)]
    assert table[0].tolist() == [20] * 4


def test_rows_that_are_too_stale_or_were_not_prefetched_are_looked_up_afresh(table):
    module = embank.torch.Embedding(table)
    optimizer = embank.torch.Optimizer(module, background=True)
    for _ in range(3):
        module.prefetch(ALL)
    module.prefetch(ALL.flip(0), max_staleness=100)
    assert [add_one(module, optimizer) for _ in range(6)] == [0, 0, 2, 3, 4, 5]
    with pytest.raises(ValueError, match="max_staleness"):
        module.prefetch(ALL, max_staleness=-1)


def test_a_prefetched_step_in_the_background_needs_no_shard(cluster, table):
    features = embank.torch.EmbeddingBagCollection(
        {"bags": table, "learnt": table, "rows": embank.torch.Embedding(table)}, mode="sum"
    )
    optimizer = embank.torch.Optimizer(features, background=True)
    ids, weights = ALL.reshape(2, 50), torch.ones(2, 50, requires_grad=True)
    batch = {"bags": ids, "learnt": (ids, None, weights), "rows": ALL}
    features(batch)
    features.prefetch({**batch, "learnt": ids})
    optimizer.flush()
    with frozen(cluster.pids[0]):
        rows = features(batch)
        sum(one.sum() for one in rows.values()).backward()
        optimizer.step()
    optimizer.flush()
    assert rows["bags"][:, 0].tolist() == rows["learnt"][:, 0].tolist() == [1225, 3725]
    assert weights.grad.flatten().tolist() == (4 * ALL).tolist()
    assert table[:][:, 0].tolist() == (ALL - 3).tolist()


@pytest.mark.parametrize("next_call", ["forward", "prefetched forward", "flush"])
def test_a_failed_background_step_surfaces_at_the_next_call(table, next_call):
    module = embank.torch.Embedding(table)
    optimizer = embank.torch.Optimizer(module, background=True)
    (module(ALL).sum() * torch.nan).backward()
    optimizer.step()
    with pytest.raises(ValueError, match=r"earlier background write failed.*NaN"):
        if next_call == "prefetched forward":
            module.prefetch(ALL)
        optimizer.flush() if next_call == "flush" else module(ALL)
    assert add_one(module, optimizer) == 0


def test_loading_weights_or_copying_a_module_leaves_its_prefetches_behind(table):
    module = embank.torch.Embedding(table)
    module.prefetch(ALL)
    twin = copy.deepcopy(module)
    module.load_state_dict({"weight": torch.ones(100, 4)})
    assert module(ALL).unique().tolist() == twin(ALL).unique().tolist() == [1]


def test_the_transport_and_the_wire_dtype_travel_with_a_pickle(cluster, table):
    assert table.client.transports == ["shm"] * 3
    table[0] = 1 + 2**-9
    with embank.connect(cluster.addresses, transport="grpc", wire_dtype=torch.bfloat16) as client:
        pickled = pickle.dumps(client.table("t"))
    rounded = pickle.loads(pickled)
    assert rounded.client.transports == ["grpc"] * 3
    assert rounded[0].tolist() == [1] * 4 != table[0].tolist()
    with pytest.raises(ValueError, match="not 'float16'"):
        embank.connect(cluster.addresses, wire_dtype="float16")


IN_TWO_NAMESPACES = """
import os, subprocess, sys, embank
def ip(command, *prefix): subprocess.run([*prefix, "ip", *command.split()], check=True)
command = "unshare --net sh -c".split() + ['echo; read _; exec "$@"', "sh", sys.executable]
command += "-m embank serve --quiet --insecure --listen 10.0.0.2:7070".split()
shard = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
try:
    shard.stdout.readline()
    ip(f"link add near type veth peer name far netns {shard.pid}")
    for end, number, prefix in ("near", 1, []), ("far", 2, ["nsenter", "-n", f"-t{shard.pid}"]):
        ip(f"address add 10.0.0.{number}/24 dev {end}", *prefix)
        ip(f"link set {end} up", *prefix)
    shard.stdin.write(b"\\n"), shard.stdin.flush()
    client = embank.connect("10.0.0.2:7070")
    print(client.transports, client.create_table("t", 9, 1, init=embank.Constant(3))[8])
finally:
    shard.kill()
"""


def test_a_shard_in_another_network_namespace_is_called_over_tcp_without_a_word():
    isolated = ["unshare", "--map-root-user", "--net"]
    veth = ["ip", "link", "add", "near", "type", "veth", "peer", "name", "far"]
    if subprocess.run([*isolated, *veth], capture_output=True).returncode != 0:
        pytest.skip("needs network namespaces and veth")
    command = [*isolated, sys.executable, "-c", IN_TWO_NAMESPACES]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("['tcp'] [3.]\n", "")


def test_results_that_are_kept_are_never_overwritten(client):
    table = client.create_table("t", 4096, 256, init=embank.Constant(0), optimizer=embank.SGD(lr=1))
    kept = []
    for _ in range(15):  # More than the memory that is shared with the shards holds.
        kept.append(table[:][::2])
        table.update(np.arange(4096), -np.ones((4096, 256), np.float32))
    client.close()
    assert [np.unique(rows).tolist() for rows in kept] == [[step] for step in range(15)]


def test_a_plain_write_overtakes_no_prefetch_or_background_write(client):
    table = client.create_table("wide", 8192, 64, init=embank.Constant(0), optimizer=embank.SGD(1))
    ids, ones = np.arange(8192), np.ones((8192, 64), np.float32)
    for _ in range(10):
        table.update_async(ids, ones)
        ahead = table.prefetch(ids)
        table[:] = 0
        assert (ahead.result() == -1).all()
        assert not table[:].any()


def test_a_failed_background_step_does_not_take_the_next_one_with_it(table):
    module = embank.torch.Embedding(table)
    optimizer = embank.torch.Optimizer(module, background=True)
    bad, good = module(ALL[:1]), module(ALL[1:2])
    (bad.sum() * torch.nan).backward()
    optimizer.step()
    table._connection.wait_for_writes()
    (-good.sum()).backward()
    with pytest.raises(ValueError, match="earlier background write"):
        optimizer.step()
    optimizer.step()
    optimizer.flush()
    assert table[:2][:, 0].tolist() == [0, 2]


def test_background_steps_need_one_client_for_a_table(cluster, table):
    other = embank.connect(cluster.addresses).table(table.name)
    modules = [embank.torch.Embedding(table), embank.torch.Embedding(other)]
    with pytest.raises(ValueError, match="one client"):
        embank.torch.Optimizer(modules, background=True)


def test_a_background_optimizer_takes_its_modules_from_a_generator(table):
    module = embank.torch.Embedding(table)
    optimizer = embank.torch.Optimizer(iter([module]), background=True)
    assert [add_one(module, optimizer) for _ in range(2)] == [0, 1]


def test_a_step_that_raises_leaves_no_scale_behind(table):
    module = embank.torch.Embedding(table)
    optimizer, scaler = embank.torch.Optimizer(module), torch.amp.GradScaler("cpu")
    optimizer.param_groups[0]["lr"] = -1
    scaler.scale(-module(ALL[:1]).sum()).backward()
    with pytest.raises(ValueError, match=r"lr|rate"):
        scaler.step(optimizer)
    scaler.update()
    optimizer.param_groups[0]["lr"] = 1
    scaler.scale(-module(ALL[:1]).sum()).backward()
    scaler.step(optimizer)
    assert table[0].tolist() == [1] * 4


@pytest.mark.parametrize("training", [True, False])
def test_prefetches_that_keep_going_unused_warn(table, training):
    words = embank.torch.Embedding(table, freeze=not training)
    optimizer, ids = embank.torch.Optimizer(words), torch.tensor([1, 2])

    def run(prefetched):
        for one in prefetched:
            words.prefetch(one)
            rows = words(ids)
            if training:
                rows.sum().backward()
                optimizer.step()

    with no_warning_about_tables():
        run([ids, ids + 1, ids + 1] * 20)
    with pytest.warns(match='table "t": its prefetches keep going unused'):
        run([ids + 1] * 30)

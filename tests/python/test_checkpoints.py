"""Saving and restoring, through real shards. tests/golden/checkpoint-1/ must open for ever."""

import errno
import json
import os
import pickle
import pty
import resource
import shutil
import signal
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
import xxhash

import embank
from checkpoints import COUNTED, IDS, command, counter, flip, names_in, status_of
from conftest import ROOT, frozen, output_of, python

OPTIMIZERS = [
    embank.SGD(lr=0.1),
    embank.Adagrad(lr=0.1, initial_accumulator_value=0.5),
    embank.RowWiseAdagrad(lr=0.1),
    embank.SparseAdam(lr=0.1, betas=(0.8, 0.9), weight_decay=0.01),
]
SHAPES = [
    {"rows": 300},
    {"rows": 10**9, "grow": True, "init": embank.Uniform(-1, 1), "seed": 2**64 - 1},
    {"rows": None, "admit_probability": 0.5},
]


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_text())


def files_of(folder):
    """What the manifest names, and itself."""
    manifest = manifest_of(folder)
    data = [file["name"] for table in manifest["tables"] for file in table["files"]]
    return {"manifest.json", manifest["extra"]["name"], *data}


def rewrite_manifest(folder, manifest):
    """With its own checksum as docs/checkpoint-format.md specifies it."""
    text = json.dumps({**manifest, "manifest_xxh3": "0" * 16})
    (folder / "manifest.json").write_text(text.replace("0" * 16, xxhash.xxh3_64_hexdigest(text), 1))


# Going on from a checkpoint.


def train(tables, steps):
    for step in steps:
        random = np.random.default_rng(step)
        for table in tables:
            ids = random.integers(-150 if table.rows is None else 0, 150, 40)
            table.update(ids, table[ids] + random.standard_normal((40, table.dim), np.float32))


def outcome_of(table):
    ids = np.arange(-150 if table.rows is None else 0, 300)
    evicted = table.evict(idle_steps=6) if table.spec.grow else None
    return table.spec, table.step, evicted, table.keys().tolist(), table[ids].tobytes()


@pytest.mark.parametrize(("count", "transport"), [(1, "auto"), (5, "grpc")])
def test_training_goes_on_bit_for_bit_on_other_shards(client, tmp_path, count, transport):
    tables = [
        client.create_table(f"{i} {j} {dtype}", dim=5, dtype=dtype, optimizer=optimizer, **shape)
        for i, optimizer in enumerate(OPTIMIZERS)
        for j, shape in enumerate(SHAPES)
        for dtype in ("float32", "bfloat16")
    ]
    train(tables, range(5))
    client.save(tmp_path)
    train(tables, range(5, 8))
    with embank.LocalCluster(count, partitions=32) as other:
        resumed = embank.connect(other.addresses, transport=transport)
        assert resumed.restore(tmp_path) == b""
        twins = [resumed.table(table.name) for table in tables]
        train(twins, range(5, 8))
        for table, twin in zip(tables, twins, strict=True):
            assert outcome_of(twin) == outcome_of(table)
            assert twin.step == 8 and twin != table


def test_a_restore_turns_back_rows_steps_and_keys_under_open_handles(client, table, tmp_path):
    keys, empty = counter(client, "keys", None), counter(client, "empty", None)
    keys.update_async([-7], np.ones((1, 4)))  # A save waits for it.
    client.save(tmp_path / "a" / "b", extra=b"\0\xff state")
    for one in (table, keys, empty):
        one.update([1], np.ones((1, 4)))
    assert client.restore(str(tmp_path / "a" / "b")) == b"\0\xff state"
    assert table[:].tolist() == COUNTED
    assert (keys.keys().tolist(), keys[-7].tolist(), empty.stored_rows) == ([-7], [-1] * 4, 0)
    keys.update([1], np.ones((1, 4)))
    assert (table.step, keys.step, empty.step) == (0, 2, 0)


def test_tables_that_are_not_in_the_checkpoint_stay_on_a_whole_cluster(client, table, tmp_path):
    other = counter(client, "other")
    client.save(tmp_path, tables=[table])
    other.update(IDS, np.ones((100, 4)))
    different = client.create_table("t", 5, 2, replace=True)
    client.restore(tmp_path)
    assert (other[:] == -1).all() and other.step == 1
    assert client.table("t")[:].tolist() == COUNTED
    with pytest.raises(KeyError, match="open it again"):
        different[0]


def test_a_blank_shard_joins_only_if_no_other_table_would_be_lost(shards, tmp_path):
    first, second = shards.start(), shards.start()
    client = embank.connect(first)
    counter(client)[:] = COUNTED
    client.save(tmp_path)
    counter(client, "other")
    wider = embank.connect([first, second])
    with pytest.raises(RuntimeError, match='"other" is not in the checkpoint'):
        wider.restore(tmp_path)
    client.drop_table("other")
    wider.restore(tmp_path)
    assert wider.addresses == [first, second] and wider.table("t")[:].tolist() == COUNTED


def test_wrong_arguments_write_nothing(client, tmp_path):
    with pytest.raises(RuntimeError, match="no tables"):
        client.save(tmp_path / "c")
    counter(client)
    with pytest.raises(KeyError, match="nope"):
        client.save(tmp_path / "c", tables=["t", "nope"])
    with pytest.raises(ValueError, match="extra must be bytes"):
        client.save(tmp_path / "c", extra="text")
    with pytest.raises(ValueError, match="keep_last must be at least 1"):
        client.save(tmp_path / "c", keep_last=0)
    with pytest.raises(FileNotFoundError):
        client.restore(tmp_path / "c")
    assert names_in(tmp_path) == set()


def test_rows_agree_with_their_state_under_running_trainers(client, tmp_path):
    settings = {"init": embank.Constant(0), "optimizer": embank.Adagrad(lr=1, eps=0)}
    tables = [client.create_table(str(rows), rows, 256, **settings) for rows in (2000, None)]
    stop, begun = threading.Event(), threading.Barrier(3)

    def push(table):
        ids, ones = np.arange(2000), np.ones((2000, 256), np.float32)
        table.update(ids, ones)
        begun.wait()
        while not stop.is_set():
            table.update(ids, ones)

    trainers = [threading.Thread(target=push, args=(table,)) for table in tables]
    for trainer in trainers:
        trainer.start()
    seen = set()
    try:
        begun.wait()
        while len(seen) < 20:
            client.save(tmp_path)
            for table in manifest_of(tmp_path)["tables"]:
                (file,) = table["files"]
                tensors = safetensors.numpy.load_file(tmp_path / file["name"])
                # After n gradients of 1, the sum is n and the weight is -(1/√1 + ... + 1/√n).
                counts = tensors["sum"][:, 0].astype(int)
                weights = -np.cumsum(1 / np.sqrt(np.arange(1, counts.max() + 1, dtype=np.float32)))
                assert len(counts) == 2000 and counts.max() <= table["step"]
                assert (tensors["sum"] == counts[:, None]).all()
                assert (tensors["weights"] == weights[counts - 1, None]).all()
                seen.update((table["name"], count) for count in counts)
    finally:
        stop.set()
        for trainer in trainers:
            trainer.join()


# The format.


def test_safetensors_alone_reads_the_rows_and_their_state(client, tmp_path):
    weights = np.random.default_rng(0).standard_normal((9000, 1024), np.float32)
    counter(client, "large", *weights.shape)[:] = weights
    adam = embank.SparseAdam(lr=1, betas=(0.5, 0.75), eps=0)
    counter(client, "keys", None, 3, dtype="bfloat16", optimizer=adam).update([-5], [[2, -4, 8]])
    client.save(tmp_path)
    tables = {table["name"]: table for table in manifest_of(tmp_path)["tables"]}

    assert len(tables["large"]["files"]) == 2
    for file in tables["large"]["files"]:
        rows = safetensors.numpy.load_file(tmp_path / file["name"])["weights"]
        assert np.array_equal(rows, weights[file["first_row"] :][: file["rows"]])
        assert xxhash.xxh3_64_hexdigest((tmp_path / file["name"]).read_bytes()) == file["xxh3"]
    tensors = safetensors.torch.load_file(tmp_path / tables["keys"]["files"][0]["name"])
    assert {name: tensor.tolist() for name, tensor in tensors.items()} == {
        "ids": [-5],
        "last_step": [1],
        "weights": [[-1, 1, -1]],
        "exp_avg": [[1, -2, 4]],
        "exp_avg_sq": [[1, 4, 16]],
    }
    client.drop_table("large")
    client.restore(tmp_path)
    assert np.array_equal(client.table("large")[:], weights)


def test_a_version_1_checkpoint_opens(client):
    """Each table had one update, of its row 1 by [3, -4], at a rate of 1, from a start of 0."""
    assert client.restore(ROOT / "tests/golden/checkpoint-1") == b"version 1"
    after_one_and_two = {
        "sgd": ([-3, 4], [-6, 8]),
        "adagrad": ([-1, 1], [-1 - 0.5**0.5, 1 + 0.5**0.5]),
        "row-wise": (
            np.array([-3, 4]) / 12.5**0.5,
            np.array([-3, 4]) * (1 / 12.5**0.5 + 1 / 25**0.5),
        ),
        "adam": ([-1, 1], [-2, 2]),
    }
    for name, (one, two) in after_one_and_two.items():
        table = client.table(name)
        assert table.step == 1 and np.allclose(table[[0, 1]], [[0, 0], one])
        table.update([1], [[3, -4]])
        assert np.allclose(table[1], two)
    assert client.table("sgd").spec.dtype == "bfloat16"
    assert (client.table("adam").rows, client.table("adam").keys().tolist()) == (None, [1])
    # Rows that were never trained are not in the files.
    for name, init in (("normal", embank.Normal(2, 1)), ("uniform", embank.Uniform(-1, 3))):
        fresh = client.create_table("fresh", 10**9, 2, init=init, seed=7, grow=True, replace=True)
        assert np.array_equal(client.table(name)[IDS], fresh[IDS])


# Damage.


@pytest.fixture
def refused(client, table, tmp_path):
    """Saves to tmp_path, and gives a check that a restore fails without changing the cluster."""
    client.save(tmp_path, extra=b"state")
    table[0] = 7
    bystander = embank.connect(client.addresses).table("t")

    def check(kind, *phrases):
        with pytest.raises(kind) as raised:
            client.restore(tmp_path)
        assert all(phrase in str(raised.value) for phrase in phrases), raised.value
        assert not raised.value.maybe_applied and bystander[0].tolist() == [7] * 4

    return check


@pytest.mark.parametrize("pattern", ["*.safetensors", "*-extra", "manifest.json"])
def test_a_flipped_cut_longer_or_missing_file_is_refused_by_name(refused, tmp_path, pattern):
    (path,) = tmp_path.glob(pattern)
    whole = path.read_bytes()
    for position in (0, len(whole) // 2, -1):
        flip(path, position)
        refused(embank.DataLossError, path.name)
        path.write_bytes(whole)
    for damaged in (whole[:-1], b"", whole + b"\n"):
        path.write_bytes(damaged)
        refused(embank.DataLossError, path.name)
    path.unlink()
    refused(FileNotFoundError if pattern == "manifest.json" else embank.DataLossError, path.name)


def test_no_byte_of_the_manifest_can_flip_unnoticed(refused, tmp_path):
    path = tmp_path / "manifest.json"
    for position in range(path.stat().st_size):
        flip(path, position)
        refused(embank.DataLossError, "manifest.json")
        flip(path, position)


def test_a_newer_version_is_refused_and_not_overwritten(refused, client, tmp_path):
    rewrite_manifest(tmp_path, {"format": "embank-checkpoint", "version": 4})
    refused(RuntimeError, "manifest.json", "version 4", "upgrade")
    with pytest.raises(RuntimeError, match="version 4"):
        embank.latest_checkpoint(tmp_path)
    with pytest.raises(RuntimeError, match="left alone"):
        client.save(tmp_path)


def test_a_manifest_that_lies_is_refused_though_its_checksum_is_right(refused, client, tmp_path):
    manifest = manifest_of(tmp_path)
    (table,) = manifest["tables"]
    (file,) = table["files"]
    for name in (f"../{tmp_path.name}/{file['name']}", str(tmp_path / file["name"]), ".."):
        lying = {**table, "files": [{**file, "name": name}]}
        rewrite_manifest(tmp_path, {**manifest, "tables": [lying]})
        refused(embank.DataLossError, name, "not in the checkpoint's own folder")
    for change, phrase in (({"rows": 101}, "each of its rows"), ({"dim": 5}, file["name"])):
        rewrite_manifest(tmp_path, {**manifest, "tables": [{**table, **change}]})
        refused(embank.DataLossError, phrase)
    rewrite_manifest(tmp_path, manifest)
    assert client.restore(tmp_path) == b"state"


@pytest.mark.parametrize("grow", [False, True])
def test_a_checkpoint_that_will_not_fit_is_refused(client, tmp_path, grow):
    counter(client, rows=10_000, dim=256, grow=grow)[:] = 1
    client.save(tmp_path)
    with embank.LocalCluster(1, memory_limit="16MiB") as small:
        restorer = embank.connect(small.addresses)
        old = counter(embank.connect(small.addresses))
        counter(restorer, "other", 8000, 256)
        with pytest.raises(MemoryError, match=f"needs .* on shard {small.addresses[0]}"):
            restorer.restore(tmp_path)
        assert old[0].tolist() == [0] * 4
        restorer.drop_table("other")
        for _ in range(2):  # The table that it replaces makes room.
            restorer.restore(tmp_path)
        assert (restorer.table("t")[:] == 1).all()


# Folders of checkpoints.


def test_latest_checkpoint_finds_only_complete_ones(client, table, tmp_path):
    assert embank.latest_checkpoint(tmp_path / "absent") is None
    (tmp_path / "notes.txt").write_text("")
    assert embank.latest_checkpoint(tmp_path) is None
    for name in ("step-9", "step-10", "cut", "missing", "unfinished"):
        client.save(tmp_path / name)
    os.truncate(next((tmp_path / "cut").glob("*.safetensors")), 100)
    next((tmp_path / "missing").glob("*-extra")).unlink()
    (tmp_path / "unfinished" / "manifest.json").unlink()
    assert embank.latest_checkpoint(tmp_path) == tmp_path / "step-10"
    assert embank.latest_checkpoint(tmp_path / "step-9") == tmp_path / "step-9"
    with pytest.raises(FileNotFoundError, match="step-10"):
        client.restore(tmp_path)
    (tmp_path / "unfinished" / "manifest.json").symlink_to("manifest.json")  # It cannot be read.
    with pytest.raises(OSError, match="unfinished"):
        embank.latest_checkpoint(tmp_path)


def test_keep_last_removes_older_ones_and_nothing_else(client, table, tmp_path):
    counter(client, "other")
    client.save(tmp_path / "other job", tables=["other"], keep_last=9)
    for name in ("8", "9", "10"):
        client.save(tmp_path / name, keep_last=9)
    shutil.copytree(tmp_path / "8", tmp_path / "best")
    (tmp_path / "link").symlink_to("best")
    (tmp_path / "empty").mkdir()
    for name in ("notes.txt", "9/model.safetensors", "9/embank-notes"):
        (tmp_path / name).write_text("mine")

    client.save(f"{tmp_path}/11/", keep_last=2)
    spared = {"other job", "best", "link", "empty", "notes.txt", "9"}
    assert names_in(tmp_path) == spared | {"10", "11"}
    assert names_in(tmp_path / "9") == {"model.safetensors", "embank-notes"}
    for name in ("other job", "best", "10", "11"):
        assert names_in(tmp_path / name) == files_of(tmp_path / name)


def test_a_save_replaces_its_own_manifest_even_if_damaged_but_no_other(client, table, tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "my app"}')
    with pytest.raises(RuntimeError, match="left alone"):
        client.save(tmp_path)
    assert (tmp_path / "manifest.json").read_text() == '{"name": "my app"}'
    (tmp_path / "manifest.json").rename(tmp_path / "mine.json")
    client.save(tmp_path)
    flip(tmp_path / "manifest.json", 20)
    client.save(tmp_path, extra=b"new")
    assert client.restore(tmp_path) == b"new"
    assert names_in(tmp_path) == files_of(tmp_path) | {"mine.json"}


# Saves and restores that are cut short.


def test_kill_9_at_any_moment_of_a_save_leaves_a_whole_checkpoint(client, tmp_path):
    """Each save is killed once it has made one more file than the last, and so on past its end."""
    folder, tables = tmp_path / "c", [counter(client, name, 2000, 256) for name in "abc"]
    client.save(folder, extra=b"0")
    restored = 0
    for turn in range(1, 11):
        for table in tables:
            table[:] = turn
        (tmp_path / "extra").write_text(str(turn))
        before, made = names_in(folder), set()
        with command(client.addresses, "save", folder, "--extra", tmp_path / "extra") as saver:
            while len(made) < turn - 1 and saver.poll() is None:
                made |= names_in(folder) - before
            saver.kill()
        earlier, restored = restored, int(client.restore(folder))
        assert restored in (earlier, turn)
        assert all((table[:] == restored).all() for table in tables)
    assert restored == 10  # A save makes fewer files than that.
    assert names_in(folder) == files_of(folder)


def test_a_full_disk_leaves_the_earlier_checkpoint_and_no_litter(client, table, tmp_path):
    """A limit on a file's size makes write() fail as a full disk does, and needs no privilege."""
    client.save(tmp_path, extra=b"earlier")
    counter(client, "z", 1000, 256)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"cannot write .*safetensors") as raised:
            embank.connect(client.addresses, transport="grpc").save(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert pickle.loads(pickle.dumps(raised.value)).errno == errno.EFBIG
    assert names_in(tmp_path) == files_of(tmp_path)
    assert client.restore(tmp_path) == b"earlier"


@contextmanager
def caught_restoring(addresses, folder):
    """An `embank restore`, stopped after it has begun to change the shards and before its end."""
    for _ in range(100):
        with command(addresses, "restore", folder) as restorer:
            while restorer.poll() is None:
                time.sleep(0.002)
                restorer.send_signal(signal.SIGSTOP)
                if any(table["restoring"] for table in status_of(addresses)["unfinished"]):
                    try:
                        yield restorer
                    finally:
                        restorer.kill()
                    return
                restorer.send_signal(signal.SIGCONT)
            assert restorer.returncode == 0, restorer.stderr.read()
    pytest.fail("status never showed a table that was being restored")


def test_a_restore_that_is_killed_holds_up_only_its_own_tables_and_can_be_run_again(tmp_path):
    with embank.LocalCluster(2) as cluster:
        client = embank.connect(cluster.addresses)
        tables = [counter(client, str(i), 2000, 256) for i in range(20)]
        for table in tables:
            table[:] = 1
        client.save(tmp_path)
        other = counter(client, "other", init=embank.Constant(5))
        with caught_restoring(cluster.addresses, tmp_path):
            assert (other[:] == 5).all()
            with pytest.raises(RuntimeError, match="being saved to or restored"):
                client.save(tmp_path, tables=[])
        newcomer = embank.connect(cluster.addresses)
        name = status_of(cluster.addresses)["unfinished"][0]["name"]
        with pytest.raises(embank.StaleClientError, match="cut short"):
            newcomer.table(name)[0]
        assert (other[:] == 5).all() and (newcomer.table("other")[:] == 5).all()
        newcomer.restore(tmp_path)
        assert status_of(cluster.addresses)["unfinished"] == []
        client.reconnect()
        assert all((table[:] == 1).all() for table in tables) and (other[:] == 5).all()


# Healing.


@pytest.mark.parametrize(
    ("count", "blank", "dead"),
    # One of the first three is the coordinator, and likewise of the next three.
    [(3, [i], []) for i in range(3)]
    + [(3, [], [i]) for i in range(3)]
    + [(3, [0], [1]), (2, [0, 1], []), (1, [0], [])],
    ids=str,
)
def test_a_restore_heals_and_fences_off_older_trainers(shards, tmp_path, count, blank, dead):
    addresses = [shards.start() for _ in range(count)]
    trainer = embank.connect(addresses, timeout=10**6)  # It must not wait for a dead shard.
    table, unsaved = counter(trainer), counter(trainer, "unsaved")
    table[:] = COUNTED
    trainer.save(tmp_path, tables=["t"])
    table.update(IDS, np.ones((100, 4)))
    for index in blank:
        shards.restart(addresses[index])
    for index in dead:
        shards.kill(addresses[index])
    left = [address for index, address in enumerate(addresses) if index not in dead]

    output_of(command(left, "restore", tmp_path, "--timeout", "2"))
    assert [(one["address"], one["state"]) for one in status_of(left)["shards"]] == [
        (address, "ready") for address in left
    ]
    for call in (lambda: table[:], lambda: table.update(IDS, np.ones((100, 4)))):
        with pytest.raises(embank.StaleClientError, match="reconnect"):
            call()
    trainer.reconnect()
    assert table[:].tolist() == COUNTED and table.step == 0
    assert trainer.addresses == left and trainer.tables() == [table]
    with pytest.raises(KeyError, match="unsaved"):
        unsaved[0]


def test_a_trainer_heals_its_own_cluster(shards, tmp_path):
    addresses = [shards.start() for _ in range(2)]
    client = embank.connect(addresses, timeout=1)
    table = counter(client)
    table[:] = COUNTED
    client.save(tmp_path)
    for address in addresses:  # One of them is the coordinator.
        shards.restart(address)
        for call in (lambda: table[:], lambda: client.save(tmp_path)):
            with pytest.raises(embank.DataLossError, match="embank restore"):
                call()
        client.restore(tmp_path)
        assert table[:].tolist() == COUNTED
    with frozen(shards.processes[addresses[1]].pid), pytest.raises(TimeoutError) as raised:
        client.restore(tmp_path)
    assert addresses[1] in str(raised.value) and not raised.value.maybe_applied
    assert table[:].tolist() == COUNTED


# PyTorch.


def build(client):
    table = client.create_table("t", 50, 4, optimizer=embank.SparseAdam(lr=0.1))
    model = torch.nn.Sequential(embank.torch.Embedding(table), torch.nn.Linear(4, 1))
    sparse, dense = embank.torch.Optimizer(model), torch.optim.Adam(model.parameters(), lr=0.1)
    return model, sparse, dense, torch.optim.lr_scheduler.ExponentialLR(sparse, 0.5)


def losses(parts, steps):
    model, sparse, dense, schedule = parts
    for step in steps:
        loss = (model(torch.arange(step, step + 20)) - 1).square().mean()
        loss.backward()
        for one in (sparse, dense, schedule):
            one.step()
        dense.zero_grad()
        yield loss.item()


def test_torch_resumes_the_model_its_optimizers_and_its_tables(client, tmp_path):
    parts = build(client)
    list(losses(parts, range(3)))
    embank.torch.save(tmp_path, *parts, extra={"step": 3})
    expected = list(losses(parts, range(3, 7)))
    with embank.LocalCluster(1) as other:
        for resumed in (parts, build(embank.connect(other.addresses))):
            assert embank.torch.restore(tmp_path, *resumed) == {"step": 3}
            assert list(losses(resumed, range(3, 7))) == expected


def test_torch_refuses_what_it_could_not_restore(client, tmp_path):
    parts = build(client)
    with pytest.raises(ValueError, match="could not be restored"):
        embank.torch.save(tmp_path, *parts, extra=tmp_path)
    assert names_in(tmp_path) == set()
    embank.torch.save(tmp_path, *parts)
    with pytest.raises(ValueError, match="3 more, but 1 more"):
        embank.torch.restore(tmp_path, *parts[:2])
    for extra in (b"", b"step 3", b"J", b"X\1\0\0\0\xff", pickle.dumps([1], 2)):
        client.save(tmp_path, extra)
        with pytest.raises(ValueError, match=r"not written by embank\.torch\.save"):
            embank.torch.restore(tmp_path, *parts)


def test_torch_saves_and_restores_on_all_ranks_together(client, table, tmp_path):
    code = """
        import os, sys, torch, embank
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        addresses, folder, rank = sys.argv[1], sys.argv[2], int(sys.argv[3])
        torch.distributed.init_process_group(
            "gloo", f"file://{folder}/ranks", rank=rank, world_size=2
        )
        table = embank.connect(addresses).table("t")
        model = torch.nn.Sequential(embank.torch.Embedding(table), torch.nn.Linear(4, 1))
        model[1].bias.data.fill_(10 + rank)
        table.update_async([rank], torch.ones(1, 4))
        try:
            embank.torch.restore(f"{folder}/c", model)
        except FileNotFoundError:
            embank.torch.save(f"{folder}/c", model, extra=rank)
        table[rank] = 9
        extra = embank.torch.restore(f"{folder}/c", model)
        print(extra, model[1].bias.item(), table[:2][:, 0].tolist())
        torch.distributed.destroy_process_group()
    """
    ranks = [python(code, client.addresses[0], tmp_path, rank) for rank in range(2)]
    assert [output_of(rank) for rank in ranks] == ["0 10.0 [-1.0, 0.0]\n"] * 2


# The command line, and progress.


def test_the_commands_carry_extra_choose_tables_and_prune(client, table, tmp_path):
    counter(client, "a,b")
    counter(client, "left out")
    (tmp_path / "in").write_bytes(b"\0state")
    flags = ["--table", "t", "--table", "a,b", "--extra", tmp_path / "in", "--keep-last", "1"]
    for name in ("c/1", "c/2"):
        saved = output_of(command(client.addresses, "save", tmp_path / name, *flags, "--json"))
    assert names_in(tmp_path / "c") == {"2"}
    assert [one["name"] for one in json.loads(saved)["tables"]] == ["a,b", "t"]
    table[:] = 0
    flags = ["--latest", "--extra", tmp_path / "out"]
    assert "2 tables" in output_of(command(client.addresses, "restore", tmp_path / "c", *flags))
    client.reconnect()
    assert (tmp_path / "out").read_bytes() == b"\0state" and table[:].tolist() == COUNTED


def test_restoring_from_a_wrong_folder_leaves_blank_shards_blank(shards, tmp_path):
    addresses = [shards.start()]
    restorer = command(addresses, "restore", tmp_path)
    assert "there is no checkpoint" in restorer.communicate()[1] and restorer.returncode == 1
    assert status_of(addresses)["shards"][0]["state"] == "blank"


def test_bars_count_the_checkpoints_bytes(client, tmp_path, capsys):
    counter(client, rows=1000, dim=250)
    client.save(tmp_path)
    assert capsys.readouterr().err == ""
    for verb, call in (("saving", client.save), ("restoring", client.restore)):
        call(tmp_path, progress=True)
        last = capsys.readouterr().err.split("\r")[-1]
        assert last.startswith(f"{verb}: 100%") and "1.00M/1.00M" in last


def catches_ctrl_c(pid):
    mask = Path(f"/proc/{pid}/status").read_text().split("SigCgt:")[1].split()[0]
    return int(mask, 16) >> (signal.SIGINT - 1) & 1


def test_the_command_draws_a_bar_on_a_terminal_when_the_work_is_long(cluster, table, tmp_path):
    screen, terminal = pty.openpty()
    with frozen(cluster.pids[1]):
        saver = command(cluster.addresses[:1], "save", tmp_path, stderr=terminal)
        while saver.poll() is None and not catches_ctrl_c(saver.pid):  # Then its work has begun.
            time.sleep(0.01)
        time.sleep(0.4)
    assert "1 table" in output_of(saver)
    os.close(terminal)
    assert os.read(screen, 100).startswith(b"\rsaving [")
    os.close(screen)

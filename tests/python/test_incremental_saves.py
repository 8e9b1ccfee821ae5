"""Chains of incremental checkpoints, and inspecting them."""

import dataclasses
import json
import shutil

import numpy as np
import pytest

import embank
from checkpoints import IDS, ONES, bytes_in, command, counter, flip, names_in
from conftest import ROOT, output_of


def chain_of(folder):
    return [link.path.rpartition("/")[2] for link in embank.inspect_checkpoint(folder).chain]


def outcome_of(table):
    return table.step, table.keys().tolist(), table[np.arange(5000)].tobytes()


def train(tables, step):
    """Writes 50 rows of each table. If it grows, deletes 30 more, and writes 5 of those again."""
    random = np.random.default_rng(step)
    for table in tables:
        ids = random.choice(5000, 80, replace=False)
        table.update(ids[:50], random.standard_normal((50, table.dim)))
        if table.spec.grow:
            table.delete(ids[50:])
            table.update(ids[75:], random.standard_normal((5, table.dim)))


@pytest.mark.parametrize("count", [1, 4])
def test_a_chain_with_deletions_restores_bit_for_bit_on_other_shards(client, tmp_path, count):
    adam = embank.SparseAdam(lr=0.1)
    tables = [
        client.create_table("dense", 5000, 8, optimizer=adam),
        client.create_table("grows", 5000, 8, grow=True, dtype="bfloat16"),
        client.create_table("keys", None, 8, optimizer=adam),
    ]
    for table in tables:
        table.update(np.arange(4000), np.ones((4000, 8)))
    outcomes = []
    for step in range(4):
        train(tables, step)
        client.save(tmp_path / str(step), str(step).encode(), incremental=True)
        outcomes.append([outcome_of(table) for table in tables])
    assert chain_of(tmp_path / "3") == ["3", "2", "1", "0"]
    train(tables, 4)

    with embank.LocalCluster(count, partitions=32) as other:
        resumed = embank.connect(other.addresses)
        for step, expected in enumerate(outcomes):
            assert resumed.restore(tmp_path / str(step)) == str(step).encode()
            assert [outcome_of(twin) for twin in resumed.tables()] == expected
        train(resumed.tables(), 4)  # This shows the optimizers' state.
        assert list(map(outcome_of, resumed.tables())) == list(map(outcome_of, tables))


def test_one_percent_of_the_rows_takes_under_two_percent_of_the_bytes(client, tmp_path):
    table = client.create_table("t", 20_000, 64)
    client.save(tmp_path / "0", incremental=True)
    table.update(np.arange(0, 20_000, 100), np.ones((200, 64)))
    client.save(tmp_path / "1", incremental=True)
    assert bytes_in(tmp_path / "1") < 0.02 * bytes_in(tmp_path / "0")


def test_a_save_after_a_restore_misses_nothing(client, tmp_path):
    table = counter(client, rows=5000)
    for step in range(2):
        table[step] = 1
        client.save(tmp_path / str(step), incremental=True)
    client.restore(tmp_path / "0")
    table[2] = 1
    client.save(tmp_path / "2", incremental=True)
    client.restore(tmp_path / "2")
    assert table[:3][:, 0].tolist() == [1, 0, 1]


def test_keep_last_never_breaks_a_chain(client, tmp_path):
    table = counter(client, rows=5000)
    for step in range(6):
        table[step] = 1
        client.save(tmp_path / str(step), incremental=True, keep_last=2)
    for step in (4, 5):
        client.restore(tmp_path / str(step))
        assert table[:][:, 0].sum() == step + 1
    for name in ("6", "7"):
        client.save(tmp_path / name, keep_last=2)
    assert names_in(tmp_path) == {"6", "7"}


def test_keep_last_spares_a_checkpoint_that_was_saved_without_it(client, table, tmp_path):
    client.save(tmp_path / "best")
    for step in range(3):
        client.save(tmp_path / f"step-{step}", keep_last=2)
    assert names_in(tmp_path) == {"best", "step-1", "step-2"}


@pytest.fixture
def keys(client, tmp_path):
    """Saved as "parent" with 5000 rows, and as "child" with 100 of them written and 7 removed."""
    table = counter(client, "keys", None, seed=11)
    table[np.arange(5000)] = 1
    client.save(tmp_path / "parent", incremental=True)
    table.update(IDS, ONES)
    table.delete(np.arange(200, 207))
    client.save(tmp_path / "child", b"state", incremental=True)
    return table


@pytest.mark.parametrize("damage", ["missing", "flipped", "replaced"])
def test_a_missing_or_damaged_parent_is_named_before_anything_changes(
    client, keys, tmp_path, damage
):
    parent = tmp_path / "parent"
    keys[0] = 7
    if damage == "flipped":
        flip(next(parent.glob("*.safetensors")), -1)
    else:
        shutil.rmtree(parent)
    if damage == "replaced":
        client.save(tmp_path / "elsewhere" / "parent")
        (tmp_path / "elsewhere" / "parent").rename(parent)
    bystander = embank.connect(client.addresses).table("keys")
    with pytest.raises(embank.DataLossError, match=str(parent)) as raised:
        client.restore(tmp_path / "child")
    assert not raised.value.maybe_applied and bystander[0].tolist() == [7] * 4
    with pytest.raises(embank.DataLossError, match=str(parent)):
        embank.inspect_checkpoint(tmp_path / "child", verify=True)


def test_inspecting_gives_the_tables_and_the_chain(keys, tmp_path):
    info = embank.inspect_checkpoint(tmp_path / "child", verify=True)
    (saved,) = info.tables
    assert saved.spec == keys.spec and (saved.name, saved.rows, saved.seed) == ("keys", None, 11)
    assert (saved.step, saved.stored_rows, saved.incremental) == (1, 4993, True)
    # In a growing table, a written row may bring another along.
    assert 100 <= saved.written_rows < 130 and saved.removed_rows == 7
    assert 100 * 4 * 4 < saved.bytes < bytes_in(tmp_path / "child")
    assert (info.version, info.extra_bytes) == (2, 5)
    assert chain_of(tmp_path / "child") == ["child", "parent"]
    assert embank.inspect_checkpoint(tmp_path / "parent").version == 1
    assert embank.read_extra(tmp_path / "child") == b"state"
    with pytest.raises(dataclasses.FrozenInstanceError):
        saved.step = 2
    for call in (embank.inspect_checkpoint, embank.read_extra):
        with pytest.raises(FileNotFoundError):
            call(tmp_path / "absent")


def test_the_commands_save_incrementally_and_inspect_without_a_cluster(client, tmp_path):
    table = counter(client, "words", 5000)
    for name in ("first", "second"):
        table.update(IDS, ONES)
        output_of(command(client.addresses, "save", tmp_path / name, "--incremental"))
    report = json.loads(output_of(command([], "inspect", tmp_path / "second", "--json")))
    (saved,) = report["tables"]
    assert (saved["name"], saved["step"], saved["written_rows"]) == ("words", 2, 100)
    assert len(report["chain"]) == 2 and not report["verified"]
    text = output_of(command([], "inspect", tmp_path / "second", "--verify"))
    assert all(phrase in text for phrase in ("words", "100 written", "first", "every byte"))

    damaged = next((tmp_path / "first").glob("*.safetensors"))
    flip(damaged, -1)
    output_of(command([], "inspect", tmp_path / "second"))
    verifier = command([], "inspect", tmp_path / "second", "--verify")
    assert damaged.name in verifier.communicate()[1] and verifier.returncode == 1


def test_a_job_that_falls_back_behind_a_damaged_link_is_told_and_saves_on(client, tmp_path):
    table = counter(client, rows=5000)
    for step in range(4):
        table[step] = 1
        client.save(tmp_path / str(step), incremental=True)
    next((tmp_path / "1").glob("*.safetensors")).unlink()
    with pytest.warns(UserWarning, match="passed over.*is missing") as caught:
        client.restore(embank.latest_checkpoint(tmp_path))
    assert len(caught) == 3
    for step in range(1, 4):
        table[step] = 2
        client.save(tmp_path / str(step), incremental=True)
    client.restore(embank.latest_checkpoint(tmp_path))
    assert table[:5][:, 0].tolist() == [1, 2, 2, 2, 0]


def test_the_best_checkpoint_is_no_link_of_the_chain_that_keep_last_prunes(client, tmp_path):
    table = counter(client, rows=5000)
    for step in range(3):
        table[step] = 1
        client.save(tmp_path / str(step), incremental=True, keep_last=2)
        client.save(tmp_path / "best", incremental=True)
    assert chain_of(tmp_path / "2") == ["2", "1", "0"] and chain_of(tmp_path / "best") == ["best"]


def test_extra_is_read_without_the_rows_or_the_parent(client, tmp_path):
    table = counter(client, rows=5000)
    for step in range(2):
        table[step] = 1
        client.save(tmp_path / str(step), b"dense", incremental=True)
    shutil.rmtree(tmp_path / "0")
    for path in (tmp_path / "1").glob("*.safetensors"):
        path.unlink()
    assert embank.read_extra(tmp_path / "1") == b"dense"


def test_shards_serve_a_chain(client, tmp_path):
    tables = [client.create_table(str(grow), 5000, 8, grow=grow) for grow in (False, True)]
    for table in tables:
        table.update(np.arange(4000), np.ones((4000, 8)))
    for step in range(3):
        train(tables, step)
        client.save(tmp_path / str(step), incremental=True)
    assert chain_of(tmp_path / "2") == ["2", "1", "0"]
    with embank.LocalCluster(3, checkpoint=tmp_path / "2") as cluster:
        served = embank.connect(cluster.addresses).tables()
        assert list(map(outcome_of, served)) == list(map(outcome_of, tables))


def test_a_stored_version_2_checkpoint_opens(client):
    """Both tables had an update of rows 0 to 9 by 1, at a rate of 1, from a start of 0.

    Then came the first save, an update of row 1 by 1, the deletion of key 2, and the second save.
    """
    folder = ROOT / "tests/golden/checkpoint-2/second"
    assert embank.inspect_checkpoint(folder).version == 2
    assert client.restore(folder) == b"version 2"
    dense, keys = client.table("dense"), client.table("keys")
    assert dense[:4].tolist() == [[-1, -1], [-2, -2], [-1, -1], [-1, -1]]
    assert keys[np.arange(4)].tolist() == [[-1, -1], [-2, -2], [0, 0], [-1, -1]]
    assert (dense.step, keys.step, keys.stored_rows) == (2, 2, 9)

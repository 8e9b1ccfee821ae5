"""Frozen tables, and the types that only they can have."""

import json
import subprocess

import numpy as np
import pytest
import safetensors.torch
import torch

import embank
import embank.torch
from conftest import BINARY, ROOT
from quantized import DTYPES, assert_same_bits, assert_same_rows, rounded, stored, varied

SMALL = DTYPES[2:]


def frozen(client, rows, dtype, name="t", **options):
    table = client.create_table(
        name, *rows.shape, dtype=dtype, optimizer=embank.Frozen(), replace=True, **options
    )
    table[:] = rows
    return table


@pytest.mark.parametrize("transport", ["auto", "tcp", "grpc"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_rows_and_bags_are_those_of_pytorch_and_fbgemm(cluster, client, dtype, transport):
    client = embank.connect(cluster.addresses, transport=transport)
    random = np.random.default_rng(1)
    for dim in [1, 7, 64, 131]:
        rows = varied(500, dim)
        table, expected = frozen(client, rows, dtype, grow=dim == 7), rounded(rows, dtype)
        assert_same_bits(table[:], expected)
        ids, offsets = random.integers(500, size=900), np.array([0, 0, 1, 30, 700])
        assert_same_bits(table[ids], expected[ids])
        for mode in ["sum", "mean"]:
            as_torch = map(torch.from_numpy, [ids, expected.astype(np.float64), offsets])
            pooled = torch.nn.functional.embedding_bag(*as_torch, mode=mode)
            np.testing.assert_allclose(table.lookup_bags(ids, offsets, mode), pooled, 1e-4, 0.05)


def test_every_float16_and_every_tie_between_two(client):
    exact = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (exact[:-1] + exact[1:]) / 2
    values = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, 1e9)])
    rows = np.stack([values, -values], axis=1)
    assert_same_bits(frozen(client, rows, "float16")[:], rounded(rows, "float16"))


def test_every_float8_and_every_tie_between_two(client):
    exact = torch.arange(127, dtype=torch.uint8).view(torch.float8_e4m3fn).float().numpy()
    ties = (exact[:-1] + exact[1:]) / 2
    values = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, 1e9)])
    rows = np.stack([values, -values])
    assert_same_bits(frozen(client, rows, "float8")[:], rounded(rows, "float8"))


@pytest.mark.parametrize("dtype", SMALL)
@pytest.mark.parametrize("grow", [False, True])
def test_first_values_are_the_rounded_ones_of_float32(client, dtype, grow):
    exact = client.create_table("exact", 300, 9, seed=4)[:]
    options = {"optimizer": embank.Frozen(), "seed": 4, "grow": grow}
    table = client.create_table("t", 300, 9, dtype=dtype, **options)
    assert_same_bits(table[:], rounded(exact, dtype))


@pytest.mark.parametrize(("dtype", "row_bytes"), [("float16", 128), ("int8", 72), ("float8", 68)])
def test_rows_take_their_stored_size_in_memory_and_on_the_wire(dtype, row_bytes):
    rows = varied(20_000, 64)
    with embank.LocalCluster(1) as cluster:
        client = embank.connect(cluster.addresses, transport="tcp")
        table = frozen(client, rows, dtype)
        before = received_from(cluster.addresses[0])
        table[:]
        assert received_from(cluster.addresses[0]) - before == pytest.approx(
            len(rows) * row_bytes, rel=0.02
        )
    assert embank.plan(10**6, 64, dtype=dtype)["row_bytes"] == row_bytes


def received_from(address):
    listed = subprocess.check_output(["ss", "-tin", "dst", address], text=True).split()
    return sum(int(word.split(":")[1]) for word in listed if word.startswith("bytes_received:"))


def test_a_frozen_table_refuses_updates_and_nothing_is_lost(client, table):
    fixed = frozen(client, np.ones((5, 4)), "float32", "fixed")
    ones = np.ones((1, 4))
    for update in [
        lambda: fixed.update([1], ones),
        lambda: fixed.update_bags([1], [0], ones, "sum"),
        lambda: fixed.update_async([1], ones).result(),
        lambda: client.update_many([(table, [1], ones), (fixed, [1], ones)]),
    ]:
        with pytest.raises(ValueError, match=r'"fixed".*frozen'):
            update()
    assert (fixed[:] == 1).all()
    assert (table[[1]] == 1).all()


@pytest.mark.parametrize("dtype", SMALL)
def test_only_a_frozen_table_has_a_small_type(client, dtype):
    with pytest.raises(ValueError, match=f"{dtype}.*Frozen"):
        client.create_table("t", 5, 4, dtype=dtype, optimizer=embank.SGD())


@pytest.mark.parametrize(("dtype", "value"), [("float16", 65520), ("int8", -3e38)])
def test_a_value_that_the_type_cannot_hold_is_named(client, dtype, value, tmp_path):
    rows = np.ones((50, 4), np.float32)
    table = frozen(client, rows, dtype)
    rows[:] = 2
    rows[37, 3] = value
    source = frozen(client, rows, "float32", "source")
    np.save(tmp_path / "rows.npy", rows)
    for call in [
        lambda: table.assign(range(50), rows),
        lambda: source.copy("t", dtype=dtype, replace=True),
        lambda: source.export(tmp_path / "out.safetensors", dtype=dtype),
        lambda: client.import_table("t", tmp_path / "rows.npy", dtype=dtype, replace=True),
    ]:
        with pytest.raises(ValueError, match=f"column 3 of ID 37 is beyond {dtype}"):
            call()
    assert (client.table("t")[:] == 1).all()
    assert not (tmp_path / "out.safetensors").exists()


def test_first_values_must_fit_the_type_too(client):
    with pytest.raises(ValueError, match="float16"):
        client.create_table(
            "t", 5, 4, dtype="float16", optimizer=embank.Frozen(), init=embank.Constant(1e6)
        )


@pytest.mark.parametrize("dtype", DTYPES)
def test_checkpoints_and_moves_keep_the_bits(client, shards, tmp_path, dtype):
    rows = varied(3000, 5)
    dense = frozen(client, rows, dtype)
    keys = client.create_table("keys", None, 5, dtype=dtype, optimizer=embank.Frozen())
    keys[[-4, 2**60]] = rows[3:5]
    client.save(tmp_path / "full", incremental=True)
    dense[[7]], keys[[8]] = rows[8:9], rows[9:10]
    keys.delete([-4])
    client.save(tmp_path / "later", incremental=True)

    other = embank.connect([shards.start()])
    other.restore(tmp_path / "later")
    other.add_shards([shards.start()])
    assert_same_rows(other.table("t"), dense)
    assert_same_rows(other.table("keys"), keys)
    assert json.loads((tmp_path / "full/manifest.json").read_text())["version"] == 3


def test_the_stored_checkpoint_of_version_3_opens(client):
    client.restore(ROOT / "tests/golden/checkpoint-3")
    rows = np.arange(30, dtype=np.float32).reshape(6, 5) ** 2 / 7 - 20
    for dtype in SMALL:
        assert client.table(dtype).optimizer == embank.Frozen()
        assert_same_bits(client.table(dtype)[range(6)], rounded(rows, dtype))
    with pytest.raises(PermissionError, match="a mirror keeps"):
        client.table("int8")[:] = rows


@pytest.mark.parametrize("dtype", DTYPES)
def test_export_import_and_serve_take_a_dtype(client, tmp_path, dtype):
    rows, path = varied(700, 6), tmp_path / "rows.safetensors"
    table = client.create_table("t", *rows.shape)
    table[:] = rows
    table.export(path, dtype=dtype)
    (tensor,) = safetensors.torch.load_file(path).values()
    np.testing.assert_array_equal(tensor.view(torch.uint8), stored(rows, dtype))
    assert_same_bits(client.import_table("back", path)[0][:], rounded(rows, dtype))

    table.export(tmp_path / "rows.npy")
    words = ["import", tmp_path / "rows.npy", "--table", "small", "--dtype", dtype]
    subprocess.run([BINARY, *words, "--cluster", ",".join(client.addresses)], check=True)
    assert_same_bits(client.table("small")[:], rounded(rows, dtype))

    client.save(tmp_path / "saved", tables=["t"])
    with embank.LocalCluster(2, checkpoint=tmp_path / "saved", dtype=dtype) as serving:
        served = embank.connect(serving.addresses).table("t")
        assert served.dtype == dtype
        assert_same_bits(served[:], rounded(rows, dtype))


@pytest.mark.parametrize("dtype", SMALL)
@pytest.mark.parametrize("rows", [20_000, None])
def test_a_file_of_the_tables_own_type_keeps_its_bits(client, tmp_path, dtype, rows):
    table = client.create_table("t", rows, 64, dtype=dtype, optimizer=embank.Frozen())
    table[range(20_000)] = varied(20_000, 64)
    table.export(path := tmp_path / "rows.safetensors", dtype=dtype)
    assert_same_rows(client.import_table("wide", path)[0], table)
    assert_same_rows(client.import_table("same", path, dtype=dtype)[0], table)


def test_a_format_that_lacks_the_type_says_so(table, tmp_path):
    table.export(tmp_path / "half.npy", dtype="float16")
    np.testing.assert_array_equal(
        np.load(tmp_path / "half.npy"), table[:].astype("f2"), strict=True
    )
    for name in ["rows.npy", "rows.txt"]:
        with pytest.raises(ValueError, match="int8"):
            table.export(tmp_path / name, dtype="int8")


def test_a_module_over_a_frozen_table_trains_the_rest_of_the_model(client):
    rows = np.ones((9, 4), np.float32)
    model = torch.nn.Sequential(
        embank.torch.Embedding(frozen(client, rows, "int8")), torch.nn.Linear(4, 1)
    )
    optimizer = embank.torch.Optimizer(model.requires_grad_(True))
    model[0].requires_grad_(True)
    model(torch.tensor([1, 2])).sum().backward()
    optimizer.step()
    assert model[1].weight.grad.tolist() == [[2] * 4]

"""`embank serve --checkpoint`."""

import numpy as np
import pytest

import embank

KEYS = np.array([-5, 0, 2**62, 77])
ROWS = np.random.default_rng(0).normal(size=(100_000, 32)).astype(np.float32)  # 12.8 MB


@pytest.fixture
def saved(client, tmp_path):
    client.create_table("dense", *ROWS.shape, optimizer=embank.SparseAdam())[:] = ROWS
    client.create_table("keys", None, 32).assign(KEYS, ROWS[:4])
    client.create_table("half", 10, 32, dtype="bfloat16").update([3], ROWS[:1])
    client.save(tmp_path / "saved")
    return tmp_path / "saved"


def serve(shards, saved, *flags, address="127.0.0.1:0"):
    return shards.start(address, "--checkpoint", saved, *flags)


def free_addresses(shards, count):
    addresses = [shards.start() for _ in range(count)]
    for address in addresses:
        shards.kill(address)
    return addresses


@pytest.mark.parametrize("transport", ["auto", "tcp", "grpc"])
def test_shards_serve_a_table_that_none_could_hold(client, saved, transport):
    with embank.LocalCluster(4, memory_limit="8MB", checkpoint=saved) as cluster:
        served = embank.connect(cluster.addresses, transport=transport)
        assert np.array_equal(served.table("dense")[:], ROWS)
        assert np.array_equal(served.table("keys")[KEYS], ROWS[:4])
        assert np.array_equal(served.table("keys")[[123]], client.table("keys")[[123]])
        assert np.array_equal(served.table("half")[:], client.table("half")[:])
        assert (served.table("half").step, served.table("keys").stored_rows) == (1, 4)
        pooled = served.table("dense").lookup_bags(range(50), [0], "sum")
        np.testing.assert_allclose(pooled[0], ROWS[:50].sum(axis=0), atol=1e-4)


def test_nothing_can_be_changed(saved, shards):
    before = {file: file.read_bytes() for file in saved.iterdir()}
    served = embank.connect([serve(shards, saved) for _ in range(2)], timeout=3600)
    for call in [
        lambda: served.table("dense").update([1], ROWS[:1]),
        lambda: served.table("keys").delete(KEYS),
        lambda: served.create_table("new", 1, 1),
        lambda: served.drop_table("dense"),
        lambda: served.restore(saved),
        lambda: served.add_shards([shards.start()]),
    ]:
        with pytest.raises(PermissionError, match="read-only"):
            call()
    with pytest.raises(ValueError, match="already exists with"):
        served.create_table("half", 10, 32, exist_ok=True)
    with pytest.raises(KeyError):
        served.create_table("new", 1, 1, exist_ok=True)
    assert np.array_equal(served.table("dense")[:], ROWS)
    assert {file: file.read_bytes() for file in saved.iterdir()} == before


def test_a_killed_shard_loads_its_share_again(saved, shards):
    addresses = free_addresses(shards, 3)
    for address in addresses:
        serve(shards, saved, address=address)
    table = embank.connect(addresses).table("dense")
    for address in addresses:
        shards.kill(address)
        serve(shards, saved, address=address)
        assert np.array_equal(table[:], ROWS)


def test_a_client_of_the_last_checkpoint_is_told_of_the_new_one(client, saved, shards):
    addresses = free_addresses(shards, 2)
    listed = ["--cluster", ",".join(addresses)]
    for address in addresses:
        serve(shards, saved, *listed, address=address)
    served = embank.connect(addresses[:1])
    table = served.table("dense")
    client.table("dense")[[0]] = ROWS[1:2]
    client.save(saved)
    assert np.array_equal(table[0], ROWS[0])
    for address in addresses:
        shards.kill(address)
    for address in addresses:
        serve(shards, saved, *listed, address=address)
    with pytest.raises(embank.StaleClientError):
        table[0]
    served.reconnect()
    assert np.array_equal(table[0], ROWS[1])


def test_too_little_memory_is_refused_with_the_sizes(saved, shards):
    with pytest.raises(MemoryError, match=r"needs .* more shards"):
        embank.connect(serve(shards, saved, "--memory-limit", "8MB"))


def test_shards_of_different_checkpoints_form_no_cluster(client, saved, shards, tmp_path):
    client.save(tmp_path / "other", tables=["half"])
    for other in [serve(shards, tmp_path / "other"), shards.start()]:
        with pytest.raises(embank.Error, match="checkpoint"):
            embank.connect([serve(shards, saved), other])


def test_shards_with_different_lists_say_so(saved, shards):
    first, second = free_addresses(shards, 2)
    embank.connect(serve(shards, saved, "--cluster", first, address=first))
    serve(shards, saved, "--cluster", f"{first},{second}", address=second)
    with pytest.raises(embank.Error, match="give all the same list"):
        embank.connect(second)


def test_a_damaged_checkpoint_is_never_served(saved, shards):
    file = max(saved.iterdir(), key=lambda path: path.stat().st_size)
    damaged = bytearray(file.read_bytes())
    damaged[-1] ^= 1
    file.write_bytes(damaged)
    addresses = [serve(shards, saved) for _ in range(2)]
    for _ in range(2):
        with pytest.raises(embank.DataLossError, match=file.name):
            embank.connect(addresses)
    file.unlink()
    with pytest.raises(embank.Error, match=file.name):
        embank.LocalCluster(checkpoint=saved)

"""Which exception each failure is."""

import os
import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest

import embank
from conftest import frozen


def test_a_missing_table_is_a_key_error(client):
    with pytest.raises(KeyError) as raised:
        client.table("nope")
    assert str(raised.value) == 'there is no table "nope"'


def test_a_table_that_does_not_fit_is_a_memory_error():
    with embank.LocalCluster(2, memory_limit="16MiB") as cluster:
        client = embank.connect(cluster.addresses)
        with pytest.raises(MemoryError, match="16 MiB"):
            client.create_table("big", 10**6, 64)
        assert client.create_table("small", 10, 2)[:].shape == (10, 2)


def test_a_frozen_a_dead_and_a_restarted_shard():
    with embank.LocalCluster(2) as cluster:
        table = embank.connect(cluster.addresses, timeout=0.7).create_table("t", 1000, 2)
        ids, address = np.arange(1000), cluster.addresses[1]
        with frozen(cluster.pids[1]):
            pending = table.lookup_async(ids)
            with pytest.raises(TimeoutError, match="still running"):
                pending.result(timeout=0.01)
            with pytest.raises(TimeoutError, match=address) as raised:
                table.update(ids, np.ones((1000, 2)))
        copy = pickle.loads(pickle.dumps(raised.value))
        assert isinstance(copy, embank.Error) and copy.maybe_applied

        os.kill(cluster.pids[1], signal.SIGKILL)
        with pytest.raises(ConnectionError, match=address):
            table[ids]

        command = [sys.executable, "-m", "embank", "serve", "--quiet", "--listen", address]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as restarted:
            try:
                restarted.stdout.readline()
                with pytest.raises(embank.DataLossError, match=address):
                    table[ids]
            finally:
                restarted.terminate()
        assert restarted.returncode == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "EMBANK_CLUSTER is not set"),
        ({"addresses": []}, "no shard addresses"),
        ({"addresses": "localhost"}, "localhost"),
        ({"addresses": 7070}, "an address is a str"),
        ({"addresses": "localhost:1", "timeout": float("nan")}, "timeout"),
        ({"addresses": "localhost:1", "transport": "udp"}, "not 'udp'"),
    ],
)
def test_a_bad_way_to_connect_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        embank.connect(**arguments)


def test_the_environment_gives_the_addresses(cluster, monkeypatch):
    monkeypatch.setenv("EMBANK_CLUSTER", f" {cluster.addresses[2]},")
    assert sorted(embank.connect().addresses) == sorted(cluster.addresses)


@pytest.mark.parametrize(
    ("options", "message"), [({"shards": 0}, "--shards"), ({"memory_limit": "lots"}, "lots")]
)
def test_a_local_cluster_says_why_it_did_not_start(options, message):
    with pytest.raises(ValueError, match=message):
        embank.LocalCluster(**options)

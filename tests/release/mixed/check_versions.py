"""Clients and shards of two builds, together. Its name keeps pytest from collecting it unasked."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

import embank
from polling import eventually

from ..shard import Shard
from . import jobs
from .builds import Build, result_of

OLD_TREE = Path(os.environ["EMBANK_OLD_TREE"])
OLD, NEW = Build(OLD_TREE / "build"), Build(os.environ["EMBANK_BUILD"])
SAMPLES = Path(os.environ["EMBANK_OLD_RECORD"]) / "samples/tables.jsonl"


@pytest.fixture
def start_shard(tmp_path_factory):
    with ExitStack() as stack:

        def start(build):
            # With equal memory limits, the shards get equal shares.
            flags = ["--partitions", "16", "--memory-limit", "500MB"]
            flags += ["--data-dir", tmp_path_factory.mktemp("data")]
            return stack.enter_context(Shard(build.binary, *flags))

        yield start


@pytest.mark.parametrize("transport", ["auto", "grpc"])
@pytest.mark.parametrize(
    ("client", "builds"),
    [
        pytest.param(OLD, [NEW, NEW], id="old client, new shards"),
        pytest.param(NEW, [OLD, OLD], id="new client, old shards"),
        pytest.param(NEW, [OLD, NEW], id="new client, one shard of each"),
    ],
)
def test_a_client_gets_the_released_bits(client, builds, transport, start_shard, tmp_path):
    shards = [start_shard(build) for build in builds]

    def run(job, **arguments):
        return client.run(job, shards, transport, **arguments)

    run(jobs.create_samples, description=SAMPLES)
    run(jobs.save, path=tmp_path / "checkpoint")
    added = start_shard(builds[0])
    assert run(jobs.add_shard, address=added.address) == 5
    run(jobs.check_samples, description=SAMPLES)
    assert run(jobs.remove_shard, address=added.address) == 5
    run(jobs.restore, path=tmp_path / "checkpoint")
    run(jobs.check_samples, description=SAMPLES)
    used = run(jobs.use_data_path, folder=tmp_path)
    assert used == ["shm" if transport == "auto" else "grpc"] * 2


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize("transport", ["auto", "grpc"])
def test_old_clients_ride_through_a_failover(transport, how):
    with embank.LocalCluster(3, replicas=2) as cluster, ExitStack() as stack:
        shards = [SimpleNamespace(address=address) for address in cluster.addresses]
        client = stack.enter_context(embank.connect(cluster.addresses))
        for name, rows in jobs.COUNTERS.items():
            table = client.create_table(
                name, rows, 2, init=embank.Constant(0), optimizer=embank.SGD(1)
            )
        trainers = [
            stack.enter_context(OLD.start(jobs.count, shards, transport, column=column, rank=rank))
            for column, rank in [(0, None), (1, 0), (1, 1)]
        ]
        eventually(lambda: table[0].min() >= 5)
        victim = next(
            one for one in embank.status(cluster.addresses)["shards"] if one["coordinator"]
        )
        os.kill(cluster.pids[cluster.addresses.index(victim["address"])], how)
        goal = table[0].max() + 5
        eventually(lambda: table[0].min() >= goal)
        steps = [result_of(trainer)["steps"] for trainer in trainers]
        assert (table[jobs.COUNTED_IDS] == steps[:2]).all()


def test_an_old_client_works_beside_a_frozen_table(start_shard):
    shards = [start_shard(NEW)]
    client = embank.connect(shards[0].address)
    client.create_table("small", 10, 4, dtype="int8", optimizer=embank.Frozen())
    OLD.run(jobs.create_samples, shards, description=SAMPLES)
    OLD.run(jobs.check_samples, shards, description=SAMPLES)
    assert client.table("small").dtype == "int8"


@pytest.mark.parametrize(
    ("client", "builds", "cause"),
    [(OLD, [NEW, NEW], "client of an older release"), (NEW, [OLD, NEW], "is of an older release")],
)
def test_a_restore_that_involves_the_release_fences_everyone_and_says_so(
    client, builds, cause, start_shard, tmp_path
):
    shards = [start_shard(build) for build in builds]
    addresses = [shard.address for shard in shards]
    with embank.connect(addresses) as restorer, embank.connect(addresses) as bystander:
        table = restorer.create_table("t", 10, 1, init=embank.Constant(1))
        other = bystander.create_table("other", 10, 1, init=embank.Constant(7))
        restorer.save(tmp_path, tables=["t"])
        table[:] = 2
        with client.start(jobs.await_fence, shards, name="t") as reader:
            reader.stdout.readline()
            for shard, build in zip(shards, builds, strict=True):  # They must remember the reader.
                shard.stop()
                shard.start(build.binary)
            with pytest.warns(match=cause):
                restorer.restore(tmp_path)
            assert result_of(reader) == 1
        with pytest.raises(embank.StaleClientError):
            other[[0]]
        bystander.reconnect()
        assert other[0][0] == 7


def test_a_released_shard_refuses_background_saves_by_name(start_shard, tmp_path):
    shards = [start_shard(NEW), start_shard(OLD)]
    with embank.connect([shard.address for shard in shards]) as client:
        client.create_table("t", 10, 1)
        with pytest.raises(RuntimeError, match=f"{shards[1].address} lacks .* upgrade it"):
            client.save_async(tmp_path).result()
    assert not list(tmp_path.iterdir())


def test_pytorch_trains_to_the_released_bits_without_pooling_on_shards(start_shard):
    hashes = [
        build.run(jobs.train_bags, [start_shard(build), start_shard(build)]) for build in (OLD, NEW)
    ]
    assert hashes[0] == hashes[1]


def test_the_releases_own_tests_pass_with_todays_command(tmp_path):
    package = tmp_path / "embank"
    package.mkdir()
    for entry in OLD.package.iterdir():
        (package / entry.name).symlink_to(NEW.binary.parent if entry.name == "bin" else entry)
    topics = ["groups", "growing", "resharding", "security", "serving", "tables"]
    files = [f"tests/python/test_{topic}.py" for topic in topics]
    command = [sys.executable, "-m", "pytest", "--quiet", "-p", "no:cacheprovider", *files]
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    environment["HYPOTHESIS_STORAGE_DIRECTORY"] = str(tmp_path / "hypothesis")
    assert subprocess.run(command, cwd=OLD_TREE, env=environment, check=False).returncode == 0


class Training:
    """Trainers of both builds on both transports, and two groups with a rank of each build."""

    COLUMNS = 6

    def __init__(self, stack, shards):
        self._client = stack.enter_context(
            embank.connect([shard.address for shard in shards], jobs.TIMEOUT)
        )
        settings = {"init": embank.Constant(0), "optimizer": embank.SGD(1)}
        for name, rows in jobs.COUNTERS.items():
            self._client.create_table(name, rows, self.COLUMNS, **settings)
        self._trainers = []
        for column, build, transport, rank in [
            (0, OLD, "auto", None),
            (1, OLD, "grpc", None),
            (2, NEW, "auto", None),
            (3, NEW, "grpc", None),
            (4, OLD, "auto", 0),
            (4, NEW, "grpc", 1),
            (5, NEW, "auto", 0),
            (5, OLD, "grpc", 1),
        ]:
            process = build.start(jobs.count, shards, transport, column=column, rank=rank)
            stack.enter_context(process)
            stack.callback(process.kill)
            self._trainers.append((process, column, transport))

    def counts(self):
        return counts_in(self._client)

    def await_steps(self):
        """Returns once every trainer has made two more steps."""
        wanted = self.counts().max(0) + 2
        while (self.counts() < wanted).any():
            assert all(process.poll() is None for process, *_ in self._trainers)
            time.sleep(0.05)

    def finish(self):
        """Returns the steps that the trainers of each column say that they made."""
        steps = {}
        for process, column, transport in self._trainers:
            result = result_of(process)
            assert steps.setdefault(column, result["steps"]) == result["steps"]
            assert ("shm" in result["transports"]) == (transport == "auto")
        return list(steps.values())


def counts_in(client):
    return np.concatenate([client.table(name)[jobs.COUNTED_IDS] for name in jobs.COUNTERS])


@pytest.mark.parametrize("coordinator", ["first", "last"])
def test_training_goes_on_through_a_rolling_upgrade(coordinator, start_shard, tmp_path):
    shards = [start_shard(OLD) for _ in range(3)]
    OLD.run(jobs.create_samples, shards, description=SAMPLES)
    # The shard with the lowest instance is the coordinator, which also directs the moves.
    order = sorted(shards, key=instance_of, reverse=coordinator == "last")
    with ExitStack() as stack:
        training = Training(stack, shards)
        training.await_steps()

        def upgrade(shard):
            shard.stop()
            shard.start(NEW.binary)
            training.await_steps()

        upgrade(order[0])
        # Partitions move to and from a shard of each build, at the request of the other's client.
        for client, build in [(OLD, NEW), (NEW, OLD)]:
            added = start_shard(build)
            for job in (jobs.add_shard, jobs.remove_shard):
                assert client.run(job, shards, address=added.address) == 4
                training.await_steps()

        before = training.counts()
        OLD.run(jobs.save, shards, path=tmp_path / "by-old")
        NEW.run(jobs.save, shards, path=tmp_path / "by-new")
        after = training.counts()

        upgrade(order[1])
        upgrade(order[2])
        steps = training.finish()
        assert (training.counts() == steps).all()
    NEW.run(jobs.check_samples, shards, description=SAMPLES)

    # Each build restores the other's checkpoint. Training went on while it was saved.
    for build, checkpoint in [(NEW, "by-old"), (OLD, "by-new")]:
        fresh = [start_shard(build)]
        build.run(jobs.restore, fresh, path=tmp_path / checkpoint)
        build.run(jobs.check_samples, fresh, description=SAMPLES)
        with embank.connect(fresh[0].address) as client:
            restored = counts_in(client)
        assert (before <= restored).all() and (restored <= after).all()


def instance_of(shard):
    """Reads the first field of the shard's DescribeReply."""
    with grpc.insecure_channel(shard.address, [("grpc.enable_http_proxy", 0)]) as channel:
        reply = channel.unary_unary("/embank.v1.Shard/Describe")(b"", timeout=jobs.TIMEOUT)
    fields = UnknownFieldSet(Empty.FromString(reply))
    return next(field.data for field in fields if field.field_number == 1)

"""Checkpoints and vectors on a real S3 server: SeaweedFS, on loopback."""

import json
import os
import socket
import subprocess
import sys
import textwrap
import uuid
from contextlib import ExitStack, suppress

import numpy as np
import pytest
import s3fs

import embank
from polling import eventually
from support import TOOLS, running

KEY, SECRET = "test-access-key", "test-secret-key"


def free_ports(names):
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names]
        return [listener.getsockname()[1] for listener in listeners]


@pytest.fixture(scope="module")
def server(network_if_allowed, tmp_path_factory):
    """Its storage options. The clients here read no settings of this machine's, or of a cloud's."""
    folder = tmp_path_factory.mktemp("seaweedfs")
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    services = ("master", "volume", "filer", "s3")
    flags = [f"-{service}.port{kind}" for service in services for kind in ("", ".grpc")]
    ports = dict(zip(flags, free_ports(flags), strict=True))
    words = [
        *(TOOLS / "weed", "-logtostderr", "server", f"-dir={folder}"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none"),
        *("-master.volumeSizeLimitMB=256", "-volume.max=100", "-volume.minFreeSpace=0"),
        *("-filer", "-filer.localSocket=filer.sock", "-s3", "-s3.localSocket=s3.sock"),
        *(f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0"),
        *(f"{flag}={port}" for flag, port in ports.items()),
    ]
    options = {
        "key": KEY,
        "secret": SECRET,
        "endpoint_url": f"http://127.0.0.1:{ports['-s3.port']}",
        "client_kwargs": {"region_name": "us-east-1"},
    }
    with pytest.MonkeyPatch.context() as patch, (folder / "log").open("w") as log:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        with running(*words, cwd=folder, stdout=log, stderr=log) as weed:

            def takes_files():
                assert weed.poll() is None, (folder / "log").read_text()
                with suppress(OSError):
                    socket.create_connection(("127.0.0.1", ports["-s3.port"])).close()
                    store_of(options).makedirs("bucket", exist_ok=True)
                    store_of(options).pipe_file("bucket/probe", b"probe")
                    return True

            eventually(takes_files, seconds=120)
            yield options


def store_of(options):
    """A client of the test's own."""
    return s3fs.S3FileSystem(**options, use_listings_cache=False)


@pytest.fixture
def run(server):
    return f"s3://bucket/{uuid.uuid4().hex}"


@pytest.fixture
def client(server):
    with embank.LocalCluster(2) as cluster, embank.connect(cluster.addresses) as connected:
        yield connected


def files_under(server, folder):
    start = len(folder.removeprefix("s3://")) + 1
    return {name[start:] for name in store_of(server).find(folder)}


def test_checkpoints_are_saved_chained_pruned_and_restored(server, client, run):
    on_s3 = {"storage_options": server}
    rows = np.random.default_rng(0).standard_normal((50_000, 256), np.float32)  # Two files.
    dense = client.create_table("dense", *rows.shape, optimizer=embank.SGD())
    keys = client.create_table("keys", None, 4)
    dense[:], keys[np.arange(1000)] = rows, 1
    assert embank.latest_checkpoint(run, **on_s3) is None
    with pytest.raises(FileNotFoundError):
        client.restore(f"{run}/0", **on_s3)

    client.save(f"{run}/best", tables=["keys"], **on_s3)
    client.save(f"{run}/0", keep_last=2, **on_s3)
    for step in (1, 2, 3):
        dense[step] = rows[step] = step
        keys.delete([step])
        client.save_async(f"{run}/{step}", b"%d" % step, keep_last=2, incremental=True, **on_s3)
    dense[:] = 0
    assert client.restore(f"{run}/3", **on_s3) == b"3"
    assert np.array_equal(dense[:], rows) and keys.keys().tolist() == [0, *range(4, 1000)]

    assert {name.split("/")[0] for name in files_under(server, run)} == {"best", "1", "2", "3"}
    assert embank.latest_checkpoint(run, **on_s3) == f"{run}/3"
    chain = embank.inspect_checkpoint(f"{run}/3", verify=True, **on_s3).chain
    assert [link.path for link in chain] == [f"{run}/{step}" for step in (3, 2, 1)]
    assert chain[0].bytes < 0.01 * rows.nbytes < chain[2].bytes


def test_vectors_of_several_parts_go_out_whole_or_not_at_all_and_come_back(server, client, run):
    options = {**server, "default_block_size": 5 << 20}
    table = client.create_table("t", 20_000, 256)
    words = [f"w{i}" for i in range(20_000)]
    table.export(f"{run}/rows.bin", words, storage_options=options)
    for name in ("rows.bin", "other.bin"):
        with pytest.raises(ValueError, match="too many"):
            table.export(f"{run}/{name}", ["other"] * 20_001, storage_options=options)
    assert files_under(server, run) == {"rows.bin"}
    imported, found = client.import_table("back", f"{run}/rows.bin", storage_options=options)
    assert found == words and np.array_equal(imported[:], table[:])


def test_a_wrong_key_is_a_permission_error_that_does_not_show_it(server, client, run):
    client.create_table("t", 10, 4)
    with pytest.raises(PermissionError) as raised:
        client.save(run, storage_options={**server, "secret": "wrong-secret"})
    assert "wrong-secret" not in f"{raised.value} {raised.value.__cause__}"
    assert files_under(server, run) == set()


# It kills itself once the store has answered so many of its requests that change something.
DYING_SAVER = """
    import json, os, signal, sys
    import s3fs
    import embank

    address, url, options, turn = *sys.argv[1:3], json.loads(sys.argv[3]), int(sys.argv[4])
    call, left = s3fs.S3FileSystem._call_s3, turn

    async def counted(self, method, *arguments, **keywords):
        global left
        reply = await call(self, method, *arguments, **keywords)
        if method.startswith(("put_", "upload_", "complete_", "delete_")):
            left -= 1
            if left == 0:
                os.kill(os.getpid(), signal.SIGKILL)
        return reply

    s3fs.S3FileSystem._call_s3 = counted
    s3fs.S3FileSystem.call_s3 = s3fs.core.sync_wrapper(counted)
    embank.connect(address).save(url, b"%d" % turn, storage_options=options)
"""


def test_a_kill_at_any_moment_of_a_save_leaves_a_whole_checkpoint(server, client, run):
    table = client.create_table("t", 1000, 64)
    table[:] = 0
    client.save(run, b"0", storage_options=server)
    whole = len(files_under(server, run))
    restored, kept_the_earlier = 0, 0
    for turn in range(1, 60):
        table[:] = turn
        arguments = [client.addresses[0], run, json.dumps(server), str(turn)]
        saver = subprocess.run([sys.executable, "-c", textwrap.dedent(DYING_SAVER), *arguments])
        earlier, restored = restored, int(client.restore(run, storage_options=server))
        assert restored in (earlier, turn) and (table[:] == restored).all()
        kept_the_earlier += restored == earlier
        if saver.returncode != -9:
            break
    assert saver.returncode == 0 and restored == turn and kept_the_earlier >= 2
    # What the killed saves left is gone, but for the one that might yet have put its manifest.
    files = files_under(server, run)
    (marker,) = (name for name in files if "-commit-" in name)
    assert sum(not name.startswith(marker.partition("-commit-")[0]) for name in files) == whole

"""TLS and tokens, as a user meets them. tests/cluster/security_test.cc walks every call."""

import json
import os
import pickle
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest

import embank
from conftest import ROOT, output_of, python
from embank._command import BINARY


def make_secrets(folder, host="127.0.0.1"):
    subprocess.run([ROOT / "deploy/make-secrets.sh", folder, host], check=True)
    return folder


def tls_flags(folder):
    return ["--tls-cert", folder / "tls.crt", "--tls-key", folder / "tls.key"]


def flags(folder):
    tokens = ["--token-file", folder / "token", "--read-token-file", folder / "read-token"]
    return [*tls_flags(folder), *tokens]


def run(*words, **options):
    return subprocess.run([BINARY, *words], capture_output=True, text=True, check=False, **options)


@pytest.fixture
def secrets(tmp_path):
    return make_secrets(tmp_path / "secrets")


@pytest.fixture
def addresses(shards, secrets):
    return [shards.start("127.0.0.1:0", *flags(secrets)) for _ in range(2)]


@pytest.fixture
def connect(addresses, secrets):
    """With an hour's timeout, so that a refusal which is retried ends the test."""

    def with_options(**options):
        defaults = {"tls_ca": secrets / "tls.crt", "timeout": 3600}
        if "token" not in options:
            defaults["token_file"] = secrets / "token"
        return embank.connect(addresses, **defaults | options)

    return with_options


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_a_wrong_token_or_certificate_fails_at_once_with_its_cause(
    connect, addresses, tmp_path, transport
):
    other = make_secrets(tmp_path / "other")
    for options, cause in [
        ({"token": ""}, "needs a token"),
        ({"token": "guessed"}, "the token is wrong"),
        ({"tls_ca": ""}, "it uses TLS"),
        ({"tls_ca": other / "tls.crt"}, "certificate is not trusted"),
    ]:
        with pytest.raises(PermissionError, match=cause) as error:
            connect(**options, transport=transport)
        assert any(address in str(error.value) for address in addresses)
        assert "guessed" not in str(error.value)


def test_large_steps_go_through_tls_on_tcp(connect):
    client = connect(transport="tcp")
    table = client.create_table("t", 100_000, 64, init=embank.Constant(1), optimizer=embank.SGD(1))
    table.update(range(100_000), table[:] * np.arange(100_000)[:, None])
    assert (table[:] == 1 - np.arange(100_000)[:, None]).all()
    assert client.transports == ["tcp"] * 2


def test_a_tcp_connection_that_shows_no_token_is_closed(shards, secrets):
    host, port = shards.start("127.0.0.1:0", "--token-file", secrets / "token").split(":")
    greeting = b"EMBANK /1/plain-text\r\n\r\n"
    with socket.create_connection((host, int(port)), timeout=60) as silent:
        silent.sendall(greeting)
        assert silent.makefile("rb").read() == greeting


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_a_shard_of_another_name_or_without_tls_is_refused(shards, tmp_path, transport):
    other = make_secrets(tmp_path / "other", "ps0")
    for address, cause in [
        (shards.start("127.0.0.1:0", *tls_flags(other)), "does not name 127.0.0.1"),
        (shards.start(), "does not use TLS"),
    ]:
        with pytest.raises(PermissionError, match=cause):
            embank.connect(address, 3600, transport, tls_ca=other / "tls.crt")


def test_shards_that_do_not_trust_each_other_say_so(shards, secrets, tmp_path):
    other = make_secrets(tmp_path / "other")
    wrong = [*flags(secrets), "--tls-ca", other / "tls.crt"]
    addresses = [shards.start("127.0.0.1:0", *wrong) for _ in range(2)]
    with pytest.raises(PermissionError, match="certificate is not trusted"):
        embank.connect(addresses, 3600, tls_ca=secrets / "tls.crt", token_file=secrets / "token")


@pytest.mark.parametrize("transport", ["auto", "tcp", "grpc"])
def test_the_read_only_token_looks_up_and_changes_nothing(connect, secrets, transport, tmp_path):
    writer = connect()
    writer.create_table("t", 10, 2, init=embank.Constant(3), grow=True)
    writer.save(tmp_path / "saved")
    reader = connect(token_file=secrets / "read-token", transport=transport)
    table = reader.create_table("t", 10, 2, init=embank.Constant(3), grow=True, exist_ok=True)
    for call in [
        lambda: table.update([1], [[1, 1]]),
        lambda: table.assign([1], [[1, 1]]),
        lambda: table.delete([1]),
        lambda: reader.create_table("u", 10, 2),
        lambda: reader.drop_table("t"),
        lambda: reader.save(tmp_path / "copy"),
        lambda: reader.restore(tmp_path / "saved"),
        lambda: reader.remove_shards(reader.addresses[:1]),
    ]:
        with pytest.raises(PermissionError, match="read-only") as error:
            call()
        assert not error.value.maybe_applied
    assert table.lookup_bags([1, 2], [0], "sum").tolist() == [[6, 6]]
    assert writer.table("t")[:].tolist() == [[3, 3]] * 10


def test_a_pickle_has_no_token_and_another_process_takes_its_own(connect, secrets):
    token = (secrets / "token").read_text().strip()
    client = connect(token=token)
    pickled = pickle.dumps(client.create_table("t", 10, 1, init=embank.Constant(3)))
    assert token.encode() not in pickled
    assert token not in repr(client)
    code = "import pickle, sys; print(pickle.loads(bytes.fromhex(sys.argv[1]))[4])"
    assert "needs a token" in python(code, pickled.hex()).communicate()[1]
    environment = {**os.environ, "EMBANK_TOKEN": token}
    assert output_of(python(code, pickled.hex(), env=environment)) == "[3.]\n"


def test_no_token_shows_in_a_log_or_in_arguments(secrets):
    token = (secrets / "token").read_text().strip()
    words = [BINARY, "serve", "--listen", "127.0.0.1:0", "--token-file", secrets / "token"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(words, **streams) as shard:
        try:
            address = next(line for line in shard.stdout if "listening" in line).split()[-1]
            for _ in range(20):
                with pytest.raises(PermissionError):
                    embank.connect(address, token=token + "x")
            embank.connect(address, token=token).create_table("t", 10, 1)
        finally:
            shard.terminate()
        log = shard.stdout.read()
    assert 1 <= log.count("the token is wrong") < 5
    assert token not in log
    misplaced = run("status", "--cluster", address, "--token-file", token)
    assert misplaced.returncode == 2
    assert token not in misplaced.stderr
    with embank.LocalCluster(token_file=secrets / "token") as cluster:
        assert token not in Path(f"/proc/{cluster.pids[0]}/cmdline").read_text()
        with pytest.raises(PermissionError):
            embank.connect(cluster.addresses)


def test_commands_take_credentials_from_flags_or_the_environment(addresses, secrets):
    status = ["status", "--wait", "--json", "--cluster", ",".join(addresses)]
    refused = run(*status, "--timeout", "3600", "--tls-ca", secrets / "tls.crt")
    assert refused.returncode == 1
    assert "needs a token" in refused.stderr
    variables = {"EMBANK_TLS_CA": secrets / "tls.crt", "EMBANK_TOKEN_FILE": secrets / "token"}
    for done in [
        run(*status, "--tls-ca", secrets / "tls.crt", "--token-file", secrets / "read-token"),
        run(*status, env=os.environ | variables),
    ]:
        assert [shard["state"] for shard in json.loads(done.stdout)["shards"]] == ["blank"] * 2
    token = (secrets / "token").read_text()
    for credentials in [{"token": token}, {"token_file": secrets / "token"}]:
        report = embank.status(addresses, tls_ca=secrets / "tls.crt", **credentials)
        assert [shard["address"] for shard in report["shards"]] == addresses


@pytest.mark.parametrize(
    "form", [b"s3cret", b"s3cret\r\n", b"\xef\xbb\xbfs3cret\n\n", b" s3cret\t"]
)
def test_a_token_file_may_come_from_any_editor(shards, tmp_path, form):
    (tmp_path / "token").write_bytes(form)
    address = shards.start("127.0.0.1:0", "--token-file", tmp_path / "token")
    assert embank.connect(address, token="s3cret").tables() == []


def test_a_shard_does_not_start_half_protected(secrets, tmp_path):
    other = make_secrets(tmp_path / "other")
    (tmp_path / "empty").write_text("\n")
    beyond, token = ["--listen", "0.0.0.0:0"], ["--token-file", secrets / "token"]
    for words, cause in [
        (beyond, "--insecure"),
        ([*beyond, *token], "give --tls-cert and --tls-key"),
        ([*beyond, *tls_flags(secrets)], "give --token-file"),
        (["--token-file", tmp_path / "empty"], "holds no token"),
        (["--token-file", ""], "the name is empty"),
        (["--data-dir", ""], "the name is empty"),
        ([*token, "--read-token-file", secrets / "token"], "must differ"),
        (["--tls-cert", secrets / "tls.crt", "--tls-key", other / "tls.key"], "certificate's key"),
        (["--tls-cert", secrets / "token", "--tls-key", other / "tls.key"], "no certificate"),
    ]:
        done = run("serve", *words, timeout=60)
        assert (done.returncode, done.stdout) == (2, "")
        assert cause in done.stderr

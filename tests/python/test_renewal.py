"""Certificates and tokens that change under running shards and clients."""

import os
import shutil
import ssl
import subprocess
import time

import pytest

import embank
from polling import eventually
from test_security import flags, make_secrets
from watched import Watched

TRANSPORTS = ["auto", "tcp", "grpc"]


@pytest.fixture
def old(tmp_path):
    return make_secrets(tmp_path / "old")


@pytest.fixture
def new(tmp_path):
    return make_secrets(tmp_path / "new")


@pytest.fixture
def live(old, tmp_path):
    """The shards' files."""
    return shutil.copytree(old, tmp_path / "live")


def put(path, *sources):
    """Replaces the file whole, as Kubernetes does."""
    path.with_name("next").write_text("".join(one.read_text() for one in sources))
    path.with_name("next").replace(path)


def connect(addresses, folder, transport, token="token"):
    files = {"tls_ca": folder / "tls.crt", "token_file": folder / token}
    return embank.connect(addresses, transport=transport, **files)


def is_refused(call):
    try:
        call()
    except PermissionError:
        return True
    return False


def counter_in(client):
    options = {"init": embank.Constant(0), "optimizer": embank.SGD(1), "exist_ok": True}
    return client.create_table("t", 64, 1, **options)


def count(table):
    table.update(range(64), [[-1]] * 64)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_replaced_token_works_at_once_and_the_old_one_stops(shards, old, new, live, transport):
    addresses = [shards.start("127.0.0.1:0", *flags(live)) for _ in range(2)]
    following, left = (counter_in(connect(addresses, one, transport)) for one in (live, old))
    reader = connect(addresses, old, transport, "read-token").table("t")
    count(following), left[:], reader[:]
    for name in ("token", "read-token"):
        (live / name).write_text((new / name).read_text())
    token = (new / "token").read_text()
    count(embank.connect(addresses, tls_ca=old / "tls.crt", token=token).table("t"))
    count(following)
    eventually(lambda: is_refused(lambda: left[:]) and is_refused(lambda: reader[:]))
    following.client.create_table("through the other shard", 64, 1)
    assert following[:].ravel().tolist() == [3] * 64


def test_a_file_with_two_tokens_accepts_both(shards, old, new, live):
    put(live / "token", old / "token", new / "token")
    address = shards.start("127.0.0.1:0", *flags(live))
    put(new / "tls.crt", old / "tls.crt")
    for folder in (old, new, live):
        count(table := counter_in(connect(address, folder, "auto")))
    assert table[0] == 3
    (live / "token").write_text((old / "token").read_text() + "the-tail-of-a-wrapped-token\n")
    with pytest.raises(ValueError, match="holds one, or two of the same length"):
        connect(address, live, "auto")


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_new_certificate_is_shown_once_its_key_has_come(shards, old, new, live, transport):
    addresses = [shards.start("127.0.0.1:0", *flags(live)) for _ in range(2)]
    put(new / "token", old / "token")
    mine = shutil.copytree(old, live.with_name("mine"))
    table = counter_in(connect(addresses, mine, transport))
    put(live / "tls.crt", new / "tls.crt")
    deadline = time.monotonic() + 2.5  # Longer than the shards take to notice.
    while time.monotonic() < deadline:
        connect(addresses, old, transport).table("t")[:]
    put(live / "tls.key", new / "tls.key")
    eventually(lambda: not is_refused(lambda: connect(addresses, new, transport).table("t")[:]))
    eventually(lambda: is_refused(lambda: connect(addresses, old, transport)))
    count(table)  # Its connections are from before.
    put(mine / "tls.crt", new / "tls.crt")
    table.client.add_shards([shards.start("127.0.0.1:0", *flags(live))])
    count(table)
    assert table[:].ravel().tolist() == [2] * 64


@pytest.mark.parametrize("transport", ["tcp", "grpc"])
def test_the_manuals_three_steps_renew_self_signed_secrets_host_by_host(
    shards, old, new, tmp_path, transport
):
    *hosts, mine = (shutil.copytree(old, tmp_path / name) for name in ("a", "b", "mine"))
    addresses = [shards.start("127.0.0.1:0", *flags(host)) for host in hosts]
    table = counter_in(connect(addresses, mine, transport))
    for sources in ([old, new], [new, old], [new]):
        for folder in (*hosts, mine):
            put(folder / "tls.key", sources[0] / "tls.key")
            for name in ("tls.crt", "token"):
                put(folder / name, *(source / name for source in sources))
            count(table)
            connect(addresses, mine, transport).create_table("u", 64, 1, replace=True)
        time.sleep(2.5)  # Longer than the shards take to notice.
    assert connect(addresses, new, transport).table("t")[:].ravel().tolist() == [9] * 64
    assert is_refused(lambda: connect(addresses, old, transport))


def test_an_expired_certificate_or_a_shared_token_is_not_taken_up(shards, old, live):
    address = shards.start("127.0.0.1:0", *flags(live))
    expired = ["openssl", "x509", "-days", "-1", "-in", old / "tls.crt", "-key", old / "tls.key"]
    subprocess.run([*expired, "-out", live / "tls.crt"], check=True)
    put(live / "read-token", old / "token")
    time.sleep(1.5)
    count(table := counter_in(connect(address, old, "tcp")))
    assert table[0] == 1


def test_a_token_from_a_pipe_is_read_once(shards, old, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with subprocess.Popen(["cp", old / "token", pipe]):
        address = shards.start("127.0.0.1:0", "--token-file", pipe)
    assert is_refused(lambda: embank.connect(address, token="a-wrong-one"))
    assert embank.connect(address, token_file=old / "token").tables() == []


def test_the_metrics_follow_the_certificates_dates(shards, live):
    shard = Watched(shards, *flags(live))
    make = ["openssl", "req", "-x509", "-days", "3", "-subj", "/CN=a", "-key", live / "tls.key"]
    subprocess.run([*make, "-out", live / "tls.crt"], check=True)
    dates = ssl._ssl._test_decode_cert(str(live / "tls.crt"))
    expected = [ssl.cert_time_to_seconds(dates[key]) for key in ("notBefore", "notAfter")]
    names = [f"certificate_{kind}_time_seconds" for kind in ("start", "expiry")]
    eventually(lambda: [shard.metric(name) for name in names] == expected)

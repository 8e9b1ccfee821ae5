"""Today's public interfaces against the record of each release."""

import functools

import grpc
import pytest

from embank._command import BINARY

from .interfaces import READERS, declarations
from .releases import RELEASES, ROOT
from .shard import Shard


@functools.cache
def current(interface):
    return READERS[interface](ROOT)


def test_the_first_release_is_on_record():
    assert "0.1.0" in [folder.name for folder in RELEASES]


@pytest.mark.parametrize("interface", READERS)
def test_nothing_released_is_gone_or_changed(release, interface):
    released = declarations.load(release / f"{interface}.jsonl")
    assert released
    found = declarations.breaks(released, current(interface))
    assert not found, "\n".join([f"this breaks users of {release.name}:", *found])


def test_a_shard_answers_every_released_rpc(release):
    names = [one.name for one in declarations.load(release / "protobuf.jsonl")]
    paths = [name for name in names if name.startswith("/embank.")]
    direct = [("grpc.enable_http_proxy", 0)]
    with Shard(BINARY) as shard, grpc.insecure_channel(shard.address, direct) as channel:

        def code(path):
            call = channel.unary_unary(path).future(b"", timeout=60, wait_for_ready=True)
            return call.code()

        assert code("/embank.v1.Shard/Describe") == grpc.StatusCode.OK
        assert code("/embank.v1.Shard/Absent") == grpc.StatusCode.UNIMPLEMENTED
        assert [path for path in paths if code(path) == grpc.StatusCode.UNIMPLEMENTED] == []

import itertools
import os
from contextlib import ExitStack

import pytest

from containers import Network
from kubernetes import Kubernetes, Namespace
from support import TOOLS, attempt

for variable in [name for name in os.environ if name.lower().endswith("_proxy")]:
    del os.environ[variable]
for variable in ["EMBANK_CLUSTER", "EMBANK_TLS_CA", "EMBANK_TOKEN", "EMBANK_TOKEN_FILE"]:
    os.environ.pop(variable, None)

NAMESPACES = itertools.count()


@pytest.fixture(scope="session", autouse=True)
def network_if_allowed(tmp_path_factory):
    """Every test uses it, because a server must be in the same network as its clients."""
    assert TOOLS.exists(), "run scripts/deploy-tools.sh first"
    trial = ["unshare", "--net", "bwrap", "--unshare-pid", "--bind", "/", "/", "--proc", "/proc"]
    if os.geteuid() != 0 or attempt(*trial, "true").returncode != 0:
        yield None
        return
    with ExitStack() as stack:
        yield Network(stack, tmp_path_factory.mktemp("logs"))


@pytest.fixture
def network(network_if_allowed):
    return network_if_allowed or pytest.skip("needs root, and the right to make namespaces")


@pytest.fixture(scope="session")
def kubernetes(tmp_path_factory):
    with ExitStack() as stack:
        yield Kubernetes(stack, tmp_path_factory.mktemp("kubernetes"))


@pytest.fixture
def namespace(kubernetes):
    return Namespace(kubernetes, f"team-{next(NAMESPACES)}")


@pytest.fixture
def stack():
    with ExitStack() as opened:
        yield opened

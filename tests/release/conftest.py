import os
import sys

import pytest

from .releases import RELEASES

os.environ.pop("EMBANK_CLUSTER", None)
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# PyTorch needs Triton only for GPUs, and importing it after TensorFlow crashes.
sys.modules["triton"] = None


@pytest.fixture(scope="module", params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    """The folder with one release's record."""
    return request.param

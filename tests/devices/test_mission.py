import pytest

import mission
from accelerator import IS_REAL


@pytest.mark.skipif(IS_REAL, reason="It fills the host. scripts/gpu-check.sh runs it on its own.")
def test_a_table_larger_than_the_device_trains_in_the_memory_of_the_plan():
    assert mission.main() is None

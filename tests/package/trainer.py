"""What a new user would run first, where only embank and NumPy are installed."""

import importlib.util
import re
import sys
from pathlib import Path

import numpy as np

import embank

package = Path(embank.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "py.typed").exists() and (package / "_native.pyi").exists()
assert (package / "proto/embank/v1/shard.proto").exists()
assert "rows of `ids`" in embank.Table.lookup.__doc__
assert not any(map(importlib.util.find_spec, ("torch", "tensorflow", "grpc", "pyarrow")))

with embank.LocalCluster(shards=2) as cluster:
    client = embank.connect(cluster.addresses)
    table = client.create_table("t", 100, 4, init=embank.Constant(1), optimizer=embank.SGD(lr=0.5))
    table.update([3, 3], np.ones((2, 4)))
    assert table[2:4].tolist() == [[1] * 4, [0] * 4]

    if "--self-contained" in sys.argv:
        for process in ("self", *cluster.pids):
            mapped = set(re.findall(r"/.*\.so.*", Path(f"/proc/{process}/maps").read_text()))
            ours = [path for path in mapped if re.search("grpc|protobuf|absl|hwy|spdlog", path)]
            assert ours and all("embank.libs" in path for path in ours), ours

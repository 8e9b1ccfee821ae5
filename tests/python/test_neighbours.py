"""embank in one process with libraries that carry their own gRPC, protobuf and Abseil."""

import pytest

from conftest import output_of, python

USES = {
    "embank": """
import embank
cluster = embank.LocalCluster(2)
table = embank.connect(cluster.addresses).create_table("t", 9, 1, init=embank.Constant(2))
""",
    "torch": "import torch; assert torch.ones(3).sum() == 3",
    "tensorflow": "import tensorflow as tf; assert tf.function(tf.reduce_sum)(tf.ones(3)) == 3",
    "pyarrow": """
import pyarrow.compute, pyarrow.flight, pyarrow.parquet
pyarrow.flight.FlightServerBase("grpc://127.0.0.1:0").shutdown()
assert pyarrow.compute.sum(pyarrow.array([1, 2])).as_py() == 3
""",
    "grpc": """
import concurrent.futures, grpc
server = grpc.server(concurrent.futures.ThreadPoolExecutor(1))
port = server.add_insecure_port("127.0.0.1:0")
server.start()
channel = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
grpc.channel_ready_future(channel).result(20)
server.stop(0).wait()
""",
}


@pytest.mark.parametrize("order", [list, reversed])
def test_each_works_before_and_after_the_others(order):
    code = "\n".join(order(list(USES.values()))) + "\nimport embank.keras, embank.torch"
    code += "\nprint(table[:].sum())"
    assert output_of(python(code)) == "18.0\n"


def test_importing_embank_imports_none_of_them():
    code = f"import sys, embank; print(sorted(sys.modules.keys() & {set(USES)}))"
    assert output_of(python(code)) == "['embank']\n"

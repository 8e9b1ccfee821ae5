"""embank.torch.Embedding and Optimizer, in the loop that torch_local.py times."""

import embank
import workload
from peers.embank_numpy import create_table
from peers.torch_local import measure

if __name__ == "__main__":
    arguments = workload.parse_args(__doc__)
    with embank.LocalCluster(shards=arguments.shards) as cluster:
        table = create_table(embank.connect(cluster.addresses), arguments.rows, arguments.dim)
        module = embank.torch.Embedding(table)
        measure("embank-torch", arguments, module, embank.torch.Optimizer(module))

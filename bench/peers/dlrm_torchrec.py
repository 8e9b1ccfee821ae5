"""TorchRec on the job in dlrm_job.py: sharded, with FBGEMM's fused Adagrad.

A way is a sharding and PyTorch's threads in each rank, such as "planned/1".
"""

import argparse

import torch
import torch.distributed as dist
import torchrec
from torch.distributed.optim.apply_optimizer_in_backward import _apply_optimizer_in_backward
from torchrec.distributed import model_parallel
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology

import dlrm_job
from dlrm_job import NAMES, Batch, Step

SHARDINGS = {"planned": None, "table": ["table_wise"], "column": ["column_wise"]}


def build(args: argparse.Namespace, way: str, data: list[Batch]) -> list[Step]:
    sharding, threads = way.split("/")
    torch.set_num_threads(int(threads))
    tables = [
        torchrec.EmbeddingBagConfig(rows, args.dim, name, feature_names=[name])
        for rows, name in zip(dlrm_job.rows_of(args), NAMES, strict=True)
    ]
    bags = torchrec.EmbeddingBagCollection(tables, device=torch.device("meta"))
    _apply_optimizer_in_backward(
        torch.optim.Adagrad, bags.parameters(), {"lr": dlrm_job.LEARNING_RATE}
    )
    constraints = {  # With the bags' sizes, the planner gives the ranks equal work.
        name: ParameterConstraints(
            sharding_types=SHARDINGS[sharding],
            pooling_factors=[float(ids.shape[1])],
            min_partition=args.dim // args.ranks // 4 * 4 if sharding == "column" else None,
        )
        for name, ids in zip(NAMES, data[0], strict=True)
    }
    planner = EmbeddingShardingPlanner(
        Topology(args.ranks, "cpu"), args.batch, constraints=constraints
    )
    plan = planner.collective_plan(bags, model_parallel.get_default_sharders(), dist.group.WORLD)
    model = model_parallel.DistributedModelParallel(bags, device=torch.device("cpu"), plan=plan)
    for _, table in model.fused_optimizer.optimizers:
        for state in table.state.values():  # Takes the page faults before the timing does.
            for sharded in state.values():
                for shard in getattr(sharded, "local_shards", list)():
                    shard.tensor.fill_(0.1)
    gradient = dlrm_job.gradient_for(args, data[0])

    def step_on(batch: Batch) -> Step:
        lengths = torch.cat([torch.full((len(ids),), ids.shape[1]) for ids in batch])
        values = torch.cat([ids.reshape(-1) for ids in batch])
        features = torchrec.KeyedJaggedTensor(NAMES, values, lengths=lengths)
        return lambda: model(features).wait().values().backward(gradient)

    return [step_on(batch) for batch in data]


if __name__ == "__main__":
    flags = dlrm_job.make_parser(__doc__)
    flags.set_defaults(ways=["planned/1", "planned/2", "table/1", "column/1"])
    dlrm_job.run_ranks("torchrec", build, flags.parse_args())

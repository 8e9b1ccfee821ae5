"""embank on the job in dlrm_job.py.

A way is a transport. With "/dict" after it, the model joins the features itself, with torch.cat.
With "/bfloat16", that is the type on the wire. With "/torchrec", the batch is a KeyedJaggedTensor,
and the model is embank.torchrec's.
"""

import argparse
import contextlib
from typing import cast

import torch

import dlrm_job
import embank
import embank.torch
from dlrm_job import NAMES, Batch, Step
from embank._client import Transport


def build(args: argparse.Namespace, way: str, data: list[Batch]) -> list[Step]:
    transport, _, form = way.partition("/")
    client = embank.connect(
        args.cluster,
        transport=cast(Transport, transport),
        wire_dtype="bfloat16" if form == "bfloat16" else "float32",
    )
    optimizer = embank.Adagrad(lr=dlrm_job.LEARNING_RATE)
    if form == "torchrec":
        return build_for_torchrec(args, client, optimizer, data)
    tables = [
        client.create_table(name, rows, args.dim, optimizer=optimizer, exist_ok=True)
        for rows, name in zip(dlrm_job.rows_of(args), NAMES, strict=True)
    ]
    model = embank.torch.EmbeddingBagCollection(tables, mode="sum")
    sparse = embank.torch.Optimizer(model)
    gradient = dlrm_job.gradient_for(args, data[0])

    def step_on(batch: Batch) -> Step:
        features = dict(zip(NAMES, batch, strict=True))

        def step() -> None:
            if form == "dict":
                torch.cat(list(model(features).values()), 1).backward(gradient)
            else:
                model(features, concatenate=True).backward(gradient)
            sparse.step()

        return step

    return [step_on(batch) for batch in data]


def build_for_torchrec(
    args: argparse.Namespace, client: embank.Client, optimizer: embank.Adagrad, data: list[Batch]
) -> list[Step]:
    import torchrec

    configs = [
        torchrec.EmbeddingBagConfig(rows, args.dim, name)
        for rows, name in zip(dlrm_job.rows_of(args), NAMES, strict=True)
    ]
    model = embank.torchrec.EmbeddingBagCollection(configs, client, optimizer, prefix="torchrec/")
    sparse = embank.torch.Optimizer(model)
    gradient = dlrm_job.gradient_for(args, data[0])

    def step_on(batch: Batch) -> Step:
        lengths = torch.cat([torch.full((len(ids),), ids.shape[1]) for ids in batch])
        values = torch.cat([ids.reshape(-1) for ids in batch])

        def step() -> None:
            # A new one each time, because it would remember how it was split.
            features = torchrec.KeyedJaggedTensor(NAMES, values, lengths=lengths)
            model(features).values().backward(gradient)
            sparse.step()

        return step

    return [step_on(batch) for batch in data]


def main() -> None:
    parser = dlrm_job.make_parser(__doc__)
    parser.set_defaults(ways=["auto", "tcp", "grpc", "auto/dict", "auto/torchrec"])
    parser.add_argument("--cluster", help="shards that are running already")
    parser.add_argument("--alone", action="store_true", help="then one rank, with all the batches")
    args = parser.parse_args()
    with contextlib.ExitStack() as stack:
        args.cluster = (
            args.cluster or stack.enter_context(embank.LocalCluster(args.shards)).addresses
        )
        dlrm_job.run_ranks("embank", build, args)
        if args.alone:
            torch.set_num_threads(1)
            steps = build(args, "auto", dlrm_job.all_batches(args))
            dlrm_job.report("embank+alone", dlrm_job.time_steps(steps))


if __name__ == "__main__":
    main()

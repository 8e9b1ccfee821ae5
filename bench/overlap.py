"""How much of the wait for a slow link hides behind compute, in PyTorch and in C++."""

import argparse
import json
import statistics
import subprocess
from contextlib import ExitStack

import embank
import workload
from peers.embank_numpy import create_table
from slow_link import slow_link


def pytorch(args: argparse.Namespace, addresses: list[str]) -> list[float]:
    """Milliseconds for a step: on rows that are already there, plain, and overlapped."""
    import torch  # Not at the top, where the proxies' processes would import it too.

    torch.set_num_threads(1)
    batch = args.batch[0]
    words = embank.torch.Embedding(create_table(embank.connect(addresses), args.rows, args.dim))
    layers = [torch.nn.Linear(args.dim, args.width), torch.nn.ReLU()]
    head = torch.nn.Sequential(*layers, torch.nn.Linear(args.width, args.width))
    plain, background = (embank.torch.Optimizer(words, background=on) for on in (False, True))
    ready = torch.randn(batch, args.dim, requires_grad=True)

    def train(rows: torch.Tensor) -> None:
        head(rows).square().mean().backward()

    def plain_step(ids: workload.Ids) -> None:
        train(words(torch.from_numpy(ids[:batch])))
        plain.step()

    def overlapped_step(ids: workload.Ids) -> None:
        words.prefetch(torch.from_numpy(ids[batch:]))
        train(words(torch.from_numpy(ids[:batch])))
        background.step()

    samples: list[list[float]] = [[], [], []]
    for turn in range(args.steps // 20):
        (stream,) = workload.id_batches("zipf", args.rows, 31 * batch, 1, turn)
        pairs = [stream[i * batch : (i + 2) * batch] for i in range(30)]  # This batch and the next.
        samples[0] += workload.time_each(lambda _: train(ready), pairs)
        samples[1] += workload.time_each(plain_step, pairs)
        samples[2] += workload.time_each(overlapped_step, pairs)
        background.flush()
    return [statistics.median(ms) for ms in samples]


def cpp(args: argparse.Namespace, addresses: list[str]) -> list[float]:
    flags = {"cluster": ",".join(addresses), "rows": args.rows, "dim": args.dim}
    flags |= {"batch": args.batch[0], "steps": args.steps, "compute": args.compute}
    command = [str(workload.BUILD / "bin/embank"), "bench", "--json"]
    output = subprocess.check_output(command + [f"--{name}={flags[name]}" for name in flags])
    ms = {(row["op"], row["ids"]): row["ms"] for row in map(json.loads, output.splitlines())}
    return [args.compute, ms["step", "zipf"], ms["overlapped", "zipf"]]


def main() -> None:
    parser = workload.make_parser(__doc__)
    parser.set_defaults(rows=2_000_000, batch=[1024])
    parser.add_argument("--delay", type=float, default=2.0, help="in ms, each way")
    parser.add_argument("--width", type=int, default=256, help="of PyTorch's two dense layers")
    parser.add_argument("--compute", type=float, default=15.0, help="in ms, for C++")
    args = parser.parse_args()
    with embank.LocalCluster(args.shards) as cluster, ExitStack() as links:
        far = [links.enter_context(slow_link(one, args.delay / 1e3)) for one in cluster.addresses]
        rows = []
        for name, measure in (("PyTorch", pytorch), ("C++", cpp)):
            compute, plain, overlapped = measure(args, far)
            hidden = (plain - overlapped) / (plain - compute)
            rows.append([name, compute, plain, overlapped, f"{hidden:.0%}"])
    heading = ["ms for a step", "compute alone", "plain", "overlapped", "wait hidden"]
    workload.print_table(heading, rows)


if __name__ == "__main__":
    main()

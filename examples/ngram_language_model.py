"""Adds a hashed table of 4 million word pairs and triples to a small pretrained language model.

The model stays frozen. Each token's input gets the rows of the n-grams that end at it, through a
small projection, and Transformers' own Trainer trains those. By default the text is Python's own
library. Run it again with the same --output, and it resumes.
"""

import argparse
import sysconfig
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.trainer_utils import get_last_checkpoint

import embank
import embank.transformers

DIM, LONGEST = 16, 3
MODULUS = 2**31 - 1  # Keeps the hash within 64 bits.


class WithNgrams(torch.nn.Module):
    def __init__(self, base: Any, table: embank.Table) -> None:
        super().__init__()
        self.base = base.requires_grad_(False)
        self.ngrams = embank.torch.EmbeddingBag(table, "sum")
        self.project = torch.nn.Linear(DIM, base.get_input_embeddings().embedding_dim, bias=False)
        self.rows = len(table)

    def forward(self, input_ids: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        hashes = [input_ids]
        for back in range(1, LONGEST):
            earlier = torch.nn.functional.pad(input_ids, (back, -back))
            hashes.append((hashes[-1] * 1_000_003 + earlier + 1) % MODULUS)
        bags = torch.stack(hashes[1:], -1).flatten(0, 1) % self.rows
        added = self.project(self.ngrams(bags)).unflatten(0, input_ids.shape)
        inputs = self.base.get_input_embeddings()(input_ids) + added
        return {"loss": self.base(inputs_embeds=inputs, labels=labels).loss}

    def train(self, mode: bool = True) -> "WithNgrams":
        super().train(mode).base.eval()  # The frozen model needs no dropout.
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """Checkpoints leave the frozen model out."""
        state = super().state_dict(*args, **kwargs)
        return {key: value for key, value in state.items() if not key.startswith("base.")}

    def load_state_dict(self, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        return super().load_state_dict({**super().state_dict(), **state_dict}, *args, **kwargs)


def read_samples(flags: argparse.Namespace, count: int) -> list[dict[str, torch.Tensor]]:
    files = flags.text or sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(flags.model)
    tokens: list[int] = []
    for file in files:
        if len(tokens) < count * flags.length:
            try:
                tokens += tokenizer.encode(file.read_text("utf-8-sig"), verbose=False)
            except (OSError, UnicodeError) as error:
                raise SystemExit(f"cannot read {file} as UTF-8 text: {error}") from None
    if len(tokens) < 20 * flags.length:
        raise SystemExit(f"the text has {len(tokens)} tokens, and needs {20 * flags.length}")
    pieces = torch.tensor(tokens).unfold(0, flags.length, flags.length)
    return [
        {"input_ids": one, "labels": one} for one in pieces[torch.randperm(len(pieces))][:count]
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="*", type=Path, help="UTF-8 files")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--rows", type=int, default=2**22)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--length", type=int, default=64, help="tokens in a sample")
    parser.add_argument("--output", type=Path, default=Path("ngram-run"))
    flags = parser.parse_args()
    transformers.set_seed(0)
    samples = read_samples(flags, 4 * flags.steps + 16)

    with embank.LocalCluster(shards=2) as cluster:
        table = embank.connect(cluster.addresses).create_table(
            "ngrams", flags.rows, DIM, init=embank.Constant(0), optimizer=embank.RowWiseAdagrad(0.1)
        )
        model = WithNgrams(transformers.AutoModelForCausalLM.from_pretrained(flags.model), table)
        dense = torch.optim.AdamW(model.project.parameters(), lr=1e-3)
        arguments = transformers.TrainingArguments(
            str(flags.output),
            max_steps=flags.steps,
            per_device_train_batch_size=4,
            warmup_steps=flags.steps // 10,
            save_steps=50,
            save_total_limit=1,
            dataloader_pin_memory=torch.cuda.is_available(),
        )
        trainer = transformers.Trainer(
            model,
            arguments,
            train_dataset=samples[16:],
            eval_dataset=samples[:16],
            optimizers=(embank.torch.Optimizer(model, dense=dense), None),
            callbacks=[embank.transformers.Callback()],
        )
        before = trainer.evaluate()["eval_loss"]
        trainer.train(get_last_checkpoint(flags.output) if flags.output.exists() else None)
        after = trainer.evaluate()["eval_loss"]
        print(f"held-out loss {before:.4f} without the {table.rows} rows, {after:.4f} with them")


if __name__ == "__main__":
    main()

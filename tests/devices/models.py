"""One model over many features: on the host with PyTorch's layers, or on the device over tables."""

import torch
from torch import nn

import embank
import embank.torch
from accelerator import DEVICE

ROWS, DIM, SAMPLES = 50, 8, 16
ADAGRAD = {"lr": 0.1, "initial_accumulator_value": 0.1}
# For each kind of feature, its layer and that one's options.
KINDS = {
    "sum": ("EmbeddingBag", {"mode": "sum"}),
    "mean": ("EmbeddingBag", {"mode": "mean", "padding_idx": 3}),
    "weighted": ("EmbeddingBag", {"mode": "sum"}),
    "learnt": ("EmbeddingBag", {"mode": "sum", "padding_idx": 4}),
    "max": ("EmbeddingBag", {"mode": "max"}),
    "one": ("Embedding", {"padding_idx": 5}),
}


class Model(nn.Module):
    """Its features are of these kinds. Without a client it is the reference."""

    def __init__(self, kinds, client=None, concatenate=False, **options):
        super().__init__()
        torch.manual_seed(0)
        self.kinds = {f"f{number}": kind for number, kind in enumerate(kinds)}
        self.concatenate, self.is_remote = concatenate, client is not None
        place = DEVICE if client else "cpu"
        self.head = nn.Parameter((torch.randn(DIM * len(kinds)) / len(kinds)).to(place))
        self.gain = nn.Parameter(torch.ones(1).to(place))
        layers = {}
        for name, kind in self.kinds.items():
            layer, own = KINDS[kind]
            weights = torch.randn(ROWS, DIM)
            if client:
                optimizer = embank.Adagrad(**ADAGRAD)
                table = client.create_table(name, ROWS, DIM, optimizer=optimizer, exist_ok=True)
                table[:] = weights
                layers[name] = getattr(embank.torch, layer)(table, **own)
            else:
                layers[name] = getattr(nn, layer).from_pretrained(weights, freeze=False, **own)
        self.features = (embank.torch.EmbeddingBagCollection if client else nn.ModuleDict)(
            layers, **options
        )

    def batch(self, seed, device="cpu"):
        random, batch = torch.Generator().manual_seed(seed), {}
        for name, kind in self.kinds.items():
            ids = torch.randint(ROWS, (SAMPLES, 5), generator=random)
            own = {
                "one": [ids[:, 0]],
                "mean": [ids.int().view(-1), torch.arange(SAMPLES, dtype=torch.int32) * 4],
                "weighted": [ids, None, torch.rand(ids.shape, generator=random)],
            }.get(kind, [ids])
            batch[name] = [one if one is None else one.to(device) for one in own]
        return batch

    def forward(self, batch):
        """Returns the loss."""
        batch = {
            name: [own[0], None, self.gain.expand(own[0].shape)]
            if self.kinds[name] == "learnt"
            else own
            for name, own in batch.items()
        }
        if not self.is_remote:
            rows = torch.cat([self.features[name](*own) for name, own in batch.items()], 1)
        elif self.concatenate:
            rows = self.features(batch, concatenate=True)
        else:
            rows = torch.cat([one.mul_(1) for one in self.features(batch).values()], 1)
        return ((rows * self.head).sum(1).tanh() - 0.5).square().mean()

    def optimizer(self, **options):
        dense = torch.optim.Adagrad(self.parameters(), **ADAGRAD, foreach=False)
        return embank.torch.Optimizer(self, dense=dense, **options) if self.is_remote else dense

    def values(self):
        layers = [self.features[name] for name in self.kinds]
        rows = [torch.from_numpy(one.table[:]) if self.is_remote else one.weight for one in layers]
        return [one.detach().cpu().clone() for one in (*rows, self.head, self.gain)]


def step(model, optimizer, batch):
    model(batch).backward()
    optimizer.step()
    optimizer.zero_grad()


def trained_reference(kinds, steps):
    model = Model(kinds)
    optimizer, first = model.optimizer(), model.values()
    for seed in range(steps):
        step(model, optimizer, model.batch(seed))
    assert (model.values()[0] - first[0]).abs().max() > 1e-4
    return model


def assert_same(ours, theirs):
    torch.testing.assert_close(ours.values(), theirs.values(), atol=1e-5, rtol=0)

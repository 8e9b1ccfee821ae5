"""A training job, over embank's modules or over PyTorch's own."""

import torch

import embank.torch

EXTRA = {"epoch": 2, "losses": [0.5, 0.25], "mask": torch.tensor([True, False])}

BATCHES = torch.tensor([[[1, 2], [0, 2]], [[3, 1], [4, 4]], [[2, 3], [1, 5]], [[5, 4], [2, 1]]])


class Job:
    """Two tables with different rates, a dense layer under Adam, and a scheduler."""

    def __init__(self, words, tags, make_sparse_optimizer):
        head = torch.nn.Linear(2, 1)
        head.load_state_dict({"weight": torch.tensor([[0.5, -1]]), "bias": torch.tensor([0.25])})
        self.model = torch.nn.ModuleDict({"words": words, "tags": tags, "head": head})
        self.sparse = make_sparse_optimizer(self.model)
        self.dense = torch.optim.Adam(head.parameters(), lr=0.1)
        self.scheduler = torch.optim.lr_scheduler.StepLR(self.sparse, step_size=3, gamma=0.5)

    @property
    def parts(self):
        """The arguments of `embank.torch.save` and `restore`."""
        return self.model, self.sparse, self.dense, self.scheduler

    def train(self, batches):
        for ids in batches:
            rows = self.model["words"](ids).sum(1) * self.model["tags"](ids)
            (self.model["head"](rows) - 1).square().sum().backward()
            for optimizer in (self.sparse, self.dense):
                optimizer.step()
                optimizer.zero_grad()
            self.scheduler.step()


def first_weights():
    return torch.linspace(-1, 1, 12).reshape(6, 2)


def on_embank(client, weights):
    words = embank.torch.Embedding.from_pretrained(
        weights, client, "words", freeze=False, optimizer=embank.Adagrad(0.5), padding_idx=0
    )
    tags = embank.torch.EmbeddingBag.from_pretrained(
        weights, client, "tags", freeze=False, optimizer=embank.Adagrad(0.25), mode="mean"
    )
    return Job(words, tags, embank.torch.Optimizer)


def on_pytorch():
    words = torch.nn.Embedding.from_pretrained(first_weights(), freeze=False, padding_idx=0)
    tags = torch.nn.EmbeddingBag.from_pretrained(first_weights(), freeze=False, mode="mean")
    groups = [{"params": [words.weight], "lr": 0.5}, {"params": [tags.weight], "lr": 0.25}]
    return Job(words, tags, lambda model: torch.optim.Adagrad(groups))

"""Tables as PyTorch modules.

    model.words = embank.torch.Embedding(table)
    optimizer = embank.torch.Optimizer(model, dense=torch.optim.AdamW(model.parameters()))
    loss.backward(); optimizer.step(); optimizer.zero_grad()

A table stands where a `Parameter` would: `backward()` gathers its gradient, and `Optimizer.step()`
sends that to the shards, which apply the optimizer that the table was created with.
"""

from embank.torch._checkpoints.restoring import load_dense, load_state, restore, restore_tables
from embank.torch._checkpoints.saving import save
from embank.torch._checkpoints.together import parallel
from embank.torch._collection import EmbeddingBagCollection
from embank.torch._local import to_local
from embank.torch._modules import Embedding, EmbeddingBag
from embank.torch._training.clipping import clip_grad_norm_, clip_grad_value_
from embank.torch._training.optimizer import Optimizer

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "Optimizer",
    "clip_grad_norm_",
    "clip_grad_value_",
    "load_dense",
    "load_state",
    "parallel",
    "restore",
    "restore_tables",
    "save",
    "to_local",
]

for _name in __all__:
    globals()[_name].__module__ = __name__

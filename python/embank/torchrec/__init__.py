"""TorchRec's collections over tables.

model = embank.torchrec.convert(model, client, optimizer=embank.Adagrad(lr=0.05))
optimizer = embank.torch.Optimizer(model, dense=torch.optim.Adam(model.parameters()))
"""

from embank.torchrec._collections import EmbeddingBagCollection, EmbeddingCollection
from embank.torchrec._convert import convert

__all__ = ["EmbeddingBagCollection", "EmbeddingCollection", "convert"]

for _name in __all__:
    globals()[_name].__module__ = __name__

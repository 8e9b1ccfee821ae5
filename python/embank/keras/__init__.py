"""A table as a Keras layer, on TensorFlow or PyTorch.

model = keras.Sequential([embank.keras.Embedding(table), ...])
model.compile(optimizer="adam", loss=...)   # Adam for the dense weights; the table has its own
model.fit(..., callbacks=[embank.keras.Checkpoint("run")])
"""

from embank.keras._checkpoint import Checkpoint
from embank.keras._layer import Embedding
from embank.keras._local import to_local

__all__ = ["Checkpoint", "Embedding", "to_local"]

for _name in __all__:
    globals()[_name].__module__ = __name__

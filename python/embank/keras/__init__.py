"""A table as a Keras layer, on TensorFlow.

model = keras.Sequential([embank.keras.Embedding(table), ...])
model.compile(optimizer="adam", loss=...)   # Adam for the dense weights; the table has its own
model.fit(...)
"""

from embank.keras._layer import Embedding

__all__ = ["Embedding"]

Embedding.__module__ = __name__

"""Keys for tables that take any 64 bits."""

import numpy as np

from embank import _native
from embank._arrays import ArrayLike, Ids
from embank._errors import InvalidTypeError


def hash_keys(texts: ArrayLike) -> Ids:
    """A key for each str or bytes in a list or array, in its shape.

    It is XXH64, with the seed 0, of the UTF-8 bytes: the same in every process and release, and as
    `embank::HashKey` in C++. Among n texts, two share a key with a chance of about n² / 2⁶⁵.
    """
    # As objects, because NumPy's own strings lose trailing NULs and turn numbers into text.
    array = np.asarray(texts, dtype=object)
    flat = array.reshape(-1).tolist()
    keys = _native.hash_keys(flat)
    if len(keys) < len(flat):
        keys = _native.hash_keys([_as_bytes(text, position) for position, text in enumerate(flat)])
    return keys.reshape(array.shape)


def _as_bytes(text: object, position: int) -> bytes:
    if isinstance(text, bytes):
        return text
    if not isinstance(text, str):
        raise InvalidTypeError(f"item {position} is {text!r}; hash_keys takes str and bytes")
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="surrogatepass")

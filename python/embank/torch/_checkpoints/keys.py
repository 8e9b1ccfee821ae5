"""Matching a saved state's keys to a model's, where either may have been wrapped.

`torch.compile` adds `_orig_mod` to the keys below it, and DistributedDataParallel adds `module`.
Saved keys do not say whether a `module` is a wrapper's or the user's own. But a wrapper holds
nothing else, so only a `module` without siblings is passed over. That is done on both sides, and
cannot make two keys alike.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

Path = tuple[str, ...]


def with_keys_of(own: Mapping[str, Any], saved: Mapping[str, Any]) -> "OrderedDict[str, Any]":
    """`saved`, under the keys that the state `own` has for the same things. Others stay."""
    ours, theirs = _Wrappers(own), _Wrappers(saved)
    by_bare_key = {ours.strip(key): key for key in own}
    keys = [by_bare_key.get(theirs.strip(key), key) for key in saved]
    metadata = getattr(saved, "_metadata", None)  # Each module's version, by its path.
    if len(set(keys)) < len(keys) or keys == list(saved):
        keys = list(saved)
    elif metadata is not None:
        # A wrapper comes before what it wraps, which therefore prevails.
        by_bare_path = {theirs.strip(path): entry for path, entry in metadata.items()}
        paths = getattr(own, "_metadata", ())
        metadata = {path: by_bare_path.get(ours.strip(path), {}) for path in paths}
    matched = OrderedDict(zip(keys, saved.values(), strict=True))
    vars(matched)["_metadata"] = metadata
    return matched


class _Wrappers:
    """The places among a state's keys that may be a DistributedDataParallel."""

    def __init__(self, keys: Iterable[str]) -> None:
        children: defaultdict[Path, set[str]] = defaultdict(set)
        for path in map(_path_of, keys):
            for depth, name in enumerate(path):
                children[path[:depth]].add(name)
        self._places = {
            place
            for place, names in children.items()
            if names == {"module"} and (*place, "module") in children
        }

    def strip(self, key: str) -> Path:
        path = _path_of(key)
        return tuple(
            name
            for depth, name in enumerate(path)
            if name != "module" or path[:depth] not in self._places
        )


def _path_of(key: str) -> Path:
    return tuple(name for name in key.split(".") if name not in ("", "_orig_mod"))

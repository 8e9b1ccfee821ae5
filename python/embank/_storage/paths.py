"""Telling a URL from a local path, and keeping its secrets out of messages."""

import dataclasses
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias
from urllib.parse import unquote, unquote_to_bytes

from embank._errors import InvalidArgumentError, InvalidTypeError
from embank._files import FilePath, encoded

StorageOptions: TypeAlias = Mapping[str, Any]

_SCHEME = r"[A-Za-z][A-Za-z0-9+._-]+"
_URL = re.compile(rf"({_SCHEME})://([^/]*@)?(.*)", re.DOTALL)
_CHAINED = re.compile(rf"{_SCHEME}(://.*::|::.*://)", re.DOTALL)
# The second form is what `absolute()` makes of the first.
_COLLAPSED = re.compile(rf"^({_SCHEME}):/|/(s3a?|gc?s|az|abfss?|hdfs|https?|memory):/")
_SECRET_OPTION = re.compile("key|secret|token|pass|credential|auth|sig|connection_string", re.I)
_HIDDEN = "***"
_SHORTEST_SECRET = 4  # Hiding shorter text would garble every message.


@dataclasses.dataclass(frozen=True, repr=False)
class Url:
    """A URL in parts. The client is given only `shown`, so its messages hold no secret."""

    scheme: str
    login: str  # With its "@", or empty.
    path: str  # From the host or the bucket on.
    query: str  # With its "?", or empty.
    options: dict[str, Any]

    @property
    def shown(self) -> str:
        return f"{self.scheme}://{self._shown_login}{self.path}"

    def path_of(self, shown: str) -> str:
        """`path`, for a URL that the client has derived from `shown`."""
        rest = re.sub(rf"^{re.escape(self.scheme)}:/{{0,2}}", "", shown)
        return rest.removeprefix(self._shown_login)

    def whole(self, shown: str) -> str:
        """Puts the secrets back."""
        return f"{self.scheme}://{self.login}{self.path_of(shown)}{self.query}"

    def without_secrets(self, text: str) -> str:
        secret = self.login[:-1].split(":", 1)[-1] if self.login != self._shown_login else ""
        values = (part.partition("=")[2] for part in self.query.split("&"))
        found = [secret, self.query[1:], *values, *_secrets_in(self.options)]
        for one in sorted({*found, *map(unquote, found)}, key=len, reverse=True):
            if len(one) >= _SHORTEST_SECRET:
                text = text.replace(one, _HIDDEN)
        return text

    @property
    def _shown_login(self) -> str:
        user, colon, _ = self.login.partition(":")
        if colon:
            return f"{user}:{_HIDDEN}@"
        return f"{_HIDDEN}@" if self.login and self.scheme in ("http", "https") else self.login


def locate(path: FilePath, storage_options: StorageOptions | None = None) -> Url | bytes:
    """The URL, or the local path, that `path` stands for."""
    if not isinstance(storage_options, Mapping | None):
        kind = type(storage_options).__name__
        raise InvalidTypeError(f"storage_options must be a dict, not {kind}")
    # Some libraries' paths in the cloud give `os.fspath` a local copy.
    in_the_cloud = isinstance(path, os.PathLike) and _URL.match(str(path))
    text = str(path) if in_the_cloud else os.fsdecode(encoded(path))
    if _CHAINED.match(text):
        raise InvalidArgumentError(
            'embank takes no chained URL, with "::", because a cache or an archive in between '
            "cannot promise whole and current files; give the store's own URL"
        )
    if local := re.match(r"(file|local):(//localhost(?=/)|//|(?=/))", text, re.IGNORECASE):
        text = _path_in_file_url(text[local.end() :])
    elif url := _URL.fullmatch(text):
        return _parsed(url[1].lower(), url[2] or "", url[3], dict(storage_options or {}))
    elif collapsed := _COLLAPSED.search(text):
        scheme = collapsed[1] or collapsed[2]
        raise InvalidArgumentError(
            f'the path has "{scheme}:/" with one slash, which is what pathlib and os.path make of '
            f'a URL; keep a URL in a str, as "{scheme}://...", or give a local folder as "file:///..."'
        )
    if storage_options:
        raise InvalidArgumentError(
            f'storage_options are for a URL such as "s3://bucket/run", but {text!r} is a local path'
        )
    return os.fsencode(text)


def _path_in_file_url(rest: str) -> str:
    if not rest.startswith(("/", "./", "../")):
        raise InvalidArgumentError(
            'a file:// URL cannot name a host; write "file:///folder", with three slashes, or give '
            "a plain path"
        )
    return os.fsdecode(encoded(unquote_to_bytes(os.fsencode(rest))))


def _parsed(scheme: str, login: str, rest: str, options: dict[str, Any]) -> Url:
    path, mark, query = rest.partition("?")
    if scheme in ("http", "https"):
        return Url(scheme, login, path, mark + query, options)
    if scheme in ("s3", "s3a", "gs", "gcs") and re.match("[^/:]+:[^:@]*@", login + rest):
        raise InvalidArgumentError(f"{scheme}:// URLs take no keys; give them in storage_options")
    if "=" in query:
        raise InvalidArgumentError(
            f'{scheme}:// URLs take no settings after a "?"; give them in storage_options'
        )
    return Url(scheme, login, re.sub("/+", "/", rest), "", options)


def _secrets_in(value: object, secret: bool = False) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _secrets_in(inner, secret or bool(_SECRET_OPTION.search(str(name))))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _secrets_in(inner, secret)
    elif isinstance(value, str):
        if secret:
            yield value
        elif login := re.search(r"://[^/:@]*:([^/@]*)@", value):  # A proxy's, say.
            yield login[1]

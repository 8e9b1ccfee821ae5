"""What `embank status` shows."""

import os
from collections.abc import Iterable
from typing import Any, cast

from embank._command import ask
from embank._connection import cluster_addresses
from embank._files import FilePath


def status(
    addresses: str | Iterable[str] | None = None,
    timeout: float = 2.0,
    *,
    tls_ca: FilePath | None = None,
    token: str | None = None,
    token_file: FilePath | None = None,
) -> dict[str, Any]:
    """What `embank status --json` prints. The arguments are those of `connect`.

    It has "shards", "tables", and as "unfinished" the tables that take memory but are still being
    imported or restored, or were when that was cut short. With two copies, "replicas" is 2, and
    "unprotected_partitions" and "failovers" say how the cluster stands.

    It changes nothing, and works on a broken cluster. It fails only if no shard answers.
    """
    flags = {
        "cluster": ",".join(cluster_addresses(addresses)),
        "timeout": timeout,
        "token-file": os.fsdecode(token_file) if token_file else None,
    }
    variables = {} if tls_ca is None else {"EMBANK_TLS_CA": os.fsdecode(tls_ca)}
    if token is not None or token_file is not None:
        variables |= {"EMBANK_TOKEN": token or "", "EMBANK_TOKEN_FILE": ""}
    return cast(dict[str, Any], ask("status", flags, variables))

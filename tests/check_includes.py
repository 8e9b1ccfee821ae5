#!/usr/bin/env python3
"""Checks that the sources keep to the architecture. Usage: check_includes.py [ROOT]

- A folder includes only what ARROWS allows it, and only the libraries that LIBRARIES allows it.
- There is no cycle between folders, between units, or between the modules of the Python package.
- A folder holds at most 16 units. A unit is a header with its source, or a Python module.
"""

import ast
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter
from pathlib import Path, PurePosixPath

BASICS = "common/include common/threads common/base common/model common/rows"
CALLS = f"{BASICS} common/wire common/transport"
CLIENT = f"{CALLS} client/include"
STORAGE = f"{BASICS} server/kernels server/storage"
SHARD = f"{STORAGE} server/net server/writes server/groups server/cuts server/moves server/cluster"
ROLES = f"{SHARD} server/coordinator server/roles"

# Each folder, and the others that it may include. A public header counts as its `include` folder.
ARROWS = {
    "common/include": "",
    "common/cuda": "",
    "common/threads": "common/include",
    "common/base": "common/include common/threads",
    "common/model": "common/include common/threads common/base",
    "common/rows": "common/include common/threads common/base common/model",
    "common/sizing": BASICS,
    "common/wire": BASICS,
    "common/transport": f"{BASICS} common/wire",
    "common/net": CALLS,
    "io/base": BASICS,
    "io/checkpoint": f"{BASICS} io/base",
    "io/vectors": f"{BASICS} io/base",
    "client/include": "common/include",
    "client/routing": CLIENT,
    "client/batch": f"{CLIENT} client/routing",
    "client/read": f"{CLIENT} client/routing client/batch",
    "client/write": f"{CLIENT} client/routing client/batch client/admin",
    "client/admin": f"{CLIENT} client/routing common/net",
    "client/connection": f"{CLIENT} client/routing client/batch client/read client/write "
    "client/admin",
    "client/api": f"{CLIENT} client/* common/net",
    "client/files": f"{CLIENT} client/* common/sizing io/*",
    "client/copies": f"{CLIENT} client/* io/checkpoint",
    "client/queries": f"{CLIENT} client/*",
    "client/cuda": f"{BASICS} client/include client/connection common/cuda",
    "server/kernels": BASICS,
    "server/kernels/cpu": f"{BASICS} server/kernels",
    "server/kernels/cuda": f"{BASICS} server/kernels common/cuda",
    "server/storage": f"{BASICS} server/kernels common/sizing",
    "server/net": BASICS,
    "server/writes": f"{STORAGE} server/kernels/cpu",
    "server/groups": f"{STORAGE} server/writes",
    "server/cuts": STORAGE,
    "server/queries": f"{STORAGE} server/kernels/cpu",
    "server/moves": f"{STORAGE} server/writes server/groups server/cuts server/net",
    "server/cluster": SHARD,
    "server/coordinator": SHARD,
    "server/monitoring": SHARD,
    "server/roles": ROLES,
    "server/restart": f"{SHARD} common/wire io/base",
    "server/serving": f"{ROLES} common/sizing io/base io/checkpoint",
    "server/failover": f"{BASICS} server/coordinator",
    "server/replication": f"{ROLES} {CALLS} server/failover server/restart",
    "server/store": f"{CALLS} common/net server/net",
    "server/rpc/handlers": f"{ROLES} common/wire server/queries server/replication",
    "server/rpc": f"{ROLES} {CALLS} common/net server/monitoring server/rpc/handlers",
    "server/rpc/transports": f"{CALLS} common/net server/net server/rpc",
    "server/process": f"{BASICS} common/net server/*",
    "cli/flags": f"{BASICS} server/net server/storage server/process server/store",
    "cli/launcher": f"{BASICS} client/include cli/flags server/store",
    "cli/commands": f"{BASICS} client/include common/net io/* cli/flags cli/launcher server/net "
    "server/kernels server/storage server/process server/replication",
    "cli/serving": f"{BASICS} client/include common/net io/* cli/flags cli/commands server/net "
    "server/monitoring server/process",
    "cli/options": f"{BASICS} io/base cli/commands cli/flags cli/serving",
    "cli": f"{BASICS} cli/commands cli/flags cli/options cli/serving",
    "python/native": f"{BASICS} client/include client/batch",
    "python/native/serving": f"{BASICS} client/include python/native",
    "examples/*": "client/include common/include",
}

# The start of a library's include path, and the only folders that may include it.
LIBRARIES = {
    "grpc": "common/net server/rpc/transports server/rpc/handlers server/store",
    "google/protobuf/ embank/v1/": "common/wire client/batch client/read server/rpc/* "
    "server/replication",
    "hwy/": "common/rows server/kernels/cpu",
    "cuda": "*/cuda examples/cuda_trainer",
}

# A machine that has only nvcc must be able to build these, so they include neither of those.
FOR_NVCC_ALONE = "common/cuda/* server/kernels/cuda/* server/kernels/device.h"
NOT_WITH_NVCC = ("absl/", "hwy/")

CHECKED = ["cli", "client", "common", "examples", "io", "python", "server"]
SUFFIXES = {".h", ".cc", ".cu", ".cuh"}
MOST_UNITS = 16

Graph = dict[str, set[str]]


def matches(path: str, patterns: str) -> bool:
    return any(fnmatchcase(path, pattern) for pattern in patterns.split())


def folder_of(path: str) -> str:
    return str(PurePosixPath(path).parent).removesuffix("/embank")


def unit_of(path: str) -> str:
    return str(PurePosixPath(path).with_suffix(""))


def files_in(root: Path, suffixes: set[str]) -> list[str]:
    found = (path for top in CHECKED for path in (root / top).rglob("*"))
    return sorted(str(path.relative_to(root)) for path in found if path.suffix in suffixes)


def includes_in(root: Path, path: str) -> Iterator[tuple[str, str, str | None]]:
    """Each include's place and name, and the project's file of that name if there is one."""
    search = [(root / path).parent, root, root / "client/include", root / "common/include"]
    for number, line in enumerate((root / path).read_text().splitlines(), 1):
        if include := re.match(r'\s*#\s*include\s*[<"](.+?)[>"]', line):
            files = [folder / include[1] for folder in search if (folder / include[1]).is_file()]
            ours = str(files[0].resolve().relative_to(root)) if files else None
            yield f"{path}:{number}", include[1], ours


def may_use_library(path: str, name: str) -> bool:
    if name.startswith(NOT_WITH_NVCC) and matches(path, FOR_NVCC_ALONE):
        return False
    rows = [users for starts, users in LIBRARIES.items() if name.startswith(tuple(starts.split()))]
    return all(matches(folder_of(path), users) for users in rows)


def cycle_in(graph: Graph, kind: str) -> Iterator[str]:
    try:
        TopologicalSorter({node: sorted(graph[node] - {node}) for node in graph}).prepare()
    except CycleError as error:
        yield f"a cycle of {kind}: {' -> '.join(reversed(error.args[1]))}"


def include_faults(root: Path) -> Iterator[str]:
    folders: Graph = defaultdict(set)
    units: Graph = defaultdict(set)
    for path in files_in(root, SUFFIXES):
        folder = folder_of(path)
        rows = [allowed for pattern, allowed in ARROWS.items() if matches(folder, pattern)]
        if not rows:
            yield f"{path}: {folder} has no row in ARROWS"
            continue
        for place, name, ours in includes_in(root, path):
            if ours is None:
                if not may_use_library(path, name):
                    yield f"{place}: {folder} may not include {name}"
                continue
            if "/include/embank/" in name:
                yield f"{place}: a public header is included as <embank/...>"
            other = folder_of(ours)
            if other != folder and not matches(other, rows[0]):
                yield f"{place}: {folder} may not include {ours}"
            folders[folder].add(other)
            units[unit_of(path)].add(unit_of(ours))
    yield from cycle_in(folders, "folders")
    yield from cycle_in(units, "units")


def import_faults(root: Path) -> Iterator[str]:
    """Imports in functions and under TYPE_CHECKING count like any other."""
    files = {
        ".".join(path.relative_to(root / "python").with_suffix("").parts): path
        for path in sorted((root / "python/embank").rglob("*.py*"))
        if path.suffix in (".py", ".pyi")
    }
    modules = {name.removesuffix(".__init__") for name in files}
    graph: Graph = defaultdict(set)
    for name, path in files.items():
        imported = graph[name.removesuffix(".__init__")]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                package = name.split(".")[: -node.level] if node.level else []
                source = ".".join([*package, *filter(None, [node.module])])
                for alias in node.names:
                    submodule = f"{source}.{alias.name}"
                    imported.add(submodule if submodule in modules else source)
    yield from cycle_in(graph, "imports")


def crowded_folders(root: Path) -> Iterator[str]:
    paths = files_in(root, {*SUFFIXES, ".py"})
    units = {unit_of(path) for path in paths if not PurePosixPath(path).name.startswith("__")}
    for folder, count in sorted(Counter(PurePosixPath(unit).parent for unit in units).items()):
        if count > MOST_UNITS:
            yield f"{folder} holds {count} units, and may hold {MOST_UNITS}"


def faults_in(root: Path) -> list[str]:
    root = root.resolve()
    return [*include_faults(root), *import_faults(root), *crowded_folders(root)]


if __name__ == "__main__":
    faults = faults_in(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1])
    sys.exit("\n".join(faults) or None)

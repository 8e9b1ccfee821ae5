#!/usr/bin/env python3
"""Checks the C++ sources with Clang, using the flags of a build that has its generated headers.

tidy     runs clang-tidy, and with it the thread-safety analysis
compile  parses each source on its own, since in a unity build it can lean on another's includes;
         it takes those of tests/ only if they are named
"""

import argparse
import bisect
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parents[1]
CLANG = "clang++-22"
CLANG_TIDY = "clang-tidy-22"
T = TypeVar("T")


@dataclass
class Unit:
    """Sources that the build compiles together."""

    sources: list[Path]
    flags: list[str]


def project_sources() -> set[Path]:
    folders = [path for path in ROOT.iterdir() if not path.name.startswith((".", "build"))]
    return {path for folder in folders for kind in ("*.cc", "*.cu") for path in folder.rglob(kind)}


def read_units(build: Path, wanted: set[Path]) -> list[Unit]:
    """The build's units, cut down to the wanted sources, with the longest first."""
    units = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        sources = [Path(entry["file"])]
        if sources[0].parent.name == "Unity":
            sources = list(map(Path, re.findall(r'#include "(.*)"', sources[0].read_text())))
        sources = [source.resolve() for source in sources]
        words = shlex.split(entry["command"])
        flags = [*words[1 : words.index("-o")], "-Wno-unknown-warning-option"]
        # A folder may have a .clang-tidy of its own, so a unit stays within one.
        for top in {source.relative_to(ROOT).parts[0] for source in wanted.intersection(sources)}:
            ours = [path for path in sources if path in wanted and path.is_relative_to(ROOT / top)]
            units.append(Unit(ours, flags))
    if missing := wanted.difference(*(unit.sources for unit in units)):
        sys.exit(f"no target in {build} compiles {', '.join(map(str, sorted(missing)))}")
    return sorted(units, key=lambda unit: -sum(path.stat().st_size for path in unit.sources))


def complaints(*command: str | Path) -> str:
    """What the command printed, if it failed."""
    ran = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return f"{ran.stdout}{command[0]} failed with {ran.returncode}\n" if ran.returncode else ""


def check_all(check: Callable[[T], str], items: Iterable[T]) -> bool:
    passed = True
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for output in pool.map(check, items):
            print(output, end="", flush=True)
            passed &= not output
    return passed


def unused_usings(source: Path) -> str:
    """clang-tidy would miss one whose name another source of the unit uses."""
    text = source.read_text()
    return "".join(
        f"{source}: error: the using-declaration of '{name}' is unused\n"
        for name in re.findall(r"^using [\w:]+::(\w+);", text, re.MULTILINE)
        if len(re.findall(rf"\b{name}\b", text)) == 1
    )


def tidy_unit(unit: Unit, scratch: Path) -> str:
    """Pastes the sources into one file, because some checks skip every file that is included."""
    first = unit.sources[0]
    pasted = scratch / first.relative_to(ROOT).with_suffix(f".{id(unit)}.cc")
    pasted.parent.mkdir(parents=True, exist_ok=True)
    text, starts = "", []
    for source in unit.sources:
        starts.append(text.count("\n"))
        # A macro directive makes readability-duplicate-include forget the includes before it.
        text += source.read_text() + "\n#define EMBANK_END_OF_SOURCE\n#undef EMBANK_END_OF_SOURCE\n"
    pasted.write_text(text)

    def original(place: re.Match[str]) -> str:
        index = bisect.bisect_left(starts, int(place[1])) - 1
        return f"{unit.sources[index]}:{int(place[1]) - starts[index]}"

    folders = [f"-iquote{folder}" for folder in {source.parent for source in unit.sources}]
    output = complaints(CLANG_TIDY, "--quiet", pasted, "--", *unit.flags, *folders)
    output = re.sub(re.escape(str(pasted)) + r":(\d+)", original, output)
    return output + "".join(map(unused_usings, unit.sources))


def tidy(units: list[Unit], scratch: Path) -> bool:
    for settings in [ROOT / ".clang-tidy", *ROOT.glob("*/.clang-tidy")]:
        copy = scratch / settings.relative_to(ROOT)
        copy.parent.mkdir(exist_ok=True)
        shutil.copy(settings, copy)
    return check_all(lambda unit: tidy_unit(unit, scratch), units)


def compile_each(units: list[Unit], scratch: Path) -> bool:
    """Other projects' headers are precompiled, so this finds missing includes of embank's only."""
    flags_of = {path: unit.flags for unit in units for path in unit.sources}
    popular = Counter(
        name
        for path in project_sources()
        for name in re.findall(r"^#include <([a-z_]+|absl/.*|spdlog/.*)>", path.read_text(), re.M)
    )
    names = [name for name, uses in popular.items() if uses > 1]
    names += ["google/protobuf/generated_message_reflection.h", "google/protobuf/message.h"]
    names += ["grpcpp/grpcpp.h", "nlohmann/json.hpp"]
    header, precompiled = scratch / "common.h", scratch / "common.pch"
    header.write_text("".join(f"#include <{name}>\n" for name in sorted(names)))
    clang = [CLANG, "-x", "c++", "-std=c++20", "-w", "-DNDEBUG", "-DSPDLOG_COMPILED_LIB"]
    precompile: list[str | Path] = [
        "-fpch-instantiate-templates",
        "-x",
        "c++-header",
        header,
        "-o",
        precompiled,
    ]
    if output := complaints(*clang, *precompile):
        sys.exit(output)

    def check(path: Path) -> str:
        flags = flags_of[path]
        paths_and_macros = [
            flag
            for before, flag in zip(["", *flags], flags, strict=False)
            if flag.startswith(("-I", "-isystem", "-D")) or before == "-isystem"
        ]
        only_parse: list[str | Path] = ["-fsyntax-only", "-include-pch", precompiled]
        return complaints(*clang, *paths_and_macros, *only_parse, path)

    return check_all(check, sorted(flags_of))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("check", choices=["tidy", "compile"])
    parser.add_argument("sources", nargs="*", type=Path, help="by default all")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    options = parser.parse_args()

    build = options.build.resolve()
    sources = project_sources()
    if options.check == "compile":
        sources = {path for path in sources if not path.is_relative_to(ROOT / "tests")}
    units = read_units(build, {path.resolve() for path in options.sources} or sources)
    scratch = build / "check_sources" / options.check
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    sys.exit(0 if (tidy if options.check == "tidy" else compile_each)(units, scratch) else 1)


if __name__ == "__main__":
    main()

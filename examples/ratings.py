"""Reads who rated what from a ratings file, for recommender.py."""

import csv
import gzip
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_COLUMNS = {
    "user": re.compile("user|customer"),
    "item": re.compile("movie|item|product|book"),
    "time": re.compile("time|date"),
}


@dataclass
class Ratings:
    """Each pair of a user and an item once, oldest first. Both are numbered from 0."""

    users: NDArray[np.int64]
    items: NDArray[np.int64]


def read_ratings(path: Path) -> Ratings:
    """Takes lines of user, item, rating and time, with `::`, commas, tabs or the like between.

    A header may name the columns in another order. Without times, the file's order counts. Users
    and items may be any text, so a line that starts with # is a comment only if it is unlike a
    rating. Raises ValueError, naming the line, for what it cannot read.
    """
    rows = list(_rows(path))
    if not rows:
        raise ValueError(f"{path} has no ratings")
    width = len(rows[0][1])
    columns = _read_header(rows[0][1])
    if columns:
        del rows[0]
    else:
        columns = {"user": 0, "item": 1} | ({"time": 3} if width > 3 else {})

    if not rows:
        raise ValueError(f"{path} has a header, but no ratings")
    events = []
    for line, fields in rows:
        try:
            if len(fields) != width:
                raise ValueError(f"expected {width} fields, as in the first line, not {fields}")
            if empty := [name for name, column in columns.items() if not fields[column]]:
                raise ValueError(f"the {empty[0]} is empty in {fields}")
            time = _read_time(fields[columns["time"]]) if "time" in columns else 0.0
        except ValueError as error:
            raise ValueError(f"{path}, line {line}: {error}") from None
        events.append((time, fields[columns["user"]], fields[columns["item"]]))
    events.sort(key=lambda event: event[0])
    pairs = dict.fromkeys((user, item) for _, user, item in events)
    return Ratings(_number([user for user, _ in pairs]), _number([item for _, item in pairs]))


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    data = path.read_bytes()
    if data.startswith(b"\x1f\x8b"):
        data = gzip.decompress(data)
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    lines = re.split("\r\n|\r|\n", data.decode(encoding, errors="surrogateescape"))
    filled = [(n, line) for n, line in enumerate(lines, 1) if line.strip(" \t,;|\x1a")]
    if filled and re.fullmatch("sep=.?", filled[0][1].rstrip()):  # A hint for Excel.
        del filled[0]
    if not filled:
        return
    plain = [line for _, line in filled if not line.startswith("#")] or [filled[-1][1]]
    separator = next((mark for mark in ("::", "\t", ";", "|", ",") if mark in plain[0]), None)
    usual = _split(plain[-1], separator)
    started = False
    for number, line in filled:
        fields = _split(line, separator)
        if line.startswith("#") and _is_comment(line, fields, usual, started):
            continue
        if len(fields) < 2:
            raise ValueError(f"{path}, line {number}: expected a user and an item, not {line!r}")
        started = True
        yield number, fields


def _split(line: str, separator: str | None) -> list[str]:
    if separator in ("::", None):
        fields = line.split(separator)
    else:
        fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [field.strip() for field in fields]


def _is_comment(line: str, fields: list[str], usual: list[str], started: bool) -> bool:
    """Of a line that starts with #, as a user's name may. `usual` is the fields of a rating."""
    if line[1:2].strip():
        return len(fields) == 1 or (len(fields) != len(usual) and not started)
    numbers, usual_numbers = ([one[:1].isdigit() for one in row[1:]] for row in (fields, usual))
    if fields[0] != "#" and len(usual) > 2:  # Some items may be numbers, and others not.
        numbers, usual_numbers = numbers[1:], usual_numbers[1:]
    return numbers != usual_numbers or not any(numbers)


def _read_header(fields: list[str]) -> dict[str, int]:
    """Where each column is, or nothing if this line is a rating."""
    if any(re.fullmatch(r"[-+\d.,]+", field) for field in fields):
        return {}
    columns = {}
    for column, pattern in _COLUMNS.items():
        named = [i for i, field in enumerate(fields) if pattern.search(field.lower())]
        if named:
            columns[column] = min(named, key=lambda i: not fields[i].lower().endswith("id"))
    if "user" not in columns or "item" not in columns:
        raise ValueError(f"the header {fields} needs columns such as userId and movieId")
    return columns


def _read_time(text: str) -> float:
    try:
        if math.isfinite(seconds := float(text)):
            return seconds
    except ValueError:
        pass
    try:
        moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:
        raise ValueError(f"the time {text!r} is neither seconds nor like 2024-01-31") from None
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()


def _number(names: list[str]) -> NDArray[np.int64]:
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names], dtype=np.int64)

"""A table's statistics, and how a notebook shows them."""

import html
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from embank import _native


class Bin(NamedTuple):
    """How many rows are from `low` up to, but not including, `high`."""

    low: float
    high: float
    rows: int


class NormStats(NamedTuple):
    """Of the finite rows. Percentiles are within 2%, and rows of zeros have a bin from 0 to 0."""

    min: float
    median: float
    mean: float
    p99: float
    max: float
    histogram: list[Bin]


@dataclass(frozen=True)
class TableStats:
    """From `Table.stats`.

    Attributes:
        changed_rows: Those whose weights are not their initial ones.
        trained_rows: Those whose optimizer state has changed too. Where there is no state,
            an update cannot be told from an assignment, and this is `changed_rows`.
        non_finite_ids: The lowest ten.
        norms: The rows' Euclidean norms; None if no row is finite.
        largest: The ten IDs with the largest norms, each with its norm.
        ages: In a table that grows, the steps since each row was written.
    """

    step: int
    stored_rows: int
    changed_rows: int
    trained_rows: int
    non_finite_rows: int
    non_finite_ids: list[int]
    norms: NormStats | None
    largest: list[tuple[int, float]]
    ages: list[Bin]

    def _repr_html_(self) -> str:
        stored = max(self.stored_rows, 1)
        examples = f", such as {self.non_finite_ids}" if self.non_finite_rows else ""
        facts = {
            "step": f"{self.step:,}",
            "stored rows": f"{self.stored_rows:,}",
            "trained": f"{self.trained_rows:,} ({self.trained_rows / stored:.1%})",
            "changed": f"{self.changed_rows:,} ({self.changed_rows / stored:.1%})",
            "not finite": f"{self.non_finite_rows:,}{examples}",
            "largest": ", ".join(f"{row} ({norm:.3g})" for row, norm in self.largest),
        }
        if self.norms is None:
            return html_table(facts)
        named = zip(NormStats._fields[:-1], self.norms, strict=False)
        facts["norms"] = ", ".join(f"{name} {value:.3g}" for name, value in named)
        norms = _html_histogram("norm", self.norms.histogram, ".3g")
        return html_table(facts) + norms + _html_histogram("steps idle", self.ages, ",.0f")


def stats_of(table: _native.Table) -> TableStats:
    step, stored, changed, trained, bad, bad_ids, norms, largest, ages = _native.stats(table)
    if norms is not None:
        norms = NormStats._make([*norms[:-1], list(map(Bin._make, norms[-1]))])
    ages = list(map(Bin._make, ages))
    return TableStats(step, stored, changed, trained, bad, bad_ids, norms, largest, ages)


def html_table(facts: Mapping[str, object]) -> str:
    rows = (
        f'<tr><th>{name}</th><td style="text-align:left">{html.escape(str(value))}</td></tr>'
        for name, value in facts.items()
    )
    return f"<table>{''.join(rows)}</table>"


def _html_histogram(heading: str, bins: list[Bin], form: str) -> str:
    most = max((one.rows for one in bins), default=0)
    rows = "".join(
        f"<tr><td>{low:{form}}</td><td>{high:{form}}</td><td>{count:,}</td><td>"
        f'<div style="width:{15 * count / most:.2f}em;height:1em;background:#48c"></div></td></tr>'
        for low, high, count in bins
    )
    head = f"<tr><th>{heading} from</th><th>below</th><th>rows</th><th></th></tr>"
    return f"<table>{head}{rows}</table>" if bins else ""

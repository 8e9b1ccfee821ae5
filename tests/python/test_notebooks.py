"""Running a cell again stops the shards that it started before, if nothing can reach them."""

import gc
from pathlib import Path

import pytest

import embank
from conftest import ROOT
from test_docs import snippets


@pytest.fixture
def started(monkeypatch):
    """The process IDs of each cluster's shards."""
    pids, stops, start = [], [], embank.LocalCluster.__init__

    def note(self, *arguments, **options):
        start(self, *arguments, **options)
        pids.append(self.pids)
        stops.append(self._stop)

    monkeypatch.setattr(embank.LocalCluster, "__init__", note)
    yield pids
    for stop in stops:
        stop()


def running(started):
    gc.collect()
    return [Path(f"/proc/{pids[0]}").exists() for pids in started]


def test_the_readmes_first_cell_keeps_only_its_latest_shards(started):
    cell, notebook = snippets(ROOT / "README.md")[0].replace("2_000_000", "100"), {}
    for _ in range(3):
        exec(cell, notebook)
    assert running(started) == [False, False, True]
    assert notebook["table"].step == 0


CELL = "import embank\nclient = embank.connect(embank.LocalCluster().addresses)\n"


@pytest.mark.parametrize(
    "cell",
    [
        CELL + "kept.append(client.create_table('t', 1, 1))",
        CELL + "globals().setdefault('first', ','.join(client.addresses))",
        "kept.append(embank.LocalCluster())\nembank.connect(kept[-1].addresses)",
        "kept.append({'at': embank.LocalCluster().addresses})\nembank.connect(kept[-1]['at'])",
        "kept.append(','.join(embank.LocalCluster().addresses).encode())",  # For another process.
    ],
)
def test_shards_that_can_still_be_reached_stay(started, cell):
    notebook = {"embank": embank, "kept": []}
    for _ in range(2):
        exec(cell, notebook)
    assert running(started) == [True, True]


def test_a_script_keeps_all_its_shards(started):
    exec(2 * CELL, {})
    assert running(started) == [True, True]

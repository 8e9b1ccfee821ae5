"""The charts of the README and the manual."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure


def draw(medians: dict[str, list[float]], titles: list[str], title: str, path: Path) -> None:
    """`medians` has each system's milliseconds for each of the panels in `titles`."""
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "embank"})
    labels = sorted(medians, key=lambda label: -medians[label][0])
    colours = ["#0b6e99" if label.startswith("embank") else "#b0b4b8" for label in labels]
    figure = Figure(figsize=(9, 0.8 + 0.3 * len(labels)), layout="constrained")
    figure.suptitle(f"Median ms for a lookup and an update: {title}", fontsize=11)
    panels = figure.subplots(1, len(titles), sharex=True, sharey=True, squeeze=False)[0]
    for index, panel in enumerate(panels):
        bars = panel.barh(labels, [medians[label][index] for label in labels], color=colours)
        panel.bar_label(bars, fmt="%.1f", padding=3)
        panel.set_title(titles[index], loc="left", size=10)
        panel.margins(x=0.12)
        panel.set_xticks([])
        panel.tick_params(length=0)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, metadata={"Creator": None, "Date": None} if path.suffix == ".svg" else {})

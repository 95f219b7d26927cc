"""An experiment's results as charts."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from octavegan.storage.marks import SOFTWARE
from octavegan.utils.files import atomic_write

ACROSS = 4  # panels


def scores(path: Path, found: Mapping[str, Any], names: Sequence[str]) -> None:
    """A panel per score, with a dot for each seed and a stroke for their mean."""
    rows = list(found["rows"].values())
    figure, panels = _panels(len(names), 0.9 + 0.35 * len(rows), share_rows=True)
    for name, axes in zip(names, panels, strict=True):
        for place, row in enumerate(rows):
            if values := [run["scores"][name] for run in row["runs"] if name in run["scores"]]:
                axes.plot(values, [place] * len(values), "o", color="C0", alpha=0.6)
                axes.plot(row["mean"][name], place, "|", color="0.1", markersize=14)
        axes.set_yticks(range(len(rows)), [row["label"] for row in rows])
        axes.set(title=name, ylim=(len(rows) - 0.5, -0.5))
    _save(figure, path)


def convergence(path: Path, found: Mapping[str, Any]) -> None:
    """Each level's SWD, and the images seen, against time. Each seed has a line."""
    rows = list(found["rows"].values())
    names = [name for name in rows[0]["mean"] if re.fullmatch(r"swd(_\d+)?", name)] + ["images"]
    figure, panels = _panels(len(names), 3, share_rows=False)
    for name, axes in zip(names, panels, strict=True):
        for colour, row in enumerate(rows):
            for index, run in enumerate(row["runs"]):
                x, y = ([point[key] for point in run["curve"]] for key in ("seconds", name))
                axes.plot(x, y, ".-", color=f"C{colour}", label=None if index else row["label"])
        axes.set(title=name, xlabel="Seconds of training", xlim=(0, None), ylim=(0, None))
    panels[-1].legend(frameon=False)
    _save(figure, path)


def _panels(count: int, height: float, share_rows: bool) -> tuple[Figure, list[Axes]]:
    across, down = min(count, ACROSS), math.ceil(count / ACROSS)
    figure = Figure((3 * across + 2, height * down), dpi=130, layout="constrained")
    panels = list(figure.subplots(down, across, sharey=share_rows, squeeze=False).flat)
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    for axes in panels[count:]:
        axes.set_visible(False)
    return figure, panels[:count]


def _save(figure: Figure, path: Path) -> None:
    with atomic_write(path) as scratch:
        figure.savefig(scratch, format="png", metadata={"Software": SOFTWARE})

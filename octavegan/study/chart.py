"""The chart of a study's results. It shows nothing that was not measured."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import font_manager, style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from octavegan.storage.marks import SOFTWARE
from octavegan.study.schedule import DURATIONS_MS
from octavegan.study.store import REAL
from octavegan.utils.files import atomic_write

WIDTH, HEIGHT = 8, 4.6  # inches, without the legend
NAME_WIDTH = 52  # characters; so many of the widest still fit
MARKERS = "osD^vPX"  # seven, against ten colours, so that 70 sources look different
DODGE = 1.09  # sources stand side by side within this factor of their duration
KEY = "Bars: one standard deviation between people. Hollow: one person, so the spread is unknown."
FONTS = ("DejaVu Sans", "Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic")

# A model's name may hold dollar signs, and the layout must not depend on a matplotlibrc.
STYLE: list[str | dict[str, Any]] = ["default", {"text.parse_math": False}]


@style.context(STYLE)
def draw(rows: Sequence[Mapping[str, Any]], caption: str) -> Figure:
    """`rows` hold every source at every duration."""
    figure = Figure((WIDTH, HEIGHT), dpi=150, layout="constrained")
    axes = figure.subplots()
    sources = list(dict.fromkeys(row["source"] for row in rows))
    shifts = np.geomspace(1 / DODGE, DODGE, len(sources) + 2)[1:-1]
    lines = [
        _curve(axes, [row for row in rows if row["source"] == source], shift, marker)
        for source, shift, marker in zip(sources, shifts, cycle(MARKERS))
    ]
    axes.set(xscale="log", xlabel="Time on screen (ms)", ylabel="Judged real", ylim=(-0.03, 1.03))
    axes.set_xlim(DURATIONS_MS[0] / 1.2, DURATIONS_MS[-1] * 1.2)
    axes.set_title(f"{caption}\n{KEY}", fontsize=9)
    axes.set_xticks(DURATIONS_MS, list(map(str, DURATIONS_MS)), fontsize=9)
    axes.minorticks_off()
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    _legend(figure, lines, sources)
    return figure


@style.context(STYLE)
def save(figure: Figure, path: Path) -> None:
    with atomic_write(path) as scratch:
        figure.savefig(scratch, format="png", metadata={"Software": SOFTWARE})


def _curve(axes: Axes, rows: Sequence[Mapping[str, Any]], shift: float, marker: str) -> Line2D:
    # None becomes NaN, where a line breaks.
    x, share, spread = (
        np.array([row[column] for row in rows], dtype=float)
        for column in ("duration_ms", "share_real", "std_between_people")
    )
    x, known = x * shift, ~np.isnan(spread)
    grey = "0.2" if rows[0]["source"] == REAL else None
    (line,) = axes.plot(x, share, marker=marker, markersize=5, color=grey)
    colour = line.get_color()
    axes.vlines(x[known], (share - spread)[known], (share + spread)[known], colour, alpha=0.45)
    axes.plot(x[~known], share[~known], marker, markersize=5, color=colour, markerfacecolor="white")
    return line


def _legend(figure: Figure, lines: Sequence[Line2D], names: Sequence[str]) -> None:
    """Below the axes, where the figure grows to hold every name whole."""
    installed = font_manager.get_font_names()
    fonts = [font for font in FONTS if font in installed]
    labels = [textwrap.fill(name, NAME_WIDTH) for name in _legible(names, fonts)]
    legend = figure.legend(
        lines,
        labels,
        loc="outside lower center",
        ncols=max(1, NAME_WIDTH // (max(map(len, labels)) + 4)),
        frameon=False,
        prop={"family": fonts, "size": 9},
    )
    figure.set_figheight(HEIGHT + legend.get_window_extent().height / figure.dpi)


def _legible(names: Sequence[str], fonts: Sequence[str]) -> list[str]:
    """Letters that no font has are escaped, since as boxes two names would look the same."""
    drawn: set[int] = set()
    for font in fonts:
        path = font_manager.findfont(font_manager.FontProperties(family=[font]))
        drawn.update(font_manager.get_font(path).get_charmap())
    return ["".join(c if ord(c) in drawn else ascii(c)[1:-1] for c in name) for name in names]

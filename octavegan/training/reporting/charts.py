"""Places lines and ticks for the report's charts, which its template draws as SVG."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from octavegan.utils import console

LEFT, RIGHT, TOP, BOTTOM = 48, 388, 10, 176  # of the plot, in a view of 400 × 200
MOST_POINTS = 200


class Chart(NamedTuple):
    title: str
    hint: str
    lines: dict[str, list[tuple[float, float]]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def evenly[T](items: Sequence[T], most: int) -> list[T]:
    """At most so many, the first and the last among them."""
    places = np.linspace(0, len(items) - 1, min(len(items), most))
    return [items[round(place)] for place in places]


def chart(title: str, hint: str, series: Mapping[str, Sequence[tuple[float, float]]]) -> Chart:
    """`series` holds (seconds, value) points. Long ones are averaged down."""
    means = {
        name: np.array(
            [part.mean(0) for part in np.array_split(np.array(p), min(len(p), MOST_POINTS))]
        )
        for name, p in series.items()
    }
    points = np.concatenate(list(means.values()))
    times, locator = (0, max(points[:, 0].max(), 1)), MaxNLocator(4, steps=[1, 2, 5, 10])
    values = locator.tick_values(*locator.nonsingular(points[:, 1].min(), points[:, 1].max()))

    def x(seconds: float) -> float:
        return round(float(np.interp(seconds, times, (LEFT, RIGHT))), 1)

    def y(value: float) -> float:
        return round(float(np.interp(value, (values[0], values[-1]), (BOTTOM, TOP))), 1)

    return Chart(
        title,
        hint,
        {name: [(x(a), y(b)) for a, b in line] for name, line in means.items()},
        [(x(seconds), console.duration(seconds)) for seconds in np.linspace(0, times[1], 3)],
        [(y(value), f"{value:.6g}") for value in values],
    )

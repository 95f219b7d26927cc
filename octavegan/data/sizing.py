"""The size that a source's images have, and the training size that suits them."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from octavegan.config import Size
from octavegan.data.decoding.decode import Unusable, header, pillow_limits
from octavegan.data.sources.source import Source
from octavegan.errors import InputError

SURVEYED = 256  # images whose headers decide
MOST_ENLARGED = 1.15  # so 28 gives 32 and 240 gives 256
SHARING, SAME_SHAPE = 0.8, 1.05  # a shape is shared if so many lie within that factor of it
OBLONG = 1.1  # a shape nearer to the square loses little as one
# Generators double a small start, so sides are multiples of a power of two: these many at most.
START_SIDES = (8, 16)
MIN_SIDE = 4

SizeCheck = Callable[[Size], None]
"""Raises InputError for a size that cannot be trained."""


class Survey(NamedTuple):
    sizes: list[Size]
    is_final: bool  # False if a passing error hid some


def survey(source: Source, among: int | None = None) -> Survey:
    """Of an even spread of the images, or of the first `among`."""
    headers, is_final, count = [], True, len(source.names[:among])
    with pillow_limits():
        for index in range(0, count, max(count // SURVEYED, 1)):
            try:
                headers.append(header(source.preview(index)))
            except Unusable as reason:
                is_final = is_final and not reason.transient
    sizes = [size for size, is_own_output in headers if not is_own_output]
    return Survey(sizes or [size for size, _ in headers] or [Size(32, 32)], is_final)


def natural_sizes(source: Source, among: int | None = None) -> Survey:
    return Survey([Size(source.side, source.side)], True) if source.side else survey(source, among)


def typical_size(sizes: Sequence[Size]) -> Size:
    """The size that most have, or else a square of their median short side."""
    if sizes.count(usual := statistics.mode(sizes)) > len(sizes) / 2:
        return usual
    return Size(*[statistics.median_high(map(min, sizes))] * 2)


def automatic_size(
    sizes: Sequence[Size], most: int, check: SizeCheck | None = None, exact: bool = False
) -> Size:
    """A power of two near the short side, and no side over the `most`.

    With a `check` that allows it, a shape that the images share, or their `exact` size.
    """
    side = _power_of_two(min(statistics.median_high(map(min, sizes)) * MOST_ENLARGED, most))
    own = [typical_size(sizes)] if exact else []
    for size in [*own, *sizes_of_aspect(shared_aspect(sizes) or 1, side, most)]:
        if check and min(size) >= MIN_SIDE and max(size) <= most:
            with suppress(InputError):
                check(size)
                return size
    return Size(side, side)


def shared_aspect(sizes: Sequence[Size]) -> float | None:
    """Width over height, if nearly all have the same."""
    aspects = [size.width / size.height for size in sizes]
    usual = statistics.median_high(aspects)
    sharing = sum(1 / SAME_SHAPE <= aspect / usual <= SAME_SHAPE for aspect in aspects)
    return usual if sharing >= SHARING * len(sizes) else None


def sizes_of_aspect(aspect: float, side: int, most: int) -> Iterator[Size]:
    """Oblongs of about that short side. Those that keep the shape with a small start come first."""
    if (ratio := max(aspect, 1 / aspect)) < OBLONG:
        return
    long = min(side * ratio, _power_of_two(most))
    candidates = []
    for start in START_SIDES:
        unit = 2 ** max(math.ceil(math.log2(long / start)), 0)
        candidates.append([max(round(s / unit), MIN_SIDE) * unit for s in (long, long / ratio)])
    # The true shape, for a generator that needs no doublings.
    candidates.append([round(long), max(round(long / ratio), MIN_SIDE)])

    def error(sides: list[int]) -> float:
        return max(sides[0] / sides[1] / ratio, ratio * sides[1] / sides[0], SAME_SHAPE)

    for sides in sorted(candidates, key=error):
        yield Size(*(sides if aspect > 1 else reversed(sides)))


def _power_of_two(most: float) -> int:
    return max(2 ** int(math.log2(most)), MIN_SIDE)

"""The built-in set: faces, houses and flowers, drawn by code."""

import colorsys
import math
from dataclasses import replace
from random import Random

from PIL import Image, ImageDraw

from octavegan.data.sources.source import Source, numbered

VERSION = 1  # raise it with any change to the drawings, so that caches are rebuilt
COUNT = 3000
NATURAL_SIDE = 32
CANVAS = 128  # drawn larger than it is used, which smooths the edges
INK = (45, 35, 45)

Colour = tuple[int, int, int]


class Pen:
    """Draws in a frame where the subject spans −1 to 1."""

    def __init__(self, image: Image.Image, x: float, y: float, radius: float) -> None:
        self.draw, self.x, self.y, self.radius = ImageDraw.Draw(image), x, y, radius

    def at(self, x: float, y: float) -> tuple[float, float]:
        return self.x + x * self.radius, self.y + y * self.radius

    def disc(self, x: float, y: float, radius: float, colour: Colour) -> None:
        self.draw.circle(self.at(x, y), radius * self.radius, colour)

    def box(self, left: float, top: float, right: float, bottom: float, colour: Colour) -> None:
        self.draw.rectangle([self.at(left, top), self.at(right, bottom)], colour)

    def shape(self, corners: list[tuple[float, float]], colour: Colour) -> None:
        self.draw.polygon([self.at(*corner) for corner in corners], colour)


def _colour(hue: float, saturation: float, value: float) -> Colour:
    red, green, blue = (round(255 * c) for c in colorsys.hsv_to_rgb(hue % 1, saturation, value))
    return red, green, blue


def _face(pen: Pen, random: Random) -> None:
    pen.box(-3, -3, 3, 3, _colour(random.uniform(0.45, 0.95), 0.55, 0.65))
    pen.disc(0, 0, 1, _colour(random.uniform(0.08, 0.16), 0.8, 1))
    for x in (-0.38, 0.38):
        pen.disc(x, -0.28, 0.17, INK)
    grin = random.uniform(0.35, 0.55)
    angles = (math.pi * step / 12 for step in range(13))
    pen.shape([(0.55 * math.cos(a), 0.2 + grin * math.sin(a)) for a in angles], INK)


def _house(pen: Pen, random: Random) -> None:
    pen.box(-3, -3, 3, 3, _colour(random.uniform(0.53, 0.62), 0.5, 0.95))
    pen.box(-3, 0.7, 3, 3, _colour(random.uniform(0.25, 0.35), 0.7, 0.6))
    pen.box(-0.75, -0.1, 0.75, 0.9, _colour(random.uniform(0.05, 0.18), random.random() / 2, 1))
    pen.shape(
        [(-1.05, -0.1), (0, -1), (1.05, -0.1)], _colour(random.uniform(-0.04, 0.05), 0.85, 0.75)
    )
    pen.box(-0.5, 0.25, -0.1, 0.9, INK)
    pen.box(0.17, 0.17, 0.53, 0.53, (50, 90, 160))


def _flower(pen: Pen, random: Random) -> None:
    pen.box(-3, -3, 3, 3, _colour(random.uniform(0.27, 0.42), 0.7, 0.35))
    petals = _colour(random.uniform(0.72, 1.03), random.uniform(0, 0.7), 1)
    for angle in (2 * math.pi * petal / 5 for petal in range(5)):
        pen.disc(0.68 * math.sin(angle), -0.68 * math.cos(angle), 0.37, petals)
    pen.disc(0, 0, 0.36, (250, 200, 40))


SUBJECTS = {"face": _face, "flower": _flower, "house": _house}


def demo_source() -> Source:
    classes = [list(SUBJECTS)[index % len(SUBJECTS)] for index in range(COUNT)]

    def draw(index: int) -> Image.Image:
        random, image = Random(index), Image.new("RGB", (CANVAS, CANVAS))
        x, y = (CANVAS * random.uniform(0.46, 0.54) for _ in "xy")
        SUBJECTS[classes[index]](Pen(image, x, y, CANVAS * random.uniform(0.35, 0.43)), random)
        return image

    return replace(numbered(COUNT, draw, classes), side=NATURAL_SIDE)

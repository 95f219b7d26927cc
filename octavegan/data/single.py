"""One image that a user hands to a model."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from octavegan.data.decoding.decode import Payload, Unusable, decode, pillow_limits, short_side
from octavegan.data.decoding.depth import CLIPPED
from octavegan.data.imageset import DataSettings
from octavegan.data.sources import arrays
from octavegan.data.subset import Subset
from octavegan.errors import InputError
from octavegan.utils import console
from octavegan.utils.files import AnyPath

AnyImage = AnyPath | np.ndarray | Image.Image


def pixels_of(image: AnyImage, settings: DataSettings) -> np.ndarray:
    """uint8 [H, W, C], prepared as a training image with those settings is."""
    size = settings.size
    assert size
    with _reading(image) as payload:
        decoded = decode(payload, size, guess := settings.settled({}))
        if (reading := settings.settled(decoded.levels)) != guess:
            decoded = decode(payload, size, reading)
    if CLIPPED in decoded.notes:
        console.say("The image has values beyond the range that the model knows. They are clipped.")
    return Subset.of(decoded.pixels[None, ..., : settings.channels], crop=settings.crop)[:][0]


def side_of(image: AnyImage) -> int:
    with _reading(image) as payload:
        return short_side(payload)


@contextmanager
def _reading(image: AnyImage) -> Iterator[Payload]:
    path = Path(image).expanduser() if isinstance(image, str | os.PathLike) else None
    try:
        with pillow_limits():
            yield path or arrays.payload_of(image)
    except Unusable as reason:
        name = path or "the image"
        raise InputError(f"Cannot read {name}: {reason}. Give an image such as a PNG.") from None

"""One image that a user hands to a model."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from octavegan.data import arrays
from octavegan.data.decode import Payload, Unusable, decode, pillow_limits, short_side
from octavegan.data.depth import bits_for
from octavegan.data.imageset import DataSettings
from octavegan.data.subset import Subset
from octavegan.errors import InputError
from octavegan.utils.files import AnyPath

AnyImage = AnyPath | np.ndarray | Image.Image


def pixels_of(image: AnyImage, settings: DataSettings) -> np.ndarray:
    """uint8 [H, W, C], prepared as a training image with those settings is."""
    size, channels = settings.size, settings.channels
    assert size
    with _reading(image) as payload:
        pixels, _, peak = decode(payload, size, channels, settings.bits or 16)
        if not settings.bits and (bits := bits_for(peak or 0)) < 16:
            pixels = decode(payload, size, channels, bits).pixels
        return Subset.of(pixels[None, ..., :channels], crop=settings.crop)[:][0]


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

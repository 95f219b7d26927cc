"""One image that a user hands to a model."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from octavegan.config import Size
from octavegan.data import arrays
from octavegan.data.decode import Payload, Unusable, decode, pillow_limits, short_side
from octavegan.data.depth import bits_for
from octavegan.errors import InputError
from octavegan.utils.files import AnyPath

AnyImage = AnyPath | np.ndarray | Image.Image


def pixels_of(image: AnyImage, size: Size, channels: int) -> np.ndarray:
    """uint8 [H, W, C], prepared as a training image is."""
    with _reading(image) as payload:
        pixels, _, peak = decode(payload, size, channels)
        if (bits := bits_for(peak or 0)) < 16:
            pixels = decode(payload, size, channels, bits).pixels
        return pixels[..., :channels]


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

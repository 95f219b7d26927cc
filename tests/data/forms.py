"""The same twelve pictures, written in each form that data comes in."""

import gzip
import io
import struct
from pathlib import Path

import av
import numpy as np
from PIL import Image

import octavegan
from tests.helpers import noise_images

PIXELS = noise_images(12)
NUMBERS = [0] * 5 + [1] * 7
CLASSES = ["cat"] * 5 + ["dog"] * 7
FILES = [f"{index:02}.png" for index in range(12)]


def png(pixels):
    Image.fromarray(pixels.squeeze()).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write_files(folder, names, images=PIXELS):
    for name, pixels in zip(names, images, strict=False):
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(png(pixels))
    return Path(folder)


def write_idx(path, array):
    content = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(gzip.compress(content) if str(path).endswith(".gz") else content)


def write_video(path, frames, codec="ffv1", layout="bgr0", rate=10, prepare=None):
    """`prepare` may change the file and its stream before the first frame."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as file:
        height, width = frames[0].shape[:2]
        stream = file.add_stream(codec, rate, width=width, height=height, pix_fmt=layout)
        if prepare:
            prepare(file, stream)
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        file.mux(stream.encode())
    return Path(path)


def seen(data, classes=True, labels=None, size=None, **settings):
    settings = {f"data.{name}": value for name, value in settings.items()}
    return octavegan.inspect(data, classes=classes, labels=labels, size=size, settings=settings)


def assert_holds(found, pixels=PIXELS, classes=CLASSES):
    assert np.array_equal(found.pixels, pixels)
    assert found.manifest.classes == list(classes)


def said(found):
    return "\n".join(found.describe())

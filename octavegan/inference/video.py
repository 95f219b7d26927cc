"""uint8 frames [H, W, C] as looping GIF or MP4 files."""

from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from PIL import Image

from octavegan.config import Size
from octavegan.storage.image_files import enlarged, flattened, to_image
from octavegan.utils.files import atomic_write
from octavegan.utils.parallel import in_parallel

FRAME_RATE = 25  # a GIF counts in hundredths of a second
MIN_SIDE = 256  # players blur a small picture, and MP4 halves its colours' resolution
STREAMABLE = {"movflags": "faststart"}  # a web page can play it before it has all arrived
BT601 = 6  # how the frames are converted; untagged, players guess by size and shift the colours


def playing_size(size: Size) -> Size:
    """A whole multiple of `size`, with even sides, which MP4 needs."""
    factor = -(-MIN_SIDE // max(size))
    factor += factor % 2 if size.width % 2 or size.height % 2 else 0
    return Size(size.width * factor, size.height * factor)


def write_gif(path: Path, frames: Iterator[np.ndarray], size: Size) -> None:
    # Choosing the palette is the slow part, so it comes before the enlarging, and on threads.
    def paletted(frame: np.ndarray) -> Image.Image:
        return enlarged(to_image(flattened(frame)).quantize(), playing_size(size))

    images = in_parallel(paletted, frames)
    with atomic_write(path) as scratch:
        next(images).save(
            scratch, "GIF", save_all=True, append_images=images, duration=1000 // FRAME_RATE, loop=0
        )


def write_mp4(path: Path, frames: Iterator[np.ndarray], size: Size) -> None:
    with atomic_write(path) as scratch, av.open(f"file:{scratch}", "w", "mp4", STREAMABLE) as movie:
        stream = movie.add_stream("h264", FRAME_RATE, {"crf": "16", "preset": "veryfast"})
        stream.width, stream.height = playing = playing_size(size)
        stream.codec_context.colorspace = BT601
        for frame in frames:
            image = enlarged(to_image(flattened(frame)), playing).convert("RGB")
            movie.mux(stream.encode(av.VideoFrame.from_image(image)))
        movie.mux(stream.encode())

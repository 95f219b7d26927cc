"""uint8 frames [H, W, C] as looping GIF or MP4 files."""

from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from PIL import Image

from octavegan.config import Size
from octavegan.storage.image_files import enlarged, flattened, to_image
from octavegan.storage.marks import save_options
from octavegan.utils.files import atomic_write
from octavegan.utils.parallel import in_parallel

FRAME_RATE = 25  # a GIF counts in hundredths of a second
MIN_SIDE = 256  # players blur a small picture, and MP4 halves its colours' resolution
STREAMABLE = {"movflags": "faststart"}  # a web page can play it before it has all arrived
# H.273's codes for sRGB's primaries and curve, and for how the frames are converted: by BT.601's
# matrix, to limited range. Untagged, players guess by size and shift the colours.
COLOUR_TAGS = {"color_primaries": 1, "color_trc": 13, "colorspace": 6, "color_range": 1}


def playing_size(size: Size, even: bool = False) -> Size:
    """A whole multiple of `size`, with even sides, which MP4 needs, or by an `even` factor."""
    factor = -(-MIN_SIDE // max(size))
    factor += factor % 2 if even or size.width % 2 or size.height % 2 else 0
    return Size(size.width * factor, size.height * factor)


def write_gif(
    path: Path, frames: Iterator[np.ndarray], size: Size, mark: str, is_pixel_art: bool
) -> None:
    method = Image.Quantize.MEDIANCUT if is_pixel_art else None  # exact up to 256 colours

    # Choosing the palette is the slow part, so it comes before the enlarging, and on threads.
    def paletted(frame: np.ndarray) -> Image.Image:
        return enlarged(to_image(flattened(frame)).quantize(method=method), playing_size(size))

    images = in_parallel(paletted, frames)
    options = {"duration": 1000 // FRAME_RATE, "loop": 0} | save_options("GIF", mark)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as scratch:
        next(images).save(scratch, "GIF", save_all=True, append_images=images, **options)


def write_mp4(
    path: Path, frames: Iterator[np.ndarray], size: Size, mark: str, is_pixel_art: bool
) -> None:
    """MP4 keeps one colour for each 2×2 block, so each pixel of pixel art fills whole blocks."""
    playing = playing_size(size, even=is_pixel_art)
    options = {"crf": "4" if is_pixel_art else "16", "preset": "veryfast"}
    if is_pixel_art:
        options["x264-params"] = "no-deblock=1"
    sampling = "POINT" if is_pixel_art else "BILINEAR"
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as scratch, av.open(f"file:{scratch}", "w", "mp4", STREAMABLE) as movie:
        movie.metadata["comment"] = mark
        stream = movie.add_stream("h264", FRAME_RATE, options)
        stream.codec_context.width, stream.codec_context.height = playing
        for name, code in COLOUR_TAGS.items():
            setattr(stream.codec_context, name, code)
        for frame in frames:
            image = enlarged(to_image(flattened(frame)), playing).convert("RGB")
            yuv = av.VideoFrame.from_image(image).reformat(format="yuv420p", interpolation=sampling)
            movie.mux(stream.encode(yuv))
        movie.mux(stream.encode())

"""uint8 frames [H, W, C] as looping GIF or MP4 files."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import av
import numpy as np
from PIL import Image

from octavegan.config import Size
from octavegan.errors import InputError, require_range
from octavegan.storage.image_files import enlarged, flattened, require_room, to_image
from octavegan.storage.marks import save_options
from octavegan.utils import console
from octavegan.utils.files import atomic_write
from octavegan.utils.parallel import in_parallel

MAX_FPS, MAX_GIF_FPS = 240, 50  # browsers slow down a GIF that is any quicker
MAX_SIDE = 8192
MIN_SIDE = 256  # players blur a small picture, and MP4 halves its colours' resolution
STREAMABLE = {"movflags": "faststart"}  # a web page can play it before it has all arrived
# H.273's codes for sRGB's primaries and curve, and for how the frames are converted: by BT.601's
# matrix, to limited range. Untagged, players guess by size and shift the colours.
COLOUR_TAGS = {"color_primaries": 1, "color_trc": 13, "colorspace": 6, "color_range": 1}


@dataclass(frozen=True)
class Film:
    size: Size  # of the frames as they are drawn
    is_pixel_art: bool
    mark: str
    fps: float
    scale: int | None

    def __post_init__(self) -> None:
        require_range("--fps", self.fps, 1, MAX_FPS)
        if max(self.size) * (self.scale or 1) > MAX_SIDE:
            raise InputError(f"A film has up to {MAX_SIDE:,} pixels a side. Use a smaller --scale.")

    def write_gif(self, path: Path, frames: Iterator[np.ndarray], length: int) -> None:
        if self.fps > MAX_GIF_FPS:
            raise InputError(
                f"A GIF plays at up to --fps {MAX_GIF_FPS}. Lower it, or write an .mp4."
            )
        playing = self._playing_size(self._factor(even=False))
        # A GIF is put together in memory.
        require_room(length, playing, "Write an .mp4, or fewer --frames.")
        method = Image.Quantize.MEDIANCUT if self.is_pixel_art else None  # exact up to 256 colours

        # Choosing the palette is the slow part, so it comes before the enlarging, and on threads.
        def paletted(frame: np.ndarray) -> Image.Image:
            return enlarged(to_image(flattened(frame)).quantize(method=method), playing)

        # It counts in hundredths of a second. Rounding the times, not the delays, keeps the pace.
        times = [10 * round(100 * index / self.fps) for index in range(length + 1)]
        delays = [end - start for start, end in pairwise(times)]
        images = in_parallel(paletted, frames)
        options = {"duration": delays, "loop": 0} | save_options("GIF", self.mark)
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as scratch:
            next(images).save(scratch, "GIF", save_all=True, append_images=images, **options)

    def write_mp4(self, path: Path, frames: Iterator[np.ndarray]) -> None:
        """The usual MP4 keeps one colour for each 2×2 block, so those must fit the picture."""
        even = self.is_pixel_art or bool(self.size.width % 2 or self.size.height % 2)
        factor, layout = self._factor(even), "yuv420p"
        if even and factor % 2:
            layout = "yuv444p"
            console.say("This odd --scale takes 4:4:4 colour. If a player fails, use an even one.")
        playing, rate = self._playing_size(factor), Fraction(self.fps).limit_denominator(1001)
        options = {"crf": "4" if self.is_pixel_art else "16", "preset": "veryfast"}
        if self.is_pixel_art:
            options["x264-params"] = "no-deblock=1"
        sampling = "POINT" if self.is_pixel_art else "BILINEAR"
        path.parent.mkdir(parents=True, exist_ok=True)
        with (
            atomic_write(path) as scratch,
            av.open(f"file:{scratch}", "w", "mp4", STREAMABLE) as movie,
        ):
            movie.metadata["comment"] = self.mark
            stream = movie.add_stream("h264", rate, options)
            stream.codec_context.width, stream.codec_context.height = playing
            stream.codec_context.pix_fmt = layout
            for name, code in COLOUR_TAGS.items():
                setattr(stream.codec_context, name, code)
            for frame in frames:
                image = enlarged(to_image(flattened(frame)), playing).convert("RGB")
                yuv = av.VideoFrame.from_image(image).reformat(
                    format=layout, interpolation=sampling
                )
                movie.mux(stream.encode(yuv))
            movie.mux(stream.encode())

    def _factor(self, even: bool) -> int:
        factor = -(-MIN_SIDE // max(self.size))
        return self.scale or factor + (factor % 2 if even else 0)

    def _playing_size(self, factor: int) -> Size:
        return Size(self.size.width * factor, self.size.height * factor)

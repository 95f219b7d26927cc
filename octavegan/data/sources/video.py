"""Videos, as frames taken at a steady rate: upright, in sRGB, and without repeats."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.filter.graph import Graph
from av.video.reformatter import VideoReformatter

from octavegan.data.decoding.decode import Payload, Unusable
from octavegan.data.sources.containers import is_drive_error
from octavegan.data.sources.source import (
    Omitted,
    Source,
    Stream,
    placer,
    require_within_limit,
    streamed,
)
from octavegan.storage.marks import is_mark
from octavegan.utils import console

SUFFIXES = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".wmv", ".flv"}
SUFFIXES |= {".ts", ".mts", ".m2ts", ".3gp", ".ogv", ".mxf"}
# FFmpeg goes by contents, and some of its other formats are playlists, which open further files.
OPTIONS = {"format_whitelist": "mov,matroska,avi,mpeg,mpegvideo,mpegts,asf,flv,ogg,mxf,gif"}
USUAL_FPS, FEW_FRAMES = 2, 100  # short footage is taken more densely, to give that many
THUMBNAIL_SIDE = 16
LEAST_CHANGE = 6  # of 255, in any cell of the thumbnail, for a frame to be new
HDR_TRANSFERS = (16, 18)  # PQ and HLG
TO_SDR = "out_transfer=bt709:out_primaries=bt709:intent=perceptual"

Filters = tuple[tuple[str, str | None], ...]  # FFmpeg's, each with its options


class Video(NamedTuple):
    name: str
    path: Path
    times: np.ndarray  # of each frame, in seconds from the first
    packets: np.ndarray  # the place of each frame in the file, which is not the order shown
    seconds: float
    listed_seconds: float  # more than is there, if the file was cut short
    is_own_output: bool


def probe(name: str, path: Path) -> Video:
    """Reads the whole file but decodes nothing. Headers are often wrong about the frames."""
    stamps, end = [], 0.0
    try:
        with _open(path) as file:
            stream = _stream(file)
            for packet in file.demux():
                if packet.pts is not None:
                    end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream is stream and packet.size and not packet.is_discard:
                    stamps.append(packet.pts)
            if not stamps:
                raise Unusable("the video has no frames")
            step = 1 / float(stream.guessed_rate or 25)
            packets, times = np.arange(len(stamps)), np.arange(len(stamps)) * step
            if None not in stamps:
                packets = np.argsort(stamps, kind="stable")
                times = (np.array(stamps)[packets] - min(stamps)) * float(stream.time_base)
            missing = ((file.start_time or 0) + (file.duration or 0)) / av.time_base - end
            seconds, is_own = times[-1] + step, is_mark(file.metadata.get("comment"))
            return Video(name, path, times, packets, seconds, seconds + missing, is_own)
    except av.FFmpegError as error:
        raise _unusable(error) from None


def frames(
    videos: Sequence[Video], fps: float | None, stack: ExitStack
) -> tuple[Source, list[int]]:
    """Also how many frames each video gives."""
    seconds = sum(video.seconds for video in videos)
    rate = fps or max(USUAL_FPS, FEW_FRAMES / seconds)
    # The first frame of each period. Some containers round times to milliseconds.
    taken = [np.unique(((v.times + 1e-3) * rate).astype(int), return_index=True)[1] for v in videos]
    counts = list(map(len, taken))
    require_within_limit(sum(counts))
    place, graph = placer(counts), lru_cache(4)(_graph)  # one for HDR takes seconds to set up

    @lru_cache(1)
    def first(number: int) -> Payload | Unusable:
        # Any frame will do. A recording may begin with some that cannot be decoded.
        every = np.arange(len(videos[number].times))
        with closing(_pictures(videos[number], every, graph)) as pictures:
            return next(pictures)

    def stand_in(index: int) -> Payload:
        if isinstance(picture := first(place(index)[0]), Unusable):
            raise picture
        return picture

    remarks = [
        f"{console.counted(len(videos), 'video')}, {console.duration(seconds)} long: "
        f"{sum(counts) / seconds:.3g} frames a second are taken, which data.fps can change"
    ]
    remarks += [
        f"{video.name} is cut short: {video.seconds:.1f} of {video.listed_seconds:.1f} s are there"
        for video in videos
        if video.seconds + 0.25 < 0.95 * video.listed_seconds
    ]
    source = Source(
        names=[
            f"{v.name}/{n:06}" for v, numbers in zip(videos, taken, strict=True) for n in numbers
        ],
        read=streamed(counts, lambda n: _pictures(videos[n], taken[n], graph), stack),
        classes=[None] * sum(counts),
        stand_in=stand_in,
        remarks=remarks,
    )
    return source, counts


def _open(path: Path) -> Any:
    return av.open(f"file:{path}", container_options=OPTIONS)


def _stream(file: Any) -> Any:
    if not (stream := file.streams.best("video")) or not stream.codec_context:
        raise Unusable("it holds no video that can be decoded")
    return stream


def _unusable(error: Exception) -> Unusable:
    is_passing = isinstance(error, OSError | MemoryError) and is_drive_error(error)
    reason = getattr(error, "strerror", error)
    return Unusable(
        str(reason) if is_passing else f"not a video, or damaged ({reason})", is_passing
    )


def _pictures(video: Video, numbers: np.ndarray, graph: Callable[[Filters], Graph]) -> Stream:
    """One item for each of the frames with those numbers, however many the file has."""
    shrinker, last = VideoReformatter(), None
    missing: Unusable = Omitted("listed in a video but not shown: left out")
    try:
        with _open(video.path) as file:
            stream = _stream(file)
            for frame in _decoded(file, stream, set(video.packets[numbers].tolist())):
                if frame is None:
                    yield (missing := Unusable("the video is damaged"))
                    continue
                side = THUMBNAIL_SIDE
                small = shrinker.reformat(frame, side, side, "rgb24", interpolation="AREA")
                thumbnail = small.to_ndarray().astype(np.int16)
                if last is not None and np.abs(thumbnail - last).max() < LEAST_CHANGE:
                    yield Omitted("like the frame before: left out")
                    continue
                last = thumbnail
                converter = graph(_filters(stream, frame))
                converter.push(frame)
                yield _upright(converter.vpull().to_ndarray(), frame)
    except av.FFmpegError as error:
        missing = _unusable(error)
    yield from itertools.repeat(missing)


def _decoded(file: Any, stream: Any, wanted: set[int]) -> Iterator[av.VideoFrame | None]:
    """The frames of the `wanted` packets. After a fault, None up to the next key frame."""
    codec, places, damaged = stream.codec_context, itertools.count(), False
    codec.thread_type = "AUTO"
    for packet in file.demux(stream):
        # A frame comes out with its packet's time stamp, and so can be told by it.
        packet.pts = next(places) if packet.size and not packet.is_discard else None
        codec.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            frames, damaged = [], True
        for frame in frames:
            damaged = frame.is_corrupt or (damaged and not frame.key_frame)
            if frame.pts in wanted:
                yield None if damaged else frame


def _filters(stream: Any, frame: av.VideoFrame) -> Filters:
    """That give the pixels which a player would show."""
    source = f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1"
    source += f":colorspace={frame.colorspace}:range={frame.color_range}"
    scale = f"{round(frame.width * (stream.sample_aspect_ratio or 1))}:{frame.height}:flags=bicubic"
    if stream.codec_context.color_trc in HDR_TRANSFERS:
        scale += f":{TO_SDR}"
    has_alpha = any(component.is_alpha for component in frame.format.components)
    return (
        ("buffer", source),
        ("field" if frame.interlaced_frame else "null", None),  # two fields would show as combs
        ("scale", scale),
        ("format", "rgba" if has_alpha else "rgb24"),
        ("buffersink", None),
    )


def _graph(filters: Filters) -> Graph:
    graph = Graph()
    graph.link_nodes(*(graph.add(name, options) for name, options in filters)).configure()
    return graph


def _upright(pixels: np.ndarray, frame: av.VideoFrame) -> np.ndarray:
    if matrix := frame.side_data.get("DISPLAYMATRIX"):
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if abs(b) > abs(a):  # (x, y) is shown at (ax + cy, bx + dy)
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return np.ascontiguousarray(pixels)

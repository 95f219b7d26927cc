from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from octavegan import InputError
from tests.data.forms import PIXELS, assert_holds, said, write_files, write_video
from tests.data.forms import seen as seen_with_classes
from tests.helpers import noise_images


def seen(data, **settings):
    return seen_with_classes(data, classes=False, **settings)


def test_the_rate():
    frames = noise_images(600, 8)
    write_video("minute.mkv", frames)
    assert np.array_equal(seen("minute.mkv").pixels, frames[::5])
    assert np.array_equal(seen("minute.mkv", fps=0.5).pixels, frames[::20])
    write_video("short.mkv", frames, rate=30)  # taken more densely
    assert np.array_equal(seen("short.mkv").pixels, frames[::6])
    assert np.array_equal(seen("short.mkv", fps=60).pixels, frames)


@pytest.mark.parametrize("name", ["film.mp4", "film.mkv", "film.ts"])
def test_frames_that_are_stored_out_of_order(name):
    scene = noise_images(1, 96)[0].repeat(4, 0).repeat(4, 1)
    write_video(name, [scene[:64, x : x + 64].copy() for x in range(60)], "h264", "yuv420p", 30)
    with av.open(name) as file:
        every = list(file.decode(video=0))
    assert any(frame.pict_type == av.video.frame.PictureType.B for frame in every)
    whole = seen(name, fps=30).pixels
    assert (
        np.abs(whole - np.int16([frame.to_ndarray(format="rgb24") for frame in every])).mean() < 2
    )
    assert np.array_equal(seen(name, fps=6).pixels, whole[::5])


def test_runs_of_like_frames_count_once():
    stills = noise_images(3, 64) // 2 + 20
    grain = np.random.default_rng(0).integers(6, size=(30, 64, 64, 3), dtype=np.uint8)
    frames = stills.repeat(10, 0) + grain
    frames[25:, :6, :6] = 255  # something small appears
    found = seen(write_video("slides.mkv", frames))
    assert np.array_equal(found.pixels, frames[[0, 10, 20, 25]])
    assert not found.manifest.skipped
    assert "26 images, like the frame before" in said(found)


@pytest.mark.skipif(not hasattr(av.VideoStream, "set_display_rotation"), reason="cannot write it")
@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_frames_are_upright(turns, mirrored):
    def prepare(file, stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)

    frames = PIXELS[:2, :8]
    write_video("phone.mov", frames, "png", "rgb24", prepare=prepare)
    shown = np.rot90(frames, turns, (1, 2))[:, :, :: -1 if mirrored else 1]
    assert np.array_equal(seen("phone.mov", size=shown.shape[2:0:-1]).pixels, shown)


def test_wide_pixels_are_made_square():
    def prepare(file, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    frame = np.zeros((32, 32, 3), np.uint8)
    frame[8:24, 12:20] = 255
    write_video("dvd.mp4", [frame], "h264", "yuv420p", prepare=prepare)
    white = seen("dvd.mp4", size=32).pixels[0, ..., 0] > 128
    assert (white.any(0).sum(), white.any(1).sum()) == (16, 16)


@pytest.mark.parametrize(("matrix", "red", "blue"), [(1, 0.2126, 0.0722), (6, 0.299, 0.114)])
@pytest.mark.parametrize("full", [False, True])
def test_colours_follow_the_streams_tags(matrix, red, blue, full):
    def prepare(file, stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix, 1 + full

    r, g, b = colour = np.array([200, 60, 30])
    y = red * r + (1 - red - blue) * g + blue * b
    yuv = np.array([y, (b - y) / (2 - 2 * blue), (r - y) / (2 - 2 * red)])
    yuv = yuv + np.array([0, 128, 128]) if full else yuv * [219, 224, 224] / 255 + [16, 128, 128]
    planes = np.tile(yuv.round().astype(np.uint8)[:, None, None], (1, 16, 16))
    with av.open("clip.mkv", "w") as file:
        stream = file.add_stream("ffv1", 1, width=16, height=16, pix_fmt="yuv444p")
        prepare(file, stream)
        file.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv444p")) + stream.encode())
    assert np.abs(seen("clip.mkv").pixels - colour).max() <= 2


def test_videos_beside_pictures():
    def mark(file, stream):
        file.metadata["comment"] = "octavegan 1a2b3c4d"

    write_files("d", ["a.png", "live.png"])
    write_video("d/live.mov", PIXELS[5:], "png", "rgb24")
    write_video("d/walks/walk.mp4", PIXELS[5:], "libx264rgb", "rgb24", prepare=mark)
    write_video("d/z.mkv", PIXELS[2:5])
    assert_holds(found := seen("d", fps=10), PIXELS[:5], [None] * 5)
    assert "1 video left out: written by octavegan" in said(found)
    assert "1 video left out: part of a Live Photo" in said(found)
    for settings in ({"fps": 0}, {"version": 1}):
        assert len(seen("d", **settings).pixels) == 2
    for own in ("d/walks", "d/walks/walk.mp4"):
        assert len(seen(own).pixels) == len(seen(own, version=1).pixels) == 7


def test_a_label_file_labels_each_frame():
    write_video("d/a.mkv", PIXELS[:5]), write_video("d/b.mkv", PIXELS[5:])
    Path("d/metadata.csv").write_text("file_name,label\na.mkv,cat\nb.mkv,dog")
    assert_holds(seen_with_classes("d"))


def test_damaged_videos_are_named():
    frames = noise_images(40)
    whole = write_video("d/cut.mkv", frames).read_bytes()
    Path("d/cut.mkv").write_bytes(whole[: len(whole) // 2])
    Path("d/empty.mp4").touch()
    Path("d/list.mp4").write_text("ffconcat version 1.0\nfile cut.mkv\n")
    found = seen("d")
    assert 15 < len(found.pixels) < 21
    assert np.array_equal(found.pixels, frames[: len(found.pixels)])
    assert "cut.mkv is cut short" in said(found)
    assert [skip["path"] for skip in found.manifest.skipped] == ["empty.mp4", "list.mp4"]
    with pytest.raises(InputError, match="not a video"):
        seen("d/empty.mp4")


def test_a_clip_among_photos_is_taken_at_the_usual_rate():
    write_video("d/clip.mkv", PIXELS, rate=12)
    assert len(seen(write_files("d", ["cover.png"])).pixels) == 1 + 12
    assert len(seen(write_files("d", ["a.png", "b.png"])).pixels) == 3 + 2

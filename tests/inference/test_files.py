"""What the written files hold besides the pictures, and how exactly they hold those."""

from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image

import octavegan
from octavegan.cli.common import result
from octavegan.core.image_spec import ImageSpec
from octavegan.core.sampler import Sampler
from tests.helpers import train_tiny

PALETTE = np.array([[230, 20, 30], [20, 40, 220], [40, 200, 60], [231, 22, 30]], np.uint8)


class Sprites(Sampler):
    """Four colours at random, which any smoothing would mix, and a quick palette would merge."""

    device = torch.device("cpu")

    def __init__(self, side):
        super().__init__(ImageSpec(size=side, channels=3, reading={"resample": "nearest"}), side**2)

    def generate(self, noise, labels):
        colours = noise.new_tensor(PALETTE)[(noise * 9).long() % 4] / 127.5 - 1
        return colours.mT.unflatten(2, self.size)


def frames_of(path):
    with av.open(path) as film:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in film.decode(video=0)])


def test_every_picture_is_marked_and_names_no_path(photos):
    run = train_tiny(photos, out="secret", images=8)
    for name in ("a.png", "a.jpg", "a.webp", "files"):
        octavegan.write_samples(run, [0], name)
    for name in ("a.gif", "a.mp4"):
        octavegan.write_walk(run, [0, 1], name, frames=1)
    with av.open("a.mp4") as film:
        marks = [film.metadata["comment"]]
    pngs = [Path("a.png"), Path("files/seed0000.png"), *run.samples.iterdir()]
    for path in [*pngs, Path("a.jpg"), Path("a.webp"), Path("a.gif")]:
        with Image.open(path) as image:
            comment = image.info.get("comment", b"").decode()
            marks.append(image.info.get("Software") or comment or image.getexif()[0x0131])
    assert len(marks) > 6
    for mark in marks:
        assert mark == "octavegan" or (mark[:10], len(bytes.fromhex(mark[10:]))) == (
            "octavegan ",
            4,
        )


def test_an_mp4_says_what_its_colours_mean():
    octavegan.write_walk(Sprites(8), [0, 1], "walk.mp4", frames=1)
    with av.open("walk.mp4") as film:
        codec = film.streams.video[0].codec_context
        tags = codec.color_primaries, codec.color_trc, codec.colorspace, codec.color_range
    assert tags == (1, 13, 6, 1)
    assert b"colrnclx\0\1\0\x0d\0\6\0" in Path("walk.mp4").read_bytes()


@pytest.mark.parametrize(("side", "factor"), [(16, 16), (96, 4), (256, 2)])
def test_pixel_art_stays_sharp_in_films(side, factor):
    model = Sprites(side)
    expected = octavegan.interpolate(model, [0, 1], frames=2, loop=True).astype(int)
    for name in ("walk.mp4", "walk.gif"):
        octavegan.write_walk(model, [0, 1], name, frames=2)
    enlarged = expected.repeat(factor, 1).repeat(factor, 2)
    assert np.abs(frames_of("walk.mp4") - enlarged).max() < 20  # the colours are 200 apart
    gif = frames_of("walk.gif")
    scale = gif.shape[1] // side
    assert np.array_equal(gif, expected.repeat(scale, 1).repeat(scale, 2))


@pytest.mark.parametrize(("side", "scale", "fps"), [(16, 3, 12), (15, 1, 29.97), (16, 2, 30)])
def test_a_film_has_the_pace_and_scale_that_are_asked_for(side, scale, fps):
    model = Sprites(side)
    expected = octavegan.interpolate(model, [0, 1], frames=6, loop=True, scale=scale).astype(int)
    assert expected.shape == (12, side * scale, side * scale, 3)
    for name in ("walk.mp4", "walk.gif"):
        octavegan.write_walk(model, [0, 1], name, frames=6, fps=fps, scale=scale)
        assert np.abs(frames_of(name) - expected).max() < 40  # the colours are 200 apart
        with av.open(name) as film:
            assert film.duration / 1e6 == pytest.approx(12 / fps, abs=0.006)
    with pytest.raises(octavegan.InputError, match="--fps 50"):
        octavegan.write_walk(model, [0, 1], "quick.gif", fps=60)


def test_pixel_art_stays_sharp_in_sheets():
    model = Sprites(16)
    for name, error in {"a.png": 0, "a.webp": 0, "a.jpg": 4}.items():
        octavegan.write_samples(model, [0], name)
        with Image.open(name) as sheet:
            assert np.abs(np.asarray(sheet, int) - model.sample([0])[0]).max() <= error
    table = np.asarray(octavegan.grid(octavegan.levels(model, [0])))
    assert np.array_equal(table[18:], model.sample([0])[0].repeat(6, 0).repeat(6, 1))


def test_results_escape_what_the_stream_cannot_hold(monkeypatch):
    with Path("out").open("w", encoding="cp1252") as stream, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", stream)
        result("café кот")
    assert Path("out").read_text("cp1252") == "café \\u043a\\u043e\\u0442\n"

"""Shapes, sprites, octavegan's own pictures, and what `inspect` finds."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import octavegan
from octavegan.config import Size
from octavegan.data import cache, duplicates, inspection
from octavegan.data.imageset import DataSettings
from octavegan.data.sizing import automatic_size
from octavegan.data.subset import Subset
from octavegan.methods.base import doublings
from octavegan.storage.image_files import write_image
from tests.helpers import noise_images

PALETTE = np.array([[0, 0, 0, 0], [9, 9, 9, 255], [200, 40, 40, 255], [40, 80, 200, 255]], np.uint8)


def save_all(folder, images):
    Path(folder).mkdir(exist_ok=True)
    for index, image in enumerate(images):
        Image.fromarray(image).save(f"{folder}/{index}.png")
    return folder


@pytest.mark.parametrize(
    ("own", "most", "expected"),
    [
        ((1920, 1080), 256, (256, 144)),
        ((640, 480), 64, (64, 48)),
        ((178, 218), 256, (128, 160)),
        ((48, 32), 64, (48, 32)),
        ((64, 16), 64, (64, 16)),
        ((100, 96), 64, (64, 64)),
    ],
)
def test_the_automatic_size_takes_a_shared_shape(own, most, expected):
    sizes = [Size(*own)] * 9 + [Size(500, 500)]
    assert automatic_size(sizes, most, doublings) == expected
    assert len(set(automatic_size(sizes, most))) == 1


@given(st.integers(1, 5000), st.integers(1, 5000), st.integers(4, 1024), st.booleans())
def test_the_automatic_size_can_always_be_trained(width, height, most, exact):
    size = automatic_size([Size(width, height)], most, doublings, exact)
    assert doublings(size)[-1] == size
    assert 4 <= min(size) <= max(size) <= most


def test_a_method_that_needs_a_square_gets_one():
    def square_only(size):
        if size.width != size.height:
            raise octavegan.InputError("not square")

    wide = np.zeros((1, 32, 48, 3), np.uint8)
    assert cache.prepare_any(wide, DataSettings(), doublings).size == (48, 32)
    assert cache.prepare_any(wide, DataSettings(), square_only).size == (32, 32)


def test_cropping_is_reported_and_padding_keeps_all():
    strip = np.random.default_rng(0).integers(200, size=(1, 16, 64, 3), dtype=np.uint8)
    said = octavegan.inspect(strip, size=16).describe()[1]
    assert all(words in said for words in ("75%", "--fit pad", "--size 64x16"))
    padded = octavegan.inspect(strip, size=64, fit="pad")
    assert np.array_equal(padded.pixels[:, 24:40], strip)
    assert (np.delete(padded.pixels, range(24, 40), 1) == 255).all()
    assert padded.describe() == ["1 image, 64x64, colour"]


def test_a_turned_photo_is_padded_upright():
    (exif := Image.Exif())[0x0112] = 6
    Path("d").mkdir()
    Image.new("RGB", (400, 200)).save("d/a.jpg", exif=exif)
    pixels = octavegan.inspect("d", size="24x16", fit="pad").pixels[0, ..., 0]
    assert pixels.tolist() == [[255] * 8 + [0] * 8 + [255] * 8] * 16


def test_enlarged_sprites_are_noticed_and_come_back_exactly(command):
    sprites = PALETTE[np.random.default_rng(0).integers(4, size=(10, 12, 12))]
    save_all("art", sprites.repeat(5, 1).repeat(5, 2))
    assert "--set data.resample=nearest --size 12" in command("inspect art")[1]
    back = octavegan.inspect("art", size=12, settings={"data.resample": "nearest"}).pixels
    assert np.array_equal(back, np.where(sprites[..., 3:], sprites, (255, 255, 255, 0)))


@pytest.mark.parametrize(("cut_outs", "channels"), [(0, 3), (9, 3), (11, 4)])
def test_only_a_set_of_cut_outs_keeps_its_transparency(cut_outs, channels):
    images = np.full((20, 16, 16, 4), (200, 9, 9, 255), np.uint8)
    images[:, 0, 0, 3] = 0  # a round corner
    images[:cut_outs, :8, :, 3] = 0
    assert (
        octavegan.inspect(images).channels == octavegan.inspect(images[::-1]).channels == channels
    )


@pytest.mark.parametrize("packed", [False, True])
def test_own_output_among_the_data_changes_nothing(photos, packed):
    shutil.move(photos, "data/photos")
    before = octavegan.inspect("data", classes=True)
    names = [f"gen/{index}.png" for index in range(20)] + ["a.jpg", "b.webp", "photos/cold/c.png"]
    for name in names:
        write_image(Path("data", name), np.zeros((40, 90, 4), np.uint8))
    data = shutil.make_archive("data", "zip", "data") if packed else "data"
    for _ in ("decoded", "cached"):
        after = octavegan.inspect(data, classes=True)
        assert after.digest(True) == before.digest(True)
        assert (after.pixels.shape, after.classes) == ((12, 16, 16, 3), ["cold", "warm"])
        assert "23 pictures made by octavegan" in after.describe()[1]
    assert len(octavegan.inspect(data, settings={"data.own_output": True}).pixels) == 35
    assert len(octavegan.inspect("data/gen").pixels) == 20


def test_files_that_could_be_pictures_are_mentioned(photos):
    for name in ("a.fits", "b.fits", "notes.txt"):
        (photos / name).write_bytes(b"x")
    said = "\n".join(octavegan.inspect(photos).describe())
    assert ".fits" in said
    assert ".txt" not in said


def test_what_inspect_finds(photos, command):
    with Image.open(photos / "cold" / "0.png") as first:
        first.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(photos / "cold" / "flipped.png")
        first.resize((5, 7)).save(photos / "cold" / "tiny.png")
    for name in ("white", "white too"):
        Image.new("RGB", (30, 20), "white").save(photos / "warm" / f"{name}.png")
    found = json.loads(command("inspect photos --json")[1])
    assert found["sizes"] == {"smallest": [5, 7], "median": [16, 16], "largest": [30, 20]}
    assert found["per_class"] == {"cold": 8, "warm": 8}
    assert found["blank"] == ["warm/white too.png", "warm/white.png"]
    assert found["tiny"] == ["cold/tiny.png"]
    assert found["duplicates"][0][:2] == ["cold/0.png", "cold/flipped.png"]
    assert "cold/flipped.png = cold/0.png" in command("inspect photos")[1]


def test_duplicates_are_those_that_comparing_all_pairs_finds(monkeypatch):
    monkeypatch.setattr(inspection, "LEAF", 32)
    random = np.random.default_rng(0)
    images = random.integers(9, 240, size=(600, 4, 4, 3)).repeat(4, 1).repeat(4, 2)
    images[500:] = images[:100, :, ::-1] + random.integers(-2, 3, size=(100, 16, 16, 3))
    images[400:480] = images[399]
    view = Subset.of(images.astype(np.uint8))
    firsts = duplicates.first_duplicates(duplicates.thumbnails_of(view, np.arange(600))).numpy()
    groups = [np.flatnonzero(firsts == first).tolist() for first in np.unique(firsts)]
    found = inspection.blanks_and_duplicates(view, range(600))["duplicates"]
    assert len(found) >= 100
    assert all(group in groups for group in found)


def test_the_contact_sheet_spares_a_picture_of_the_users(photos, command):
    assert command("inspect photos --out sheet.png")[0] == 0
    sheet = np.asarray(Image.open("sheet.png"))
    assert np.array_equal(sheet[:128:8, :128:8], octavegan.inspect(photos).pixels[0])
    Image.fromarray(noise_images(1)[0]).save("mine.png")
    assert command("inspect photos --out mine.png")[0] == 2
    assert command("inspect photos --out photos/cold/0.png --overwrite")[0] == 2
    assert command("inspect photos --size 8 --out sheet.png")[0] == 2
    assert command("inspect photos --size 8 --out sheet.png --overwrite")[0] == 0

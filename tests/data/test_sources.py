import io
import json
import os
import shutil
import subprocess
import tarfile
import zipfile
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import octavegan
from octavegan import InputError
from octavegan.data import build
from octavegan.inference.outputs import write_images
from tests.helpers import COMMAND, noise_images, train_tiny


def test_a_messy_folder(photos):
    good = (photos / "cold" / "0.png").read_bytes()
    kept = ["UPPER.PNG", "deep/er/猫 é.png", "is-really-a-png.jpg", "no suffix"]
    litter = [".DS_Store", "._x.jpg", "__MACOSX/a.png", ".thumbnails/a.png", "Thumbs.db"]
    files = dict.fromkeys(kept + litter, good) | {"notes.txt": b"hi", "README": b"hi"}
    files |= {"cut.png": good[:300], "empty.jpg": b"", "page.jpg": b"<html>", "raw.NEF": good}
    for name, content in files.items():
        (photos / "warm" / name).parent.mkdir(parents=True, exist_ok=True)
        (photos / "warm" / name).write_bytes(content)
    (photos / "warm" / "loop").symlink_to(photos)
    (photos / "warm" / "gone.png").symlink_to("nowhere")

    found = octavegan.inspect(photos)
    assert found.manifest.names[12:] == [f"warm/{name}" for name in kept]
    assert (found.pixels[12:] == np.asarray(Image.open(io.BytesIO(good)))).all()
    reasons = {skip["path"][5:]: skip["reason"] for skip in found.manifest.skipped}
    assert list(reasons) == ["cut.png", "empty.jpg", "gone.png", "page.jpg", "raw.NEF"]
    assert "truncated" in reasons["cut.png"]
    assert "empty" in reasons["empty.jpg"]
    assert found.labels(True).tolist() == [0] * 6 + [1] * 10


@pytest.mark.parametrize("format", ["zip", "tar", "gztar"])
def test_an_archive_equals_its_folder(photos, format):
    (photos / "cold" / "3 broken.png").write_bytes(b"")
    (photos / "cold" / "._3.png").write_bytes(b"litter")
    packed = octavegan.inspect(shutil.make_archive("packed", format, photos.parent, photos.name))
    assert np.array_equal(packed.pixels, octavegan.inspect(photos).pixels)
    assert packed.classes == ["cold", "warm"]
    assert [skip["path"] for skip in packed.manifest.skipped] == ["photos/cold/3 broken.png"]


def test_names_in_a_zip_made_on_a_mac(photos, tmp_path):
    decomposed = "e\u0301te\u0301".encode()
    with zipfile.ZipFile("mac.zip", "w") as archive:
        for folder in ("x" * len(decomposed), "hiver"):
            archive.write(photos / "cold" / "0.png", f"{folder}/0.png")
    path = tmp_path / "mac.zip"
    path.write_bytes(path.read_bytes().replace(b"x" * len(decomposed), decomposed))
    assert octavegan.inspect(path).classes == ["hiver", "été"]


def test_an_archives_names_cannot_lead_outside(photos, tmp_path):
    with zipfile.ZipFile("odd.zip", "w") as archive:
        for name in ("../up.png", f"{tmp_path}/absolute.png", "..\\windows.png"):
            archive.writestr(name, (photos / "cold" / "0.png").read_bytes())
    write_images(octavegan.inspect("odd.zip"), tmp_path / "out")
    written = list(tmp_path.rglob("*.png.png"))
    assert len(written) == 3
    assert all(path.is_relative_to(tmp_path / "out") for path in written)


@pytest.mark.parametrize("format", ["zip", "tar", "gztar"])
def test_a_truncated_archive_is_refused(photos, format):
    path = shutil.make_archive("packed", format, photos)
    cut = os.stat(path).st_size // 2  # noqa: PTH116
    if format == "tar":  # between two members, where nothing else looks wrong
        with tarfile.open(path) as archive:
            cut = archive.getmembers()[5].offset
    os.truncate(path, cut)
    with pytest.raises(InputError, match="cut short"):
        octavegan.inspect(path)


def test_a_run_is_not_data(photos):
    run = train_tiny(photos, out=photos / "runs" / "first")
    with pytest.raises(InputError, match="is a run"):
        octavegan.inspect(run.path)
    assert len(octavegan.inspect(photos).pixels) == 12


def test_classes_need_every_image_in_a_subfolder(photos):
    with pytest.raises(InputError, match="at least two subfolders"):
        octavegan.inspect(photos / "cold", classes=True)
    shutil.copy(photos / "cold" / "0.png", photos / "loose.png")
    with pytest.raises(InputError, match=r"loose\.png"):
        octavegan.inspect(photos, classes=True)


@pytest.mark.parametrize(
    ("side", "cap", "expected"),
    [(28, 64, 32), (96, 1024, 64), (240, 1024, 256), (900, 64, 64), (1, 64, 4)],
)
def test_the_automatic_size(side, cap, expected):
    images = [Image.new("RGB", (3 * side, side))] * 2 + [Image.new("RGB", (2000, 2000))]
    assert octavegan.inspect(images, settings={"data.max_size": cap}).size == (expected, expected)


def test_a_grey_set_has_one_channel_and_a_mixed_set_three():
    grey, colour = noise_images(2, channels=1), noise_images(1)
    assert np.array_equal(octavegan.inspect(grey.repeat(3, 3)).pixels, grey)
    assert octavegan.inspect([*grey, *colour]).channels == 3
    red = octavegan.inspect([Image.new("RGB", (8, 8), "red")], settings={"data.channels": 1})
    assert (red.pixels == 76).all()  # luma, not the first channel


PIXELS = noise_images(5)
PLANES = torch.from_numpy(PIXELS).permute(0, 3, 1, 2)


@pytest.mark.parametrize(
    "data",
    [
        PIXELS,
        PLANES,
        PLANES / 255,
        torch.utils.data.TensorDataset(PLANES / 255, torch.arange(5)),
        list(map(Image.fromarray, PIXELS)),
    ],
    ids=["array", "tensor", "floats", "dataset", "pillow"],
)
def test_images_in_memory(data):
    assert np.array_equal(octavegan.inspect(data).pixels, PIXELS)


def test_numpy_files():
    np.save("a.npy", PLANES.numpy())
    np.savez_compressed("b.npz", images=PIXELS, labels=[10, 2, 2, 10, 1])
    assert np.array_equal(octavegan.inspect("a.npy").pixels, PIXELS)
    labelled = octavegan.inspect("b.npz", classes=True)
    assert np.array_equal(labelled.pixels, PIXELS)
    assert (labelled.classes, labelled.labels(True).tolist()) == (["1", "2", "10"], [2, 1, 1, 2, 0])


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (PIXELS / 127.5 - 1, "uint8"),
        (PIXELS.astype(int), "uint8"),
        (PIXELS[0], "shape"),
        (PIXELS[:0], "no usable image"),
        (np.array([{}]), "pickled"),
    ],
)
def test_unusable_arrays(array, message):
    np.save("a.npy", array)
    with pytest.raises(InputError, match=message):
        octavegan.inspect("a.npy")


def test_odd_labels_matter_only_when_asked_for():
    np.savez("a.npz", images=PIXELS, labels=np.ones((5, 3)))
    assert len(octavegan.inspect("a.npz").pixels) == 5
    with pytest.raises(InputError, match="one label per image"):
        octavegan.inspect("a.npz", classes=True)


def test_the_demo_set():
    demo = octavegan.inspect("demo")
    assert (demo.pixels.shape, demo.classes) == ((3000, 32, 32, 3), ["face", "flower", "house"])
    assert len(np.unique(demo.pixels.reshape(3000, -1), axis=0)) == 3000


def test_the_cache_is_reused_until_a_file_changes(photos, tmp_path, monkeypatch):
    path = photos / "a.bmp"
    Image.new("RGB", (16, 16), "red").save(path)
    decoded, decode = [], build.decode
    monkeypatch.setattr(build, "decode", lambda *args: decoded.append(1) or decode(*args))
    octavegan.inspect(photos)
    (photos / "notes.txt").write_text("not an image")
    octavegan.inspect(photos, size=16)
    assert len(decoded) == 13

    before = path.stat()
    Image.new("RGB", (16, 16), "blue").save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # same size, same date
    assert octavegan.inspect(photos).pixels[0, 0, 0].tolist() == [0, 0, 255]
    (pixels_file,) = (tmp_path / "cache").rglob("*.rgb")
    pixels_file.write_bytes(b"cut")
    assert octavegan.inspect(photos).pixels[0, 0, 0].tolist() == [0, 0, 255]


def test_a_set_too_large_for_the_disk_is_refused_before_decoding(photos, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(1000))
    with pytest.raises(InputError, match="smaller --size"):
        octavegan.inspect(photos)


def test_two_commands_build_one_cache_and_leave_the_data_alone(photos):
    for index, image in enumerate(noise_images(300, 48)):
        Image.fromarray(image).save(photos / f"{index}.png")
    before = {path: path.stat().st_mtime_ns for path in [photos, *photos.rglob("*")]}
    command = [*COMMAND, "inspect", photos, "--size=32", "--json"]
    both = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    assert [json.loads(process.communicate()[0])["images"] for process in both] == [312, 312]
    assert len(list(Path("cache").rglob("*.rgb"))) == 1
    assert before == {path: path.stat().st_mtime_ns for path in [photos, *photos.rglob("*")]}


def test_a_callers_own_image_is_left_as_it_was():
    Image.fromarray(noise_images(1, 256)[0]).save("photo.jpg")
    with Image.open("photo.jpg") as image:
        octavegan.inspect([image], size=8)
        assert image.size == (256, 256)


def test_names_in_a_zips_unicode_field_stay_apart(photos, monkeypatch):
    """Python puts them in `filename` and leaves the UTF-8 flag unset."""
    with zipfile.ZipFile("pets.zip", "w") as archive:
        for index in range(2):
            archive.write(photos / "cold" / f"{index}.png", f"{index}.png")

    def renamed(archive):
        for info, name in zip(archive.filelist, ("猫.png", "狗.png"), strict=True):
            info.filename = name
        return archive.filelist

    monkeypatch.setattr(zipfile.ZipFile, "infolist", renamed)
    assert octavegan.inspect("pets.zip").manifest.names == ["狗.png", "猫.png"]

"""Odd data, files that claim too much, and a machine that lets a run down."""

import errno
import io
import json
import os
import struct
import subprocess
import tarfile
import zipfile
import zlib
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

import octavegan
from octavegan import InputError
from octavegan.data import batches, locate
from octavegan.data.rows import RowFile
from octavegan.pictures import write_sheet
from octavegan.presets import compose
from octavegan.storage import read_tensors
from tests.helpers import COMMAND, noise_images, read_log, train_tiny

RAMP = np.linspace(0, 1, 16 * 16 * 3).reshape(16, 16, 3)


def save_deep(path, values):
    """Pillow cannot write 16-bit colour."""
    Path(path).parent.mkdir(exist_ok=True)
    values, codec = values.round().astype(np.uint16), Path(path).suffix[1:]
    layout = ("rgb48" if values.ndim == 3 else "gray16") + ("be" if codec == "png" else "le")
    encoder = av.CodecContext.create(codec, "w")
    encoder.height, encoder.width, encoder.pix_fmt = *values.shape[:2], layout
    packets = encoder.encode(av.VideoFrame.from_ndarray(values, layout)) + encoder.encode()
    Path(path).write_bytes(bytes(packets[0]))


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("ramp", [RAMP, RAMP[..., :1]], ids=["colour", "grey"])
def test_sensor_data_in_16_bit_files_is_scaled_as_one_set(ramp, suffix, bits):
    for name, brightness in (("bright", 1), ("dark", 0.05)):
        save_deep(f"set/{name}.{suffix}", (brightness * (2**bits - 1) * ramp).squeeze())
    expected = 255 * np.stack([ramp, 0.05 * ramp])
    assert np.abs(octavegan.inspect("set").pixels - expected).max() <= 1
    as_stored = octavegan.inspect("set", settings={"data.bits": 16}).pixels
    assert np.abs(as_stored - expected / 2 ** (16 - bits)).max() <= 1


def test_a_run_that_read_12_bit_data_as_16_bit_resumes_as_it_began():
    save_deep("set/a.png", 4095 * RAMP)
    run = train_tiny("set", {"data.bits": 16})
    run.config.write_text(run.config.read_text().replace("bits = 16\n", ""))
    assert read_log(octavegan.resume(run, images=4))[-1]["images"] == 68


@pytest.mark.parametrize("preset", ["octave-scratch", "pggan-quick", "lapgan", "ss-sscgan"])
@pytest.mark.parametrize(
    "data",
    [
        [(noise_images(1)[0], 0)],
        [(np.full((16, 16, 3), 9, np.uint8), 0)] * 5,
        [(image[:, :1], label) for image, label in zip(noise_images(3), (0, 0, 1), strict=True)],
    ],
    ids=["one", "identical", "thin, with a class of one"],
)
def test_degenerate_sets_train_with_finite_scores(data, preset):
    run = train_tiny(data, preset=preset, size=16, images=24, classes=len(data) == 3)
    assert np.isfinite(read_log(run)[-1]["quick_score"])
    assert octavegan.load(run).sample([0]).shape[1:3] == (16, 16)


def png_claiming(width, height):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(999)))


def npy_claiming(shape):
    header = {"descr": "|u1", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue() + bytes(100)


def test_huge_claims_are_refused_without_the_memory_that_they_ask_for(photos):
    (photos / "square.png").write_bytes(png_claiming(22_000, 22_000))
    (photos / "line.png").write_bytes(png_claiming(400_000_000, 1))
    reasons = [skip["reason"] for skip in octavegan.inspect(photos).contents.skipped]
    assert [reason.split(" pixels")[0] for reason in reasons] == [
        "claims 400000000x1",
        "claims 22000x22000",
    ]

    name = tarfile.TarInfo("a")
    name.type, name.size = tarfile.GNUTYPE_LONGNAME, 2**60
    Path("name.tar").write_bytes(name.tobuf(tarfile.GNU_FORMAT) + bytes(2048))
    Path("many.npy").write_bytes(npy_claiming((10**10, 0, 64, 3)))
    with zipfile.ZipFile("large.npz", "w") as archive:
        archive.writestr("images.npy", npy_claiming((10**13, 64, 64, 3)))
    for path, message in {
        "name.tar": "damaged",
        "many.npy": "shape",
        "large.npz": "claims",
    }.items():
        with pytest.raises(InputError, match=message):
            octavegan.inspect(path)
    with pytest.raises(InputError, match="over the limit"):
        octavegan.inspect(np.broadcast_to(np.uint8(0), (10**9, 8, 8, 3)))


def test_a_large_member_of_an_archive_is_unpacked_to_disk_and_only_if_it_is_an_image(
    photos, monkeypatch
):
    monkeypatch.setattr(locate, "SPOOLED_FROM_BYTES", 10)
    with zipfile.ZipFile("photos.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(photos / "cold" / "0.png", "a.png")
        archive.writestr("zeros.png", bytes(10**6))
    seen = octavegan.inspect("photos.zip")
    assert np.array_equal(seen.pixels, octavegan.inspect(photos).pixels[:1])
    assert "not an image" in seen.contents.skipped[0]["reason"]


def test_each_kind_of_bad_model_file_is_told_apart(photos):
    run = train_tiny(photos)
    header, tensors = read_tensors(run.latest, "model")

    def rewritten(header, tensors=tensors):
        save_file(tensors, "bad", {"octavegan": json.dumps(header)})
        return Path("bad").read_bytes()

    torch.save({}, pickled := io.BytesIO())
    future = header["blueprint"] | {"method": {"kind": "future"}}
    for message, contents in [
        ("cut short", run.latest.read_bytes()[:100]),
        ("cut short", b""),
        ("another program's file", pickled.getvalue()),
        ("another program's file", rewritten([1])),
        ("beyond the limit", struct.pack("<Q", 2**60) + b"{}"),
        ("version 2", rewritten(header | {"format_version": 2, "kind": "ensemble"})),
        ("upgrade", rewritten(header | {"blueprint": future})),
        ("cannot use", rewritten(header | {"blueprint": 3})),
        ("do not match", rewritten(header, tensors | {"_extra_state": torch.tensor([9.0, 1.0])})),
        ("finite", rewritten(header, tensors | {"generator.rgb.0.bias": torch.ones(3) / 0})),
    ]:
        Path("bad").write_bytes(contents)
        with pytest.raises(InputError, match=message):
            octavegan.load("bad")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_config_from_a_windows_editor_gives_the_same_run(encoding):
    text = "# Café\r\npreset = 'pggan'\r\n[train]\r\nweights = 'C:\\Zoë'\r\n[method]\r\nlr = 0.002"
    Path("mine.toml").write_bytes(text.encode(encoding))
    changes = {"method.lr": 0.002, "train.weights": "C:\\Zoë"}
    assert compose(file=Path("mine.toml")) == compose("pggan", changes=changes)


def test_an_impossible_value_names_the_whole_range():
    with pytest.raises(InputError, match=r"method.latent='0': use a value from 1 to 4096"):
        compose("pggan", changes={"method.latent": "0"})
    with pytest.raises(InputError, match="from 0 to 1, but not 1 itself"):
        compose("pggan", changes={"method.ema_decay": 1})


@pytest.mark.parametrize("writes_left", range(2, 14, 2))
def test_a_full_disk_spares_what_was_saved(photos, monkeypatch, writes_left):
    run, room = train_tiny(photos), iter(range(writes_left))

    def fsync(descriptor):
        if next(room, None) is None:
            os.ftruncate(descriptor, 1)
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as full:
        full.setattr(os, "fsync", fsync)
        full.setattr("octavegan.training.chores.GRID_SECONDS", 0)
        run.config.write_text(run.config.read_text().replace("seconds = 120.0", "seconds = 0.0"))
        with pytest.raises(OSError, match="No space"):
            octavegan.resume(run, images=32)
    assert not list(run.path.rglob("*.partial"))
    assert octavegan.load(run).sample([0]).std() > 0
    assert read_log(octavegan.resume(run, images=4))[-1]["images"] > 64


def test_two_commands_build_one_cache_and_leave_the_data_alone(photos):
    for index, image in enumerate(noise_images(300, 48)):
        Image.fromarray(image).save(photos / f"{index}.png")
    before = {path: path.stat().st_mtime_ns for path in [photos, *photos.rglob("*")]}
    command = [*COMMAND, "inspect", photos, "--size=32", "--json"]
    both = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    assert [json.loads(process.communicate()[0])["images"] for process in both] == [312, 312]
    assert len(list(Path("cache").rglob("*.rgb"))) == 1
    assert before == {path: path.stat().st_mtime_ns for path in [photos, *photos.rglob("*")]}


def test_a_large_set_is_read_ahead_of_the_batches_that_need_it(photos, monkeypatch):
    warmed, dataset = [], octavegan.inspect(photos)
    monkeypatch.setattr(batches, "AHEAD_FROM_BYTES", 0)
    monkeypatch.setattr(batches, "HOST_BYTES", 0)
    monkeypatch.setattr(batches, "READERS", 2)  # one thread, which keeps the order
    monkeypatch.setattr(RowFile, "warm", lambda file, rows: warmed.extend(rows))
    served = batches.Batches(dataset.view(), np.arange(12), [1], 0, torch.device("cpu"))
    pixels, labels = torch.empty(4, 16, 16, 3, dtype=torch.uint8), torch.empty(4, dtype=torch.int64)
    for seen in (0, 4):
        served.fill(seen, 1, pixels, labels)
        served._readers.submit(int).result()
        assert np.array_equal(pixels, dataset.pixels[labels])
    assert warmed == served.rows(4, 4 * (batches.AHEAD_BATCHES + 1)).tolist()


def test_a_callers_own_image_is_left_as_it_was():
    Image.fromarray(noise_images(1, 256)[0]).save("photo.jpg")
    with Image.open("photo.jpg") as image:
        octavegan.inspect([image], size=8)
        assert image.size == (256, 256)


def test_names_in_a_zips_unicode_field_stay_apart(photos, monkeypatch):
    """From 3.12 on, Python puts them in `filename` and leaves the UTF-8 flag unset."""
    with zipfile.ZipFile("pets.zip", "w") as archive:
        for index in range(2):
            archive.write(photos / "cold" / f"{index}.png", f"{index}.png")

    def renamed(archive):
        for info, name in zip(archive.filelist, ("猫.png", "狗.png"), strict=True):
            info.filename = name
        return archive.filelist

    monkeypatch.setattr(zipfile.ZipFile, "infolist", renamed)
    assert octavegan.inspect("pets.zip").contents.names == ["狗.png", "猫.png"]


def test_a_sheet_too_wide_for_its_format_names_the_remedy():
    with pytest.raises(InputError, match=r"16,383 pixels a side. Write a \.png"):
        write_sheet(Path("strip.webp"), np.zeros((1, 16_384, 3), np.uint8), "WEBP")

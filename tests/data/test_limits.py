"""Files that claim or hold more than a machine has."""

import io
import struct
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import octavegan
from octavegan import InputError
from octavegan.data.sources import files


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


@pytest.fixture
def little_memory(monkeypatch):
    """Fails the test if Pillow makes room for a large image."""
    plain, pixels = Image.core.new, []

    def new(mode, size):
        pixels.append(size[0] * size[1])
        return plain(mode, size)

    monkeypatch.setattr(Image.core, "new", new)
    yield
    assert 0 < max(pixels) < 10**6


@pytest.mark.usefixtures("little_memory")
def test_huge_claims_are_refused_without_the_memory_that_they_ask_for(photos):
    (photos / "square.png").write_bytes(png_claiming(22_000, 22_000))
    (photos / "line.png").write_bytes(png_claiming(400_000_000, 1))
    reasons = [skip["reason"] for skip in octavegan.inspect(photos).manifest.skipped]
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
    monkeypatch.setattr(files, "SPOOLED_FROM_BYTES", 10)
    with zipfile.ZipFile("photos.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(photos / "cold" / "0.png", "a.png")
        archive.writestr("zeros.png", bytes(10**6))
    seen = octavegan.inspect("photos.zip")
    assert np.array_equal(seen.pixels, octavegan.inspect(photos).pixels[:1])
    assert "not an image" in seen.manifest.skipped[0]["reason"]

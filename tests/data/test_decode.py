import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from octavegan.config import Size
from octavegan.data.decoding.decode import Unusable, decode, header, pillow_limits

SIZE = Size(48, 32)


def quadrants():
    pixels = np.zeros((32, 48, 3), np.uint8)
    pixels[:16, :24], pixels[:16, 24:] = (200, 40, 40), (40, 200, 40)
    pixels[16:, :24], pixels[16:, 24:] = (40, 40, 200), (220, 220, 60)
    return pixels


def saved(image, format, **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def error(data, expected, size=SIZE):
    return np.abs(decode(data, size).pixels.astype(int) - expected).mean()


def png(width, height, depth, colour_type, rows, **chunks):
    """A PNG of a kind that Pillow cannot write."""
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    body = zlib.compress(b"".join(b"\0" + row for row in rows))
    data = b"\x89PNG\r\n\x1a\n"
    for name, content in {"IHDR": header, **chunks, "IDAT": body, "IEND": b""}.items():
        tagged = name.encode() + content
        data += struct.pack(">I", len(content)) + tagged + struct.pack(">I", zlib.crc32(tagged))
    return data


@pytest.mark.parametrize(
    ("format", "mode"),
    [
        *((f, "RGB") for f in ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "GIF", "BMP", "TGA")),
        *(("JPEG", "CMYK"), ("TIFF", "CMYK"), ("TIFF", "LAB"), ("PNG", "P"), ("BMP", "P")),
    ],
)
def test_formats_and_modes(format, mode):
    image = Image.fromarray(quadrants()).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert error(saved(image, format), quadrants()) < 8


@pytest.mark.parametrize(
    ("format", "dtype", "white"),
    [
        ("PNG", "u1", 255),
        ("PNG", "<u2", 65535),
        ("TIFF", "<u2", 65535),
        ("TIFF", ">u2", 65535),
        ("PPM", "<u2", 65535),
        ("TIFF", "f4", 1),
    ],
)
def test_grey_of_any_depth_keeps_its_tones(format, dtype, white):
    ramp = np.tile(np.arange(48) * 5, (32, 1))
    assert error(saved((ramp * white / 255).astype(dtype), format), ramp[..., None]) == 0


def test_16_bit_colour():
    rows = [(row.astype(">u2") * 257).astype(">u2").tobytes() for row in quadrants()]
    assert error(png(48, 32, 16, 2, rows), quadrants()) == 0


def test_a_16_bit_tiff_in_which_zero_is_white():
    data = saved(np.zeros((32, 48), np.uint16), "TIFF")
    black_is_zero, white_is_zero = (struct.pack("<HHIH", 262, 3, 1, value) for value in (1, 0))
    assert error(data.replace(black_is_zero, white_is_zero), 255) == 0


STORED = {  # how a camera would have stored the upright picture, by the EXIF standard
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_orientation(orientation, format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = STORED[orientation](quadrants().repeat(5, 0).repeat(5, 1))
    data = saved(stored, format, exif=exif.tobytes())
    assert error(data, quadrants()) < 8
    assert header(data).size == decode(data, SIZE).header.size == (240, 160)


def test_broken_exif_does_not_cost_the_picture():
    assert error(saved(quadrants(), "PNG", exif=b"Exif\0\0nonsense"), quadrants()) == 0


@pytest.mark.parametrize("size", [Size(48, 32), Size(12, 8), Size(96, 64)])
@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_hidden_colours_never_show(format, size):
    def with_hidden(colour):
        pixels = np.full((32, 48, 4), (*colour, 0), np.uint8)
        pixels[:, :23] = (10, 10, 10, 255)
        return decode(saved(pixels, format), size)

    magenta = with_hidden((255, 0, 255))
    assert np.array_equal(magenta.pixels, with_hidden((0, 255, 0)).pixels)
    assert (magenta.pixels[:, -1] == 255).all()
    assert (magenta.pixels[:, 0] == 10).all()
    assert "transparency: flattened on white" in magenta.notes


@pytest.mark.parametrize(
    "data",
    [
        saved(Image.new("LA", (4, 4), (0, 0)), "PNG"),
        saved(Image.new("P", (4, 4)), "GIF", transparency=0),
        saved(Image.new("RGB", (4, 4), "red"), "PNG", transparency=(255, 0, 0)),
        png(4, 4, 4, 0, [b"\x33\x33"] * 4, tRNS=b"\0\3"),
        png(4, 4, 16, 0, [b"\x12\x34" * 4] * 4, tRNS=b"\x12\x34"),
        png(4, 4, 16, 2, [b"\x12\x34" * 12] * 4, tRNS=b"\x12\x34" * 3),
    ],
    ids=["grey-alpha", "palette", "colour-key", "4-bit-key", "16-bit-key", "48-bit-key"],
)
def test_every_kind_of_transparency_turns_white(data):
    assert error(data, 255, Size(4, 4)) == 0


def test_partial_transparency_is_mixed_and_opaque_alpha_is_not_reported():
    assert error(saved(Image.new("RGBA", SIZE, (0, 0, 0, 51)), "PNG"), 204) == 0
    assert decode(saved(Image.new("RGBA", SIZE, "red"), "PNG"), SIZE).notes == []


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
def test_an_embedded_profile_is_applied(format):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    assert error(saved(quadrants(), format, icc_profile=swapped), quadrants()[..., ::-1]) < 8


@pytest.mark.parametrize(
    ("primaries", "transfer", "stored", "shown"),
    [
        (1, 13, (200, 100, 50), (200, 100, 50)),
        (12, 13, (200, 100, 50), (215, 93, 31)),  # by the matrices of CSS Color 4
        (9, 16, (108, 108, 108), (125, 125, 125)),  # 42 of 203 nits
        (9, 18, (128, 128, 128), (137, 137, 137)),
    ],
    ids=["srgb", "display-p3", "pq", "hlg"],
)
def test_a_heic_that_names_its_colour_space_by_number(primaries, transfer, stored, shown):
    space = {"color_primaries": primaries, "transfer_characteristics": transfer}
    assert error(saved(Image.new("RGB", SIZE, stored), "HEIF", quality=-1, **space), shown) < 2


def test_a_broken_profile_is_reported():
    result = decode(saved(quadrants(), "PNG", icc_profile=b"nonsense"), SIZE)
    assert np.array_equal(result.pixels, quadrants())
    assert result.notes == ["unusable colour profile: read as sRGB"]


def test_an_animation_gives_its_first_frame():
    rest = [Image.new("RGB", SIZE)]
    assert error(saved(quadrants(), "GIF", save_all=True, append_images=rest), quadrants()) == 0


@given(st.integers(40, 700), st.integers(40, 700), st.sampled_from(["PNG", "JPEG"]))
def test_a_central_disc_stays_round_and_central(width, height, format):
    def disc(width, height):
        y, x = np.ogrid[:height, :width]
        inside = np.hypot(x + 0.5 - width / 2, y + 0.5 - height / 2) < 0.4 * min(width, height)
        return inside * np.uint8(255)

    assert error(saved(disc(width, height), format), disc(32, 32)[..., None], Size(32, 32)) < 8


def test_an_image_one_pixel_wide():
    assert error(saved(Image.new("L", (1, 900), 77), "PNG"), 77) == 0


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "GIF", "BMP"])
def test_a_truncated_image_is_refused(format, monkeypatch):
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)  # as many scripts set it
    data = saved(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8), format)
    with pillow_limits(), pytest.raises(Unusable, match=r"\w"):
        decode(data[: len(data) * 2 // 3], SIZE)


def test_a_header_that_claims_a_huge_size_is_refused():
    with pillow_limits(), pytest.raises(Unusable, match="500 megapixels"):
        decode(png(25_000, 25_000, 8, 2, []), SIZE)


def test_a_200_megapixel_image_is_read():
    data = png(16_320, 12_288, 1, 0, [b"\xff" * 2040] * 12_288)
    with pillow_limits():
        assert error(data, 255) == 0

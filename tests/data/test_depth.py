"""Files with more than 8 bits a channel."""

from pathlib import Path

import av
import numpy as np
import pytest
import tifffile
from PIL import Image

import octavegan
from octavegan import InputError
from octavegan.data import build, cache
from octavegan.data.imageset import DataSettings
from octavegan.data.single import pixels_of

RAMP = np.linspace(0, 1, 16 * 16 * 3).reshape(3, 16, 16).transpose(1, 2, 0).copy()
GREY = np.linspace(0, 1, 16 * 16).reshape(16, 16)


def save_netpbm(path, values, maxval):
    Path(path).parent.mkdir(exist_ok=True)
    head = f"P{6 if values.ndim == 3 else 5}\n{values.shape[1]} {values.shape[0]}\n{maxval}\n"
    Path(path).write_bytes(head.encode() + values.round().astype(">u2").tobytes())


def save_tiff(path, values, **options):
    Path(path).parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, values, **options)


def seen(folder="set", **settings):
    return octavegan.inspect(folder, settings={f"data.{k}": v for k, v in settings.items()})


def worst(pixels, expected):
    return np.abs(pixels.astype(float) - expected).max()


def save_deep(path, values):
    """Pillow cannot write 16-bit colour."""
    Path(path).parent.mkdir(exist_ok=True)
    values, codec = values.round().astype(np.uint16), Path(path).suffix[1:]
    if codec == "ppm":
        return save_netpbm(path, values, 65535)
    layout = ("rgb48" if values.ndim == 3 else "gray16") + ("be" if codec == "png" else "le")
    encoder = av.CodecContext.create(codec, "w")
    encoder.height, encoder.width, encoder.pix_fmt = *values.shape[:2], layout
    packets = encoder.encode(av.VideoFrame.from_ndarray(values, layout)) + encoder.encode()
    Path(path).write_bytes(bytes(packets[0]))


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("suffix", ["png", "tiff", "ppm"])
@pytest.mark.parametrize("ramp", [RAMP, GREY[..., None]], ids=["colour", "grey"])
def test_sensor_data_in_16_bit_files_is_scaled_as_one_set(ramp, suffix, bits):
    for name, brightness in (("bright", 1), ("dark", 0.05)):
        save_deep(f"set/{name}.{suffix}", (brightness * (2**bits - 1) * ramp).squeeze())
    expected = 255 * np.stack([ramp, 0.05 * ramp])
    assert np.abs(octavegan.inspect("set").pixels - expected).max() <= 1
    as_stored = octavegan.inspect("set", settings={"data.bits": 16}).pixels
    assert np.abs(as_stored - expected / 2 ** (16 - bits)).max() <= 1


@pytest.mark.parametrize("compression", [None, "zlib", "lzw"])
@pytest.mark.parametrize("byteorder", "<>")
def test_bands_stored_one_after_another(compression, byteorder):
    planes = np.moveaxis((4095 * RAMP).round().astype(np.uint16), -1, 0)
    options = {"photometric": "rgb", "planarconfig": "separate", "byteorder": byteorder}
    save_tiff("set/a.tif", planes, compression=compression, **options)
    assert worst(seen().pixels[0], 255 * RAMP) <= 0.6


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("i1", -128, 127),
        ("i2", -1000, 2000),
        ("u2", 30_000, 30_900),
        ("u2", 0, 1),
        ("u4", 10**9, 10**9 + 5000),
        ("f2", -1, 1),
        ("f4", 273.15, 310),
        ("f8", 1e-9, 5e-9),
    ],
)
def test_any_range_keeps_its_contrast(dtype, low, high):
    values = low + (high - low) * GREY
    values = (values if dtype[0] == "f" else values.round()).astype(dtype)
    save_tiff("set/a.tif", values)
    found = seen()
    assert worst(found.pixels[0, ..., 0], 255 * (values.astype(float) - low) / (high - low)) <= 0.6
    assert "data.range" in found.describe()[1]


def test_dead_and_hot_pixels_do_not_decide_the_range():
    frame = np.tile(np.linspace(7000, 7500, 64), (64, 1)).astype(np.uint16)
    frame[3, 3], frame[9, 9] = 0, 65535
    save_deep("set/a.png", frame)
    assert seen().reading()["range"] == [7000, 7500]


@pytest.mark.parametrize(("gap", "dtype"), [(-32768, "i2"), (-9999, "f4"), (np.nan, "f4")])
def test_gaps_in_a_map_are_not_values(gap, dtype):
    heights = (500 + 255 * GREY).round().astype(dtype)
    heights[4:8] = gap
    save_tiff("set/a.tif", heights, extratags=[(42113, "s", 0, str(gap))])
    expected = 255 * GREY
    expected[4:8] = 0
    assert worst(seen().pixels[0, ..., 0], expected) <= 0.5


@pytest.mark.parametrize("ramp", [RAMP, GREY], ids=["colour", "grey"])
@pytest.mark.parametrize("bits", [None, 12, 8])
def test_a_low_maxval_decides_the_depth(ramp, bits):
    save_netpbm("set/dark.pnm", 200 * ramp, 4095)
    assert worst(seen(bits=bits).pixels.squeeze(), 255 * 200 / 4095 * ramp) <= 0.6


@pytest.mark.parametrize("colour", [False, True])
def test_masks_of_0_and_1_equal_those_of_0_and_255(colour):
    masks = np.random.default_rng(0).random((3, 40, 40, 3 if colour else 1)) > 0.5
    assert np.array_equal(
        octavegan.inspect(masks.view(np.uint8)).pixels,
        octavegan.inspect(masks * np.uint8(255)).pixels,
    )


def test_a_label_map_is_said_to_be_dark():
    labels = (5 * GREY).astype(np.uint8)[None]
    assert "data.bits=3" in octavegan.inspect(labels).describe()[1]
    assert seen(labels, bits=3).pixels.max() == round(255 * 5 / 7)


BANDS = np.random.default_rng(0).integers(4096, size=(32, 32, 5), dtype=np.uint16)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (BANDS, {"photometric": "minisblack", "planarconfig": "contig"}),
        (BANDS[..., :4], {"photometric": "rgb", "extrasamples": ["unspecified"]}),
        (BANDS[..., :4], {"photometric": "rgb"}),
        (BANDS, {}),
        (np.moveaxis(BANDS, -1, 0), {"imagej": True, "metadata": {"axes": "CYX"}}),
        (np.moveaxis([BANDS, BANDS // 2], -1, 1), {"ome": True, "metadata": {"axes": "ZCYX"}}),
    ],
    ids=["gdal", "infrared", "infrared-as-alpha", "plain-array", "imagej", "ome-stack"],
)
def test_more_than_three_bands_are_refused_by_name_until_some_are_chosen(values, options):
    save_tiff("set/tile.tif", values, **options)
    with pytest.raises(InputError, match=r"tile.tif: it has \d bands.*data.bands"):
        seen()
    assert worst(seen(bands=[4, 1, 2]).pixels[0], BANDS[..., [3, 0, 1]] / 4095 * 255) <= 0.6


def test_two_stains_become_red_and_green():
    stains = (BANDS[..., :2] // 16).astype(np.uint8)
    save_tiff("set/a.tif", np.moveaxis(stains, -1, 0), imagej=True, metadata={"axes": "CYX"})
    assert np.array_equal(seen().pixels[0], np.dstack([stains, np.zeros((32, 32))]))


def test_a_faint_stain_gets_a_range_of_its_own():
    stains = np.stack([51_000 * GREY, 100 + 255 * GREY.T]).round().astype(np.uint16)
    save_tiff("set/a.tif", stains, imagej=True, metadata={"axes": "CYX"})
    found = seen()
    assert worst(found.pixels[0], 255 * np.dstack([GREY, GREY.T, 0 * GREY])) <= 0.5
    assert found.reading()["range"] == [0, 51_000, 100, 355]


def test_a_dark_picture_that_was_widened_to_16_bits_stays_dark():
    save_deep("set/night.png", (60 * RAMP).round() * 257)
    assert worst(seen().pixels[0], 60 * RAMP) <= 0.5


def test_the_tint_of_a_deep_file_is_ignored():
    tint = np.zeros((3, 2**16), np.uint16)
    save_tiff("set/a.tif", (4095 * GREY).round().astype(np.uint16), colormap=tint)
    assert worst(seen().pixels[0, ..., 0], 255 * GREY) <= 0.6


def test_a_deep_tiff_is_turned_and_keeps_its_transparency():
    values = np.dstack([65535 * RAMP, 65535 * (GREY > 0.5)]).round().astype(np.uint16)
    save_tiff("set/a.tif", np.rot90(values), photometric="rgb", extratags=[(274, "H", 1, 6)])
    expected = np.where(values[..., 3:] > 0, values / 257, (255, 255, 255, 0))
    assert worst(seen().pixels[0], expected) <= 0.5


def test_a_late_bright_file_changes_the_scale_of_all():
    for index in range(12):
        save_deep(f"set/{index:02}.png", (4095 if index < 11 else 65535) * GREY)
    found = seen()
    assert found.pixels.max((1, 2, 3)).tolist() == [16] * 11 + [255]
    assert "11 images, almost flat" in found.describe()[1]


@pytest.mark.parametrize(("version", "low", "high"), [(2, 0, 16383), (2, 900, 1200), (1, 0, 4095)])
def test_a_sets_reading_reads_one_image_alike_and_needs_no_decoding(
    version, low, high, monkeypatch
):
    for name, share in (("bright", 1), ("dark", 0.05)):
        save_deep(f"set/{name}.png", low + share * (high - low) * GREY)
    first = seen(version=version)
    settings = DataSettings.parse(first.reading() | {"size": 16, "channels": 1})
    assert np.array_equal(pixels_of("set/dark.png", settings), first.pixels[1])
    assert first.pixels[1].max() == 13
    monkeypatch.delattr(build, "decode")
    assert np.array_equal(cache.prepare_any("set", settings).pixels, first.pixels)


def test_a_given_depth_is_not_taken_for_the_automatic_one():
    save_deep("set/a.png", 4095 * GREY)
    save_deep("set/b.png", 65535 * GREY)
    assert len(seen(version=1, bits=12).pixels) == 1
    assert len(seen(version=1).pixels) == 2
    assert "clipped" in seen(bits=12).describe()[2]


def test_version_1_reads_as_stored_runs_did():
    values = (65535 * RAMP).round().astype(np.uint16)
    save_deep("colour/a.png", values)
    assert np.array_equal(seen("colour", version=1).pixels[0], values >> 8)
    save_deep("thermal/a.png", 30_000 + 900 * GREY)
    save_tiff("thermal/signed.tif", (900 * GREY - 400).astype(np.int16))
    assert np.unique(seen("thermal", version=1).pixels).tolist() == [117, 118, 119, 120]
    save_tiff("turned/a.tif", np.rot90(values >> 4), extratags=[(274, "H", 1, 6)])
    assert worst(seen("turned", version=1).pixels[0], 255 * RAMP) <= 0.6
    cut_outs = [Image.new("RGBA", (16, 16), (9, 0, 0, 99))]
    assert seen(cut_outs, version=1).channels == 3


def test_a_set_of_floats_from_0_to_1_passes_its_scale_on():
    for name, share in (("bright", 1), ("dark", 0.2)):
        save_tiff(f"set/{name}.tif", (share * GREY).astype("f4"))
    settings = DataSettings.parse(seen().reading() | {"size": 16, "channels": 1})
    assert worst(pixels_of("set/dark.tif", settings)[..., 0], 51 * GREY) <= 0.6

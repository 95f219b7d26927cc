from pathlib import Path

import numpy as np
import pytest
from pydicom import Dataset, uid

import octavegan
from octavegan import InputError
from octavegan.data.decoding import dicom

UNITS = np.linspace(-1000, 1000, 256).reshape(16, 16).round()  # Hounsfield's
STORED = ((UNITS + 1024) * 2).astype(np.uint16)
RESCALE = {"RescaleSlope": 0.5, "RescaleIntercept": -1024}
SOFT_TISSUE = {"WindowCenter": [40, -600], "WindowWidth": [400, 1500]}


def item(**tags):
    (dataset := Dataset()).update(tags)
    return dataset


def save(name, values=STORED, kind="MONOCHROME2", syntax=None, **tags):
    dataset = item(SOPClassUID=uid.CTImageStorage, **tags)
    dataset.set_pixel_data(values, kind, 8 * values.itemsize)
    if syntax:
        dataset.compress(syntax)
    Path("scans").mkdir(exist_ok=True)
    dataset.save_as(f"scans/{name}", enforce_file_format=True)


def through_window(centre, width):
    """DICOM PS3.3, C.11.2.1.2.1."""
    return 255 * np.clip((UNITS - (centre - 0.5)) / (width - 1) + 0.5, 0, 1)


def assert_shows(expected, **settings):
    pixels = octavegan.inspect("scans", settings=settings).pixels
    assert np.abs(pixels[-1].squeeze() - expected).max() <= 0.51


@pytest.mark.parametrize("name", ["a.dcm", "A.IMA", "IM0001"])
@pytest.mark.parametrize("syntax", [None, uid.RLELossless])
def test_rescale_and_window(name, syntax):
    save(name, syntax=syntax, **RESCALE, **SOFT_TISSUE)
    assert_shows(through_window(40, 400))
    assert_shows(through_window(-600, 1500), **{"data.window": ["-600", "1500"]})


def test_a_sigmoid_window():
    save("a.dcm", VOILUTFunction="SIGMOID", **RESCALE, **SOFT_TISSUE)
    assert_shows(255 / (1 + np.exp(-4 * (UNITS - 40) / 400)))


def test_monochrome_1_is_inverted():
    save("a.dcm", kind="MONOCHROME1", **RESCALE, **SOFT_TISSUE)
    assert_shows(255 - through_window(40, 400))


def test_an_enhanced_file_keeps_them_in_its_groups():
    shared = item(PixelValueTransformationSequence=[item(**RESCALE)])
    frame = item(FrameVOILUTSequence=[item(**SOFT_TISSUE)])
    groups = {"SharedFunctionalGroupsSequence": [shared]}
    save(
        "a.dcm", np.stack([STORED, 0 * STORED]), PerFrameFunctionalGroupsSequence=[frame], **groups
    )
    assert_shows(through_window(40, 400))


def test_a_lookup_table_in_place_of_a_window():
    table = (np.linspace(0, 1, 4096) ** 2 * 65535).astype("<u2")
    (lookup := item(LUTDescriptor=[4096, 0, 16])).add_new("LUTData", "OW", table.tobytes())
    save("a.dcm", VOILUTSequence=[lookup])
    assert_shows(table[STORED] / 257)


def test_without_a_window_the_set_decides_and_other_files_keep_their_own():
    save("a.dcm", **RESCALE)
    assert_shows((UNITS + 1000) / 2000 * 255)
    save("b.dcm", **RESCALE, **SOFT_TISSUE)
    reading = octavegan.inspect("scans").reading()
    assert_shows(through_window(40, 400), **{f"data.{k}": v for k, v in reading.items()})


def test_colour():
    values = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
    save("a.dcm", values, "RGB")
    assert_shows(values)


def test_damage_is_named():
    save("a.dcm")
    Path("scans/cut.dcm").write_bytes(Path("scans/a.dcm").read_bytes()[:-100])
    Path("scans/stub.dcm").write_bytes(bytes(128) + b"DICM" + bytes(400))
    skipped = octavegan.inspect("scans").manifest.skipped
    assert [skip["path"] for skip in skipped] == ["cut.dcm", "stub.dcm"]


def test_the_missing_extra_is_named_and_not_remembered(photos, monkeypatch):
    save("a.dcm")
    with monkeypatch.context() as without:
        without.setattr(dicom, "find_spec", lambda name: None)
        with pytest.raises(InputError, match=r"a\.dcm.*\[dicom\]"):
            octavegan.inspect("scans")
        Path("scans/a.dcm").rename(photos / "a.dcm")
        assert len(octavegan.inspect(photos).pixels) == 12
    assert len(octavegan.inspect(photos).pixels) == 13

"""TIFFs from sensors and microscopes: deep, signed, or of many bands."""

import math
from typing import IO, Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from octavegan.config import Size
from octavegan.data.decoding.deep import FULL_16_BITS, DeepImage, Samples
from octavegan.data.decoding.reading import Range

MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# A deep file's palette is only how ImageJ tints its one band.
GREYS = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.PALETTE)
COLOURS = dict.fromkeys(GREYS, 1) | {PHOTOMETRIC.RGB: 3}
NEARLY_OPAQUE = 0.9
MOST_BANDS_AS_COLUMNS = 16


def opened(file: IO[bytes], chosen: tuple[int, ...] | None) -> DeepImage | None:
    """None for an ordinary picture, which is Pillow's. `chosen` bands count from 1."""
    tiff = tifffile.TiffFile(file, _multifile=False)
    if not tiff.series:
        raise ValueError("the TIFF is cut short, or holds no image")
    series = tiff.series[0]
    page: Any = series.keyframe
    if page.photometric not in COLOURS:
        return None
    size, bands = Size(page.imagewidth, page.imagelength), page.samplesperpixel
    pages, extra = [0], bands - COLOURS[page.photometric]
    # tifffile.imwrite stores an array [H, W, 5] as H pages, 5 pixels wide.
    as_columns = series.axes == "QYX" and size.width <= MOST_BANDS_AS_COLUMNS < size.height
    if as_columns := as_columns and len(series) > MOST_BANDS_AS_COLUMNS:
        size, bands = Size(size.height, len(series)), size.width
    elif bands == 1 and "C" in series.axes and len(series) <= len(tiff.pages):
        first = tuple(slice(None) if axis == "C" else 0 for axis in series.axes[:-2])
        pages = np.arange(math.prod(series.shape[:-2])).reshape(series.shape[:-2])[first].tolist()
        bands = len(pages)
    # Photoshop's further channels are saved selections.
    is_photoshop = "ImageResources" in page.tags
    has_data_bands = bands > page.samplesperpixel or (
        extra > 0 and not is_photoshop and bool(chosen or extra > 1 or 0 in page.extrasamples)
    )
    if page.dtype in (np.uint8, np.bool_) and not has_data_bands:
        return None

    def read() -> Samples:
        if as_columns:
            values = series.asarray()
        elif len(pages) > 1:
            values = np.moveaxis(series.asarray(key=pages, maxworkers=1), 0, -1)
        else:  # [planes, depth, H, W, interleaved]
            planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
            values = np.moveaxis(planes, 0, -1).reshape(size.height, size.width, bands)
        if values.dtype.kind == "c":
            raise ValueError("its values are complex: save their magnitude")
        return _samples(values, page, chosen if has_data_bands else None, is_photoshop)

    orientation = int(page.tags.valueof("Orientation", 1))
    several = not as_columns and max(len(series), len(tiff.series)) > len(pages)
    return DeepImage(size, read, bands, page.iccprofile, orientation, several)


def _samples(
    values: np.ndarray, page: Any, chosen: tuple[int, ...] | None, is_photoshop: bool
) -> Samples:
    count, alpha = values.shape[2], None
    used = list(range(count))
    if chosen:
        if max(chosen) > count:
            raise ValueError(f"it has {count} bands, and data.bands asks for band {max(chosen)}")
        used = [band - 1 for band in chosen]
    else:
        for band, kind in enumerate(page.extrasamples, count - len(page.extrasamples)):
            plane = values[..., band]
            if alpha is None and _is_alpha(plane, kind):
                alpha = plane
            if plane is alpha or is_photoshop or plane.min() == plane.max():
                used.remove(band)
    if len(used) > 3:
        raise ValueError(
            f"it has {count} bands: choose those for red, green and blue, "
            "as in --set data.bands=1,2,3"
        )
    values = values if used == list(range(count)) else values[..., used]
    return Samples(
        values,
        alpha,
        _stated_range(page),
        no_data=page.nodata if "GDAL_NODATA" in page.tags else None,
        is_colour=page.photometric == PHOTOMETRIC.RGB and not chosen,
        inverted=page.photometric == PHOTOMETRIC.MINISWHITE,
        premultiplied=EXTRASAMPLE.ASSOCALPHA in page.extrasamples,
    )


def _is_alpha(plane: np.ndarray, kind: int) -> bool:
    """Writers call any fourth band alpha, near infrared too. True alpha is opaque somewhere."""
    opaque = 1 if plane.dtype.kind == "f" else np.iinfo(plane.dtype).max
    is_opaque = bool(NEARLY_OPAQUE * opaque <= plane.max() <= opaque)
    return kind == EXTRASAMPLE.ASSOCALPHA or (kind == EXTRASAMPLE.UNASSALPHA and is_opaque)


def _stated_range(page: Any) -> Range | None:
    if page.dtype.kind == "u" and page.bitspersample not in (16, 32, 64):
        return 0, 2**page.bitspersample - 1
    return FULL_16_BITS if page.dtype == np.uint16 and page.iccprofile else None

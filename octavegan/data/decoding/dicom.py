"""DICOM images, through their rescale and their window."""

from importlib.util import find_spec
from typing import IO, Any

import numpy as np

from octavegan.config import Size
from octavegan.data.decoding.deep import DeepImage, Samples
from octavegan.data.decoding.reading import Range

MAGIC_AT, MAGIC = 128, b"DICM"
# Enhanced CT and MR files keep the rescale and the window here, for all frames or for each.
GROUPS = ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")
TRANSFORMS = ("PixelValueTransformationSequence", "FrameVOILUTSequence")
BEYOND_ANY_WINDOW = np.array([-(2**30), 2**30])


def opened(file: IO[bytes], window: tuple[float, float] | None) -> DeepImage:
    """A `window`, as centre and width, replaces the file's own."""
    if not find_spec("pydicom"):
        raise ImportError('DICOM needs the dicom extra: pip install ".[dicom]"')
    import pydicom

    header = pydicom.dcmread(file, stop_before_pixels=True)
    if not (header.get("Columns") and header.get("Rows")):
        raise ValueError("a DICOM file that holds no image")

    def read() -> Samples:
        file.seek(0)
        return _samples(pydicom.dcmread(file), window)

    several = int(header.get("NumberOfFrames") or 1) > 1
    return DeepImage(Size(header.Columns, header.Rows), read, is_animated=several)


def _samples(dataset: Any, window: tuple[float, float] | None) -> Samples:
    from pydicom.pixels import processing
    from pydicom.pixels.utils import pixel_array

    try:
        stored = pixel_array(dataset, index=0)
    except RuntimeError:  # of its plugins, which may be missing
        syntax = dataset.file_meta.TransferSyntaxUID.name
        raise ImportError(
            f"its {syntax} is damaged, or needs a decoder: "
            'pip install python-gdcm, or else "pylibjpeg[all]"'
        ) from None
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = processing.apply_color_lut(stored, dataset)[..., :3]
        return Samples(colours, range=(0, np.iinfo(colours.dtype).max))
    if stored.ndim == 3 or dataset.BitsAllocated == 1:
        return Samples(np.atleast_3d(stored), range=(0, 2**dataset.BitsStored - 1))

    for group in (dataset[name][0] for name in GROUPS if dataset.get(name)):
        for name in filter(group.get, TRANSFORMS):
            dataset.update(group[name][0])
    if window:
        dataset.WindowCenter, dataset.WindowWidth = window
    values, stated, padding = processing.apply_modality_lut(stored, dataset), None, None
    if dataset.get("WindowCenter") is not None and dataset.get("WindowWidth"):
        values, stated = _windowed(values, dataset)
    elif dataset.get("VOILUTSequence"):
        entries, first, bits = (lookup := dataset.VOILUTSequence[0]).LUTDescriptor
        # pydicom keeps its indices in the type of the table's entries, where they may wrap.
        lookup.LUTDescriptor = [entries, first, 16]
        indices = values.astype(np.int64).clip(first, first + (entries or 2**16) - 1)
        values, stated = processing.apply_voi(indices, dataset), (0, 2**bits - 1)
    elif isinstance(outside := dataset.get("PixelPaddingValue"), int):
        padding = processing.apply_modality_lut(np.array([outside]), dataset).item()
    inverted = dataset.PhotometricInterpretation == "MONOCHROME1"
    return Samples(values[..., None], range=stated, no_data=padding, inverted=inverted)


def _windowed(values: np.ndarray, dataset: Any) -> tuple[np.ndarray, Range]:
    from pydicom.pixels.processing import apply_windowing

    centre, width = (float(np.ravel(x)[0]) for x in (dataset.WindowCenter, dataset.WindowWidth))
    if width > 1 and dataset.get("VOILUTFunction", "LINEAR") == "LINEAR":
        return values, (centre - width / 2, centre + width / 2 - 1)  # scaling applies it
    black, white = apply_windowing(BEYOND_ANY_WINDOW, dataset).tolist()
    return apply_windowing(values, dataset), (black, white)

"""Colour profiles, and conversion from them to sRGB."""

import io
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import imagecodecs
import numpy as np
from PIL import ImageCms

# By their numbers in ITU-T H.273: the x and y of red, green and blue. All have D65 as white.
BT_709 = 1
PRIMARIES = {
    BT_709: (0.64, 0.33, 0.30, 0.60, 0.15, 0.06),
    9: (0.708, 0.292, 0.170, 0.797, 0.131, 0.046),  # BT.2020
    12: (0.680, 0.320, 0.265, 0.690, 0.150, 0.060),  # Display P3
}
D65 = (0.3127, 0.3290)
HDR_WHITE_NITS, HLG_WHITE = 203, 0.75  # of paper, by ITU-R BT.2408; highlights above are clipped


@lru_cache(maxsize=64)
def to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        return ImageCms.buildTransform(
            io.BytesIO(profile),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            flags=ImageCms.Flags.NOCACHE,  # the transform is shared between threads
        )
    except ImageCms.PyCMSError:
        return None


def _srgb(signal: np.ndarray) -> np.ndarray:
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _pq(signal: np.ndarray) -> np.ndarray:
    root = signal ** (1 / 78.84375)
    share = (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578)
    return 10_000 * share / HDR_WHITE_NITS


def _hlg(signal: np.ndarray) -> np.ndarray:
    both = np.append(signal, HLG_WHITE)
    bright = (np.exp((both - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(both <= 0.5, both**2 / 3, bright)
    return (scene[:-1] / scene[-1]) ** 1.2


# From signal to linear light. Viewers show the other curves of ordinary pictures as sRGB's.
CURVES: dict[int, Callable[[np.ndarray], np.ndarray]] = {8: np.copy, 16: _pq, 18: _hlg}


def nclx_profile(nclx: Mapping[str, Any]) -> bytes | None:
    """A HEIC may name its colour space by numbers. None if they mean sRGB."""
    primaries = nclx["color_primaries"] if nclx["color_primaries"] in PRIMARIES else BT_709
    transfer = nclx["transfer_characteristics"]
    return _profile(primaries, transfer) if primaries != BT_709 or transfer in CURVES else None


@lru_cache
def _profile(primaries: int, transfer: int) -> bytes:
    linear = CURVES.get(transfer, _srgb)(np.linspace(0, 1, 256)).clip(0, 1)
    curve = (65535 * linear).round().astype(np.uint16)
    xyy = np.c_[np.reshape(PRIMARIES[primaries], (3, 2)), np.ones(3)].ravel().tolist()
    return imagecodecs.cms_profile(
        "rgb", whitepoint=(*D65, 1), primaries=xyy, transferfunction=curve
    )

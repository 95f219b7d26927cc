"""Images that are already pixels: arrays, `.npy` and `.npz` files, and torch Datasets."""

import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from octavegan.data.decode import Payload
from octavegan.data.source import Source, SourceSettings, numbered, planes_last
from octavegan.errors import InputError

IMAGE_KEYS = ("images", "x_train", "x", "X", "data", "arr_0")
LABEL_KEYS = ("labels", "y_train", "y", "Y", "arr_1")


def in_memory(data: Any, settings: SourceSettings) -> Source:
    if hasattr(data, "shape") and hasattr(data, "dtype"):
        return from_array(as_array(data))
    if hasattr(data, "__len__") and hasattr(data, "__getitem__"):
        return from_dataset(data, settings.classes)
    raise InputError(
        f"Cannot read images from a {type(data).__name__}. "
        "Give a path, an array, or a Dataset that has a length."
    )


def from_file(path: Path, labelled: bool) -> Source:
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return from_array(loaded)
        with loaded:
            keys = [key for key in IMAGE_KEYS if key in loaded] or loaded.files
            if not keys or (keys[0] not in IMAGE_KEYS and len(keys) > 1):
                raise InputError(f"{path} holds the arrays {keys}. Name the right one 'images'.")
            source = from_array(loaded[keys[0]])
            labels = next((loaded[key] for key in LABEL_KEYS if labelled and key in loaded), None)
            return replace(source, classes=_classes(labels, source), split_by_labels=True)
    except InputError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{path} is damaged, or holds pickled objects. Save plain arrays with numpy.save."
        ) from None
    except MemoryError:
        raise InputError(
            f"{path} claims an array that does not fit in memory. A .npy file may be of any size."
        ) from None


def from_array(images: np.ndarray) -> Source:
    # [H, W, 3] is one colour picture, not H grey ones three pixels wide.
    if (
        images.ndim not in (3, 4)
        or 0 in images.shape[1:]
        or (images.ndim == 3 and images.shape[-1] <= 4)
    ):
        raise InputError(f"The array's shape is {images.shape}. Make it [N, H, W, C] or [N, H, W].")
    return numbered(len(images), lambda index: _pixels(images[index]))


def _classes(labels: np.ndarray | None, source: Source) -> Sequence[str | None]:
    if labels is None:
        return source.classes
    if labels.size != len(source.names):
        raise InputError(
            f"There are {len(source.names)} images and labels of shape {labels.shape}. "
            "Give one label per image."
        )
    return [str(label) for label in labels.ravel().tolist()]


def from_dataset(dataset: Any, labelled: bool) -> Source:
    """`dataset[i]` is an image or an (image, label) pair, as in torchvision."""

    def read(index: int) -> Payload:
        item = dataset[index]
        image = item[0] if isinstance(item, tuple | list) else item
        if isinstance(image, str | Path):
            raise InputError("The items are paths, not images. Give the folder that holds them.")
        return payload_of(image)

    def class_of(index: int) -> str:
        item = dataset[index]
        if not isinstance(item, tuple | list) or len(item) < 2:
            raise InputError("With classes, each item of a Dataset must be (image, label).")
        label = as_array(item[1]).item()
        names = getattr(dataset, "classes", None)
        return str(names[label] if names and isinstance(label, int) else label)

    count = len(dataset)
    return numbered(count, read, [class_of(index) for index in range(count)] if labelled else [])


def payload_of(image: Any) -> Payload:
    return image if isinstance(image, Image.Image) else _pixels(as_array(image))


def as_array(value: Any) -> np.ndarray:
    if not isinstance(value, Tensor):
        return np.asarray(value)
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)


def _pixels(image: np.ndarray) -> np.ndarray:
    """uint8 [H, W, C], from either order of axes, and from floats in [0, 1] too."""
    if image.ndim == 2:
        image = image[..., None]
    if image.ndim == 3 and image.shape[-1] > 4:
        image = planes_last(image)
    if image.ndim != 3 or not 1 <= image.shape[-1] <= 4:
        raise InputError("Each image must be [H, W, C] or [C, H, W], with 1 to 4 channels.")
    if image.dtype == np.uint8:
        return image
    if image.dtype.kind != "f" or not (image.min() >= 0 and image.max() <= 1):
        raise InputError(
            f"An image is {image.dtype}, from {image.min():g} to {image.max():g}. "
            "Give uint8, or floats from 0 to 1 without normalisation."
        )
    return (image * 255).round().astype(np.uint8)

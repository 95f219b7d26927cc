"""Images that are handed over in Python: arrays, lists, and torch or Hugging Face data sets."""

import bisect
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import ConcatDataset, Subset

from octavegan.data.decoding.decode import Payload, Unusable, is_transient
from octavegan.data.sources import splits
from octavegan.data.sources.labels import (
    IMAGE_COLUMNS,
    LABEL_COLUMNS,
    TOO_FEW,
    Names,
    NoLabels,
    class_name,
    class_names,
    column_among,
    no_label_column,
    numbered_names,
    with_labels,
)
from octavegan.data.sources.source import Source, SourceSettings, numbered, planes_last
from octavegan.errors import InputError, first_line

UNUSED_FIRST = (
    "no image has the label {}, {!r}: if the labels count from 1, every name is off by one"
)


def in_memory(data: Any, settings: SourceSettings) -> Source:
    if settings.labels:
        raise InputError("`labels` lists files, and this data has none. Give (images, labels).")
    if settings.split:
        raise InputError('data.split is for files. Pass the split itself, such as data["test"].')
    if hasattr(data, "iloc"):  # pandas indexes by name
        data = data.to_dict("records") if data.ndim == 2 else data.tolist()
    if isinstance(data, Mapping):
        return _from_mapping(data, settings)
    if hasattr(data, "shape") and hasattr(data, "dtype"):
        return from_array(as_array(data))
    if not _is_indexable(data):
        raise InputError(
            f"Cannot read images from a {type(data).__name__}. "
            "Give a path, an array, or a Dataset that has a length."
        )
    if isinstance(data, tuple | list) and _are_images_and_labels(data):
        source = in_memory(data[0], SourceSettings())
        return with_labels(source, lambda: class_names(data[1], len(data[0])), settings.classes)
    return _from_items(data, settings)


def _is_indexable(data: Any) -> bool:
    return hasattr(data, "__len__") and hasattr(data, "__getitem__")


def _are_images_and_labels(data: tuple[Any, ...] | list[Any]) -> bool:
    """Rather than two images, or two (image, label) pairs."""

    def is_image(item: Any) -> bool:
        return isinstance(item, Image.Image) or getattr(item, "ndim", 0) >= 2

    if len(data) != 2 or any(isinstance(part, Mapping | str | bytes) for part in data):
        return False
    if not all(_is_indexable(part) and len(part) for part in data):
        return False
    images, labels = (next(iter(part)) for part in data)
    return (is_image(images) or isinstance(images, bytes)) and not is_image(labels)


def _from_mapping(data: Mapping[str, Any], settings: SourceSettings) -> Source:
    """Of splits, as `datasets.load_dataset` gives, or of columns."""
    by_split = {splits.SPELLINGS.get(key): key for key in data}
    if any(by_split):
        used = by_split.get("train") or next(iter(data))
        source = in_memory(data[used], settings)
        if others := [key for key in data if key != used]:
            remark = f"split used: {used}; left out: {', '.join(others)}"
            return replace(source, remarks=[remark])
        return source
    images = data[_image_column(data, settings)]

    def find() -> list[str | None]:
        if not (column := column_among(data, LABEL_COLUMNS, settings.label_column)):
            raise NoLabels(no_label_column("the dict", data))
        return class_names(data[column], len(images))

    return with_labels(in_memory(images, SourceSettings()), find, settings.classes)


def _image_column(row: Mapping[str, Any], settings: SourceSettings) -> str:
    pictures = [name for name, value in row.items() if _is_file(value)]
    usual = [*IMAGE_COLUMNS, *(pictures if len(pictures) == 1 else ())]
    if column := column_among(row, usual, settings.image_column):
        return column
    raise InputError(
        f"Cannot tell which key of the dict holds the images: {', '.join(map(str, row))}. "
        "Call it 'image', or name it with the setting data.image_column."
    )


def _is_file(value: Any) -> bool:
    return isinstance(value, Image.Image) or (
        isinstance(value, Mapping) and value.keys() - {"path"} == {"bytes"}
    )


def _from_items(data: Any, settings: SourceSettings) -> Source:
    """`data[i]` is an image, an (image, label) pair or a dict.

    Getting an item may decode it, so its label is noted when its image is read.
    """
    stored, names_by_origin = _undecoded(data), dict[int, dict[str | None, Names]]()
    classes: list[str | None] = [None] * len(data)
    remarks: list[str] = []
    usable = True

    def split(item: Any, names: dict[str | None, Names]) -> tuple[Any, Any, Names]:
        if isinstance(item, Mapping) and not _is_file(item):
            named = [key for key in names if key] if len(names) == 2 else []
            column = column_among(item, [*LABEL_COLUMNS, *named], settings.label_column)
            if settings.classes and not column:
                raise InputError(no_label_column("the dicts", item))
            image = item[_image_column(item, settings)]
            return image, item.get(column), names.get(column, names[None])
        if isinstance(item, tuple | list) and len(item) > 1:
            return item[0], item[1], names[None]
        if settings.classes:
            raise InputError("With classes, each item of a Dataset must be (image, label).")
        return item[0] if isinstance(item, tuple | list) else item, None, {}

    def picture(index: int) -> tuple[Payload, Any, Names]:
        if id(origin := _origin(data, index)) not in names_by_origin:
            names_by_origin[id(origin)] = _class_names_of(origin)
        try:
            image, label, known = split(stored[index], names := names_by_origin[id(origin)])
            if _is_file(image) and isinstance(image, Mapping) and not image["bytes"]:
                if Path(image["path"]).is_file():
                    return Path(image["path"]), label, known
                image = split(data[index], names)[0]  # only the library opens a path into a zip
        except OSError as error:
            raise Unusable(first_line(error), is_transient(error)) from None
        if image is None:
            raise Unusable("the item holds no image")
        if isinstance(image, str | os.PathLike):
            raise InputError("The items are paths, not images. Give the folder that holds them.")
        return payload_of(image), label, known

    def read(index: int) -> Payload:
        nonlocal usable
        payload, label, known = picture(index)
        if settings.first_rules and settings.classes:
            label = as_array(label).item()
            classes[index] = str(
                known[label] if isinstance(label, int) and label in known else label
            )
            return payload
        try:
            classes[index] = class_name(label, known) if usable else None
        except InputError:
            if settings.classes:
                raise
            usable, classes[:] = False, [None] * len(classes)
        if settings.classes and known and index == len(classes) - 1:
            first = known[min(known)]
            remarks[:] = [] if first in classes else [UNUSED_FIRST.format(min(known), first)]
        if settings.classes and classes[index] is None:
            raise Unusable("it has no label")
        return payload

    source = replace(numbered(len(data), read, classes), no_labels=TOO_FEW)
    return replace(source, stand_in=lambda index: picture(index)[0], remarks=remarks)


def _features(data: Any) -> Mapping[str, Any]:
    """How a `datasets.Dataset` describes its columns."""
    return data.features if hasattr(data, "cast_column") else {}


def _undecoded(data: Any) -> Any:
    """A `datasets.Dataset` that gives its files, to be decoded as those of a folder are."""
    files = {name: kind for name, kind in _features(data).items() if hasattr(kind, "decode")}
    if not files or data.format["type"] == "custom":  # a transform expects them decoded
        return data
    data = data.with_format(None)
    for name, kind in files.items():
        data = data.cast_column(name, replace(kind, decode=False))
    return data


def _origin(data: Any, index: int) -> Any:
    """The data set that an item comes from. Each of those that were joined has its own numbers."""
    if isinstance(data, Subset):
        return _origin(data.dataset, int(data.indices[index]))
    if isinstance(data, ConcatDataset):
        part = bisect.bisect(data.cumulative_sizes, index)
        return _origin(data.datasets[part], index - [0, *data.cumulative_sizes][part])
    return data


def _class_names_of(data: Any) -> dict[str | None, Names]:
    """By column, and under None those of the whole data set."""
    numbers, listed = getattr(data, "class_to_idx", None), getattr(data, "classes", None)
    if isinstance(numbers, Mapping) and (listed is None or set(numbers) == set(listed)):
        listed = {number: name for name, number in numbers.items()}
    named = {name: kind.names for name, kind in _features(data).items() if hasattr(kind, "names")}
    whole: Any = listed if _is_indexable(listed) else ()
    return {column: numbered_names(names) for column, names in [(None, whole), *named.items()]}


def from_array(images: np.ndarray) -> Source:
    # [H, W, 3] is one colour picture, not H grey ones three pixels wide.
    if (
        images.ndim not in (3, 4)
        or 0 in images.shape[1:]
        or (images.ndim == 3 and images.shape[-1] <= 4)
    ):
        raise InputError(f"The array's shape is {images.shape}. Make it [N, H, W, C] or [N, H, W].")
    return numbered(len(images), lambda index: _pixels(images[index]))


def payload_of(image: Any) -> Payload:
    if isinstance(image, Mapping) and image.get("bytes"):  # as the hub stores a file
        return image["bytes"]
    return image if isinstance(image, Image.Image | bytes) else _pixels(as_array(image))


def as_array(value: Any) -> np.ndarray:
    if not isinstance(value, Tensor):
        return np.asarray(value)
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)


def _pixels(image: np.ndarray) -> np.ndarray:
    """[H, W, C], from either order of axes. Floats from 0 to 1 become uint8."""
    if image.ndim == 2:
        image = image[..., None]
    if image.ndim == 3 and image.shape[-1] > 4:
        image = planes_last(image)
    if image.ndim != 3 or not 1 <= image.shape[-1] <= 4:
        raise InputError("Each image must be [H, W, C] or [C, H, W], with 1 to 4 channels.")
    if image.dtype == np.uint8 or image.dtype.str[1:] in ("u2", "i2"):  # scaled with the whole set
        return image
    if image.dtype.kind not in "biuf":
        raise InputError(f"An image holds {image.dtype}, not numbers. Give uint8.")
    if not (image.min() >= 0 and image.max() <= 1):
        raise InputError(
            f"An image is {image.dtype}, from {image.min():g} to {image.max():g}. "
            "Give uint8, 16-bit integers, or floats from 0 to 1 without normalisation."
        )
    return (image * 255).round().astype(np.uint8)

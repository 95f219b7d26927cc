"""`.npy` and `.npz` files."""

import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from octavegan.data.sources import splits
from octavegan.data.sources.arrays import from_array
from octavegan.data.sources.labels import (
    IMAGE_COLUMNS,
    LABEL_COLUMNS,
    NoLabels,
    class_names,
    column_among,
    no_label_column,
    numbered_names,
    with_labels,
)
from octavegan.data.sources.source import Source, SourceSettings, joined, numbers
from octavegan.errors import InputError

IMAGE_KEYS = ("images", "x_train", "x", "X", "data", "arr_0")
LABEL_KEYS = ("labels", "y_train", "y", "Y", "arr_1")
NAME_KEYS = ("classes", "class_names", "label_names")
SCORE_KEYS = ("mu", "sigma", "mean", "cov", "features", "feats", "activations", "embeddings")
NOT_SCORES = (
    "The statistics or features that another scoring tool saved cannot stand for images, "
    "since they depend on its network and its resizing. Give the images themselves."
)

Arrays = Mapping[str, np.ndarray]


def read(path: Path, settings: SourceSettings) -> Source:
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            splits.choose([], settings.split)
            return _images(path, loaded, settings)
        with loaded:
            if settings.first_rules and (source := _by_first_rules(path, loaded, settings)):
                return source
            return _from_npz(path, loaded, settings)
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


def _images(path: Path, array: np.ndarray, settings: SourceSettings) -> Source:
    try:
        if array.shape[2:] == (1, 1) and array.shape[1] > 4 and not settings.first_rules:
            raise InputError(f"The array's shape is {array.shape}, as that of pooled features is.")
        source = from_array(array)
        if source.names:
            source.read(0)
    except InputError as error:
        advice = f" {NOT_SCORES}" if array.dtype.kind == "f" else ""
        raise InputError(f"Cannot read {path}. {error}{advice}") from None
    return source


def _by_first_rules(path: Path, arrays: Arrays, settings: SourceSettings) -> Source | None:
    """The labels are named as Python prints them."""
    keys = [key for key in IMAGE_KEYS if key in arrays] or list(arrays)
    if not keys or (keys[0] not in IMAGE_KEYS and len(keys) > 1):
        return None
    source = _images(path, arrays[keys[0]], settings)
    labels = next((arrays[key] for key in LABEL_KEYS if settings.classes and key in arrays), None)
    if labels is not None:
        if labels.size != len(source.names):
            return None
        source = replace(source, classes=[str(label) for label in labels.ravel().tolist()])
    return replace(source, split_by_labels=True)


def _from_npz(path: Path, arrays: Arrays, settings: SourceSettings) -> Source:
    """Its keys may hold a split, as x_train and test_images do."""
    keys: dict[str | None, dict[str, str]] = {}  # by split, then by the rest of the key
    for key in arrays:
        split, rest = splits.split_in(key)
        keys.setdefault(split, {})[rest or "images"] = key
    usual = [*IMAGE_COLUMNS, "imgs", "data", "arr_0"]
    rests = [rest for own in keys.values() for rest in own]
    if not (column := column_among(rests, usual, settings.image_column)):
        stacks = {
            rest
            for own in keys.values()
            for rest, key in own.items()
            if not column_among([key], SCORE_KEYS) and arrays[key].ndim > 2
        }
        if len(stacks) != 1:
            remedy = "Name the right one 'images'." if stacks else NOT_SCORES
            raise InputError(f"{path} holds the arrays {list(arrays)}. {remedy}")
        column = stacks.pop()
    images = {split: own[column] for split, own in keys.items() if column in own}
    if None in images and not settings.split:  # the whole set, beside its parts
        images = {None: images[None]}
    chosen, remarks = splits.choose(images, settings.split)
    used = [split for split in (*chosen, None) if split in images][: len(chosen) or 1]
    parts = {split: _images(path, arrays[images[split]], settings) for split in used}
    if len(parts) > 1:
        parts = {s: replace(p, names=numbers(len(p.names), str(s))) for s, p in parts.items()}

    def labels_of(split: str | None) -> list[str | None]:
        own = keys[split]
        if not (rest := column_among(own, [*LABEL_COLUMNS, "arr_1"], settings.label_column)):
            raise NoLabels(no_label_column(path, arrays))
        try:
            key = column_among(arrays, NAME_KEYS)
            labels, names = arrays[own[rest]], arrays[key].ravel().tolist() if key else ()
        except ValueError:
            raise InputError(
                f"The labels in {path} are pickled objects. Save them as numbers or as text."
            ) from None
        return class_names(labels, len(parts[split].names), numbered_names(names))

    source = replace(joined(list(parts.values())), remarks=remarks)
    return with_labels(source, lambda: [c for s in parts for c in labels_of(s)], settings.classes)

"""Labels, in the forms that data sets keep them in, as the names of classes."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from octavegan.data.decoding.decode import Payload, Unusable, header
from octavegan.data.sources.source import Omitted, Source
from octavegan.errors import InputError, unknown
from octavegan.utils import console

UNLABELLED = -1
TOO_FEW = (
    f"--classes needs labels of at least two classes, and {UNLABELLED} means no label. "
    "Number the classes from 0, or drop --classes."
)
IMAGE_COLUMNS = ("images", "image", "img", "pixel_values", "jpg", "png", "webp", "x")
LABEL_COLUMNS = (
    *("label", "labels", "class", "class_name", "category"),
    *("target", "targets", "fine_label", "cls", "y"),
)

Names = Mapping[int, str]


class NoLabels(InputError):
    """The data has none. Unlike a bad label, that stops only what cannot do without them."""


def column_among(
    columns: Iterable[str], usual: Sequence[str], chosen: str | None = None
) -> str | None:
    """The `chosen` one, or else the first with a `usual` name, however that is spelled."""

    def plain(name: str) -> str:
        return "".join(filter(str.isalnum, str(name).casefold()))

    found = {plain(column): column for column in columns}
    if chosen and plain(chosen) not in found:
        raise unknown("column", chosen, map(str, found.values()))
    return next((found[n] for n in map(plain, [chosen] if chosen else usual) if n in found), None)


def numbered_names(names: Mapping[int, Any] | Iterable[Any]) -> Names:
    """Classes that share a name, as ImageNet's two cranes do, get their numbers too."""
    pairs = names.items() if isinstance(names, Mapping) else enumerate(names)
    texts = {number: _text(name) for number, name in pairs}
    uses = Counter(texts.values())
    return {n: text if uses[text] == 1 else f"{text} ({n})" for n, text in texts.items()}


def class_name(label: Any, names: Names | None = None) -> str | None:
    """From a text, a whole number or a one-hot vector. None if the image is unlabelled."""
    if not isinstance(label, str | bytes | int | float | None):
        label = _scalar(label)
    if label is None or label in ("", b"", UNLABELLED):
        return None
    if isinstance(label, str | bytes):
        return _text(label)
    if not (isinstance(label, int | float) and float(label).is_integer() and label >= 0):
        raise InputError(
            f"The label {label!r} is not a class. Give names, or whole numbers from 0, "
            f"with {UNLABELLED} for an image that has none."
        )
    if not names:
        return str(label if isinstance(label, bool) else int(label))
    if int(label) not in names:
        raise InputError(
            f"The label {label!r} has no name: the data's {len(names)} classes are numbered "
            f"{min(names)} to {max(names)}. Number the labels so."
        )
    return names[int(label)]


def class_names(labels: Any, count: int, names: Names | None = None) -> list[str | None]:
    """Of `count` images, from a list or an array."""
    if len(getattr(labels, "columns", ())) > 1:  # one-hot, in pandas
        names = numbered_names(labels.columns)
    if hasattr(labels, "__array__"):
        labels = np.asarray(labels.tolist() if isinstance(labels, Tensor) else labels)
        labels = labels.ravel().tolist() if labels.size == count else np.atleast_1d(labels)
    if len(labels) != count:
        raise InputError(
            f"There are {count:,} images and {len(labels):,} labels. Give one label per image."
        )
    return [class_name(label, names) for label in labels]


def with_labels(
    source: Source, find: Callable[[], Sequence[str | None]], wanted: bool, keep_all: bool = False
) -> Source:
    """Only if labels are `wanted` are bad ones refused, and images without one left out."""
    unlabelled = replace(source, classes=[None] * len(source.names))
    try:
        classes = find()
    except NoLabels as lack:
        return replace(unlabelled, no_labels=str(lack))
    except InputError:
        if wanted:
            raise
        return replace(unlabelled, split_by_labels=True)
    source, missing = replace(source, classes=classes), classes.count(None)
    if keep_all or not missing:
        return source
    if len(set(classes) - {None}) < 2:
        return replace(source, no_labels=TOO_FEW)
    source = replace(source, split_by_labels=True)
    if not wanted:
        return source

    def read(index: int) -> Payload:
        if classes[index] is not None:
            return source.read(index)
        if source.sort and header(source.preview(index)).is_own_output:  # only files can be
            raise Omitted("made by octavegan: passed over")
        raise Unusable("it has no label")

    remark = f"{console.counted(missing, 'image')} with no label left out"
    return replace(source, read=read, stand_in=source.preview, remarks=[*source.remarks, remark])


def no_label_column(place: object, columns: Iterable[object]) -> str:
    return (
        f"There is no column of labels in {place}, only: {', '.join(map(str, columns))}. "
        "Call it 'label', or name it with --set data.label_column=NAME."
    )


def _scalar(label: Any) -> Any:
    try:
        values = np.asarray(label.tolist() if isinstance(label, Tensor) else label)
    except (ValueError, TypeError, RuntimeError):  # parts of several shapes, or on a GPU
        raise InputError(
            f"A label is a {type(label).__name__} of several things. Give one label per image."
        ) from None
    if values.size == 1:
        return values.item()
    if values.ndim == 1 and values.dtype.kind in "biuf":
        if not values.any():
            return None
        # Smoothed labels pass too.
        if values.min() >= 0 and abs(values.sum() - 1) < 0.01 and values.max() > 0.5:
            return int(values.argmax())
    shown = np.array2string(values.ravel(), threshold=12)
    raise InputError(
        f"The label {shown} is neither one class nor one-hot. Give one label per image."
    )


def _text(name: Any) -> str:
    try:
        return name.decode() if isinstance(name, bytes) else str(name)
    except UnicodeDecodeError:
        raise InputError(f"The label {name!r} is not UTF-8. Give the labels as text.") from None

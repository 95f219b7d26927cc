"""The two sides of a comparison: a model's samples or a set of images, and the reals."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from octavegan.config import Size, flatten
from octavegan.core.image_spec import ImageSpec
from octavegan.core.sampler import Sampler
from octavegan.data import cache, holdout
from octavegan.data.decoding.decode import decode
from octavegan.data.duplicates import duplicate_groups
from octavegan.data.imageset import DataSettings, ImageSet
from octavegan.errors import InputError, require_choice
from octavegan.model_io import load
from octavegan.storage import hub
from octavegan.storage.image_files import flattened
from octavegan.storage.run_dir import is_run_folder
from octavegan.utils import console
from octavegan.utils.devices import no_tf32
from octavegan.utils.files import expanded
from octavegan.utils.ops import from_pixels
from octavegan.utils.rng import derive_seed

BATCH_PIXELS = 2**19
KEPT_BYTES = 2**30  # of samples, so that several metrics need not each draw them


class ImageSource:
    """An endless or a finite row of uint8 pictures, in an order that ignores their classes."""

    available: float
    own_size: Size
    channels: int

    def __init__(self, size: Size | None) -> None:
        self.size = size or self.own_size

    def read(self, start: int, end: int) -> np.ndarray:
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        raise NotImplementedError

    def pictures(self, start: int, end: int) -> np.ndarray:
        return self._resized(self.read(start, end))

    def _resized(self, pixels: np.ndarray) -> np.ndarray:
        if self.size == self.own_size or not len(pixels):
            return pixels
        return np.stack([decode(each, self.size).pixels[..., : self.channels] for each in pixels])

    def batches(
        self, count: int, device: torch.device, title: str, start: int = 0, batch: int | None = None
    ) -> Iterator[Tensor]:
        """[N, H, W, C]. The default batch is even, and so holds whole pairs."""
        batch = batch or 2 * max(BATCH_PIXELS // (2 * math.prod(self.size)), 1)
        with console.progress_bar(title, count) as advance:
            for done in range(0, count, batch):
                pixels = self.pictures(start + done, start + min(done + batch, count))
                yield torch.tensor(pixels, device=device)
                advance(done + batch)

    def unrounded(self, count: int) -> Iterator[Tensor]:
        """Images [N, C, H, W] in about [−1, 1], as finely as they are known."""
        return map(from_pixels, self.batches(count, torch.device("cpu"), "Parzen"))


class DatasetSource(ImageSource):
    def __init__(self, dataset: ImageSet, size: Size | None = None) -> None:
        """The images that are held out are no part of the source."""
        self.dataset, self.view = dataset, dataset.view()
        rows = self.view.fixed_permutation(len(self.view))
        is_held = np.isin(rows, dataset.held_out)
        self.held_out, self.order = rows[is_held], rows[~is_held]
        self.available = len(self.order)
        self.own_size, self.channels = self.view.size, min(dataset.channels, 3)
        super().__init__(size)

    def read(self, start: int, end: int) -> np.ndarray:
        return flattened(self.view[self.order[start:end]])

    @property
    def classes(self) -> Sequence[str]:
        return self.dataset.classes

    def of_class(self, name: str) -> "DatasetSource":
        is_in = np.array([each == name for each in self.dataset.manifest.classes])
        return self._of(self.order[is_in[self.order]])

    def distinct(self, count: int) -> "DatasetSource":
        """One of each group of duplicates among its first so many."""
        firsts = duplicate_groups(self.dataset.view(self.order[:count]))
        return self._of(self.order[np.unique(firsts)])

    def _of(self, rows: np.ndarray) -> "DatasetSource":
        own = copy(self)
        own.order, own.available = rows, len(rows)
        return own

    def held_out_pictures(self, count: int) -> np.ndarray:
        return self._resized(self.view[self.held_out[:count]])

    def describe(self) -> dict[str, Any]:
        held, crop = len(self.held_out), self.dataset.settings.crop
        return {
            "source": self.dataset.settings.source or "images in memory",
            "images": len(self.order),
            "split": f"training, without {held} held out" if held else "all",
            "skipped": len(self.dataset.manifest.skipped),
            "digest": self.dataset.manifest.digest[:16],
            "preparation": f"sRGB, {self.dataset.size}"
            + (f", centre crop to {crop}" if crop else ""),
            "reading": self.dataset.reading(),
        }


class ModelSource(ImageSource):
    """Sample i is seed i's picture, when `variant` is 0 and there are no `labels` to draw from."""

    def __init__(
        self,
        model: Sampler,
        name: str,
        size: Size | None = None,
        variant: int = 0,
        labels: np.ndarray | None = None,
    ) -> None:
        self.model, self.name, self.variant, self.labels = model, name, variant, labels
        self.available, self.own_size, self.channels = math.inf, model.size, min(model.channels, 3)
        self._kept: dict[int, np.ndarray] = {}  # by block
        super().__init__(size)

    @property
    def classes(self) -> Sequence[str]:
        return self.model.classes

    def of_class(self, name: str) -> "ModelSource":
        labels = np.array([self.classes.index(name)])
        return ModelSource(self.model, self.name, self.size, self.variant, labels)

    def inputs(self, seeds: range) -> tuple[Tensor, Tensor]:
        noise = self.model.draw(seeds, self.variant)
        if self.labels is None:
            return noise, self.model.labels(seeds, None)
        picks = [derive_seed("label", self.variant, seed) % len(self.labels) for seed in seeds]
        return noise, torch.from_numpy(self.labels[picks])

    def read(self, start: int, end: int) -> np.ndarray:
        step = self.model.batch_size()
        blocks = [self._block(index, step) for index in range(start // step, -(-end // step))]
        return np.concatenate(blocks)[start % step :][: end - start]

    @torch.no_grad()
    def unrounded(self, count: int) -> Iterator[Tensor]:
        if self.size != self.own_size:
            yield from super().unrounded(count)
            return
        for start in range(0, count, step := self.model.batch_size()):
            inputs = self.inputs(range(start, min(start + step, count)))
            with no_tf32():
                images = self.model(*(tensor.to(self.model.device) for tensor in inputs))
            yield images[:, :3]

    def _block(self, index: int, step: int) -> np.ndarray:
        if (pixels := self._kept.get(index)) is None:
            inputs = self.inputs(range(index * step, (index + 1) * step))
            pixels = flattened(self.model.render(*inputs))
            if len(self._kept) * pixels.nbytes >= KEPT_BYTES:
                self._kept.popitem()  # the newest, so that the next metric finds the first ones
            self._kept[index] = pixels
        return pixels

    def describe(self) -> dict[str, Any]:
        return {"model": self.name, "classes": len(self.model.classes)}


@dataclass(frozen=True)
class Pair:
    fakes: ModelSource | DatasetSource
    reals: DatasetSource


def open_model(model: object, device: torch.device) -> tuple[Sampler, str] | None:
    """The model and its name, or None if these are images."""
    if isinstance(model, Sampler):
        return model, "a model in memory"
    if isinstance(model, str | os.PathLike):
        path = expanded(model)
        if path.suffix.lower() == ".safetensors" or is_run_folder(path) or hub.is_address(model):
            return load(model, device.type), str(path)
    return None


def prepared_like(spec: ImageSpec, data: object, **changes: object) -> ImageSet:
    """As a model's own training images were, with their labels if it has classes and so do they."""
    if spec.classes:
        with suppress(InputError):  # any other fault shows again below
            return cache.prepare_any(data, spec.data_settings(**changes | {"classes": True}))
    return cache.prepare_any(data, spec.data_settings(**changes))


def reals_for(
    model: Sampler, data: object, size: Size | None = None, **changes: object
) -> DatasetSource:
    """Transparency is compared on white."""
    spec = model.image_spec
    dataset = own = prepared_like(spec, data, **changes, channels=min(model.channels, 3))
    if spec.held_out and model.channels == 4:
        own = prepared_like(spec, data, **changes)
    held = holdout.found(own, spec.held_out)
    if len(held) + 2 > len(own.pixels):  # with little else, they are a test set of their own
        held = []
    return DatasetSource(holdout.holding(dataset, held), size)


def open_pair(
    first: object,
    data: object,
    size: Size | None,
    device: torch.device,
    seed: int | None = None,
    settings: Mapping[str, object] | None = None,
) -> Pair:
    """With a `seed`, a model's classes come at random, as often as the reals have them."""
    changes = _reading_of_reals(settings or {})
    if opened := open_model(first, device):
        model, name = opened
        pair = model_pair(model, name, reals_for(model, data, size, **changes), seed)
    else:
        size = size or min(map(cache.own_size, (first, data)), key=math.prod)
        plain = DataSettings(size=size, channels=3)
        sets = [
            cache.prepare_any(first, plain),
            cache.prepare_any(data, plain.with_overrides(changes)),
        ]
        if all(dataset.manifest.grey for dataset in sets):
            sets = [replace(dataset, pixels=dataset.pixels[..., :1]) for dataset in sets]
        pair = Pair(*map(DatasetSource, sets))
    for side in (pair.fakes, pair.reals):
        if isinstance(side, DatasetSource) and side.dataset.manifest.skipped:
            console.say("\n".join(side.dataset.describe()))
    return pair


def model_pair(model: Sampler, name: str, reals: DatasetSource, seed: int | None) -> Pair:
    labels = None if seed is None else _labels_like(reals.dataset, model)
    return Pair(ModelSource(model, name, reals.size, seed or 0, labels), reals)


def _reading_of_reals(settings: Mapping[str, object]) -> dict[str, Any]:
    own = {"source", "classes", "size", "max_size", "crop", "channels", "mirror", "holdout"}
    known, changes = [f"data.{name}" for name in DataSettings.model_fields if name not in own], {}
    for name, value in flatten(settings).items():
        require_choice("setting of the reals", name, known)
        is_path = name == "data.labels"
        changes[name.removeprefix("data.")] = (
            str(expanded(str(value)).resolve()) if is_path else value
        )
    return changes


def _labels_like(reals: ImageSet, model: Sampler) -> np.ndarray:
    """Each real's label, if the model knows them all. Otherwise each class once."""
    index: dict[str | None, int] = {name: label for label, name in enumerate(model.classes)}
    if index.keys() >= set(reals.manifest.classes):
        return np.array([index[name] for name in reals.manifest.classes])
    if model.classes:
        console.say("The reals do not have the model's classes, so it draws each equally often.")
    return np.arange(max(len(model.classes), 1))

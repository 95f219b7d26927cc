"""Ways to look into a model: level by level, or from a given small image."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from octavegan.core.latent import Seed, rendering_of, some_of
from octavegan.core.sampler import Level, Sampler
from octavegan.data.single import AnyImage, pixels_of, side_of
from octavegan.data.sources.arrays import as_array
from octavegan.errors import InputError
from octavegan.inference.models import AnyModel, opened
from octavegan.methods.lapgan.sampler import LAPGANSampler
from octavegan.pyramids import size_of
from octavegan.storage.image_files import MAX_PIXELS
from octavegan.utils.arguments import checked
from octavegan.utils.devices import no_tf32
from octavegan.utils.ops import from_pixels, to_pixels

Columns = dict[str, np.ndarray]
"""By caption, one uint8 picture [N, H, W, C] for each row. Sizes differ between columns."""

RESIDUAL_GAIN = 2  # or fine detail would hardly show on its grey
FEWER_ROWS = "Ask for fewer seeds or --draws."


@checked
def levels(
    model: AnyModel, seeds: Iterable[Seed], *, draws: int = 1, class_name: str | None = None
) -> Columns:
    """Each seed's picture, built up scale by scale.

    With several `draws`, a seed has that many rows, which share only their coarse start.
    """
    model, seeds = opened(model), some_of(seeds)
    require_unedited(seeds)
    if draws < 1:
        raise InputError(f"{draws} draws are impossible. Use 1 or more.")
    if draws > 1 and model.latent_size == model.noise_size:
        raise InputError(
            "This model draws its whole picture from one latent, so every draw from one start "
            "would be the same. Drop --draws."
        )
    return columns_of(model, _drawn(model, seeds, draws, class_name), len(seeds) * draws, True)


def require_unedited(seeds: Iterable[Seed]) -> None:
    if any(rendering_of(seed) != (1, None) for seed in seeds):
        raise InputError(
            "Levels are shown without truncation or mixing, and that latent has one of them. "
            "Give a seed or a projected latent."
        )


def _drawn(
    model: Sampler, seeds: list[Seed], draws: int, class_name: str | None
) -> Iterator[tuple[Tensor, Tensor]]:
    """A batch of rows at a time. Row i is draw i % draws of seed i // draws."""
    rows, batch, split = len(seeds) * draws, model.batch_size(), model.latent_size
    for start in range(0, rows, batch):
        own = range(start, min(start + batch, rows))
        some, first = [seeds[row // draws] for row in own], start // draws
        firsts = model.draw(seeds[first : own[-1] // draws + 1])
        noise = firsts[[row // draws - first for row in own]]
        for offset, row in enumerate(own[:draws]):
            if variant := row % draws:
                noise[offset::draws, split:] = model.draw(some[offset::draws], variant)[:, split:]
        yield noise, model.labels(some, class_name)


@checked
def refine(
    model: AnyModel,
    image: AnyImage | Tensor,
    *,
    seeds: Iterable[Seed] = (0,),
    start: int | None = None,
    class_name: str | None = None,
) -> np.ndarray:
    """A small image carried up a LAPGAN's pyramid, once per seed: uint8 [N, H, W, C].

    `start` is the short side of the level where it enters; by default, the largest that it fills.
    """
    model, seeds = opened(model), some_of(seeds)
    if not isinstance(model, LAPGANSampler) or len(model.sizes) == 1:
        raise InputError("Only a LAPGAN refines images. Train one with --preset lapgan.")
    if model.classes and class_name is None:
        raise InputError(f"Say what the image shows, with --class: {', '.join(model.classes)}.")
    image = as_array(image) if isinstance(image, Tensor) else image
    coarse, pictures = _entering(model, image, start), []
    for noise, labels in model.batches(seeds, class_name):
        with torch.no_grad(), no_tf32():
            top = model.levels(noise, labels, coarse.expand(len(noise), -1, -1, -1))[-1]
        pictures.append(to_pixels(top.images).cpu().numpy())
    return np.concatenate(pictures)


def _entering(model: LAPGANSampler, image: AnyImage, start: int | None) -> Tensor:
    """The user's image at the size of the level where it enters, [1, C, H, W]."""
    sizes = {min(size): size for size in model.sizes[:-1]}
    if start is not None and start not in sizes:
        raise InputError(f"--start {start} is no level to refine from. Choose from: {list(sizes)}.")
    side = side_of(image)
    start = start or max((s for s in sizes if s <= side), default=min(sizes))
    pixels = pixels_of(image, model.image_spec.data_settings(size=sizes[start], crop=None))
    return from_pixels(torch.tensor(pixels[None], device=model.device))


@torch.no_grad()
def columns_of(
    model: Sampler, batches: Iterable[tuple[Tensor, Tensor]], rows: int, parts: bool
) -> Columns:
    """Every level of each noise; with `parts`, also the two terms of a level that is a sum."""
    columns: Columns = {}
    done = 0
    for noise, labels in batches:
        with no_tf32():
            found = model.levels(noise.to(model.device), labels.to(model.device))
        batch = {
            caption: to_pixels(images).cpu().numpy()
            for level in found
            for caption, images in _captioned(level, parts).items()
        }
        columns = columns or _room_for(batch, rows)
        for caption, pictures in batch.items():
            columns[caption][done : done + len(noise)] = pictures
        done += len(noise)
    return columns


def _room_for(batch: Columns, rows: int) -> Columns:
    if rows * sum(pictures[0, ..., 0].size for pictures in batch.values()) > MAX_PIXELS:
        raise InputError(
            f"{rows:,} rows come to over {MAX_PIXELS // 10**6} megapixels. {FEWER_ROWS}"
        )
    return {caption: np.empty((rows, *p.shape[1:]), np.uint8) for caption, p in batch.items()}


def _captioned(level: Level, parts: bool) -> dict[str, Tensor]:
    size = size_of(level.images)
    if level.upsampled is None or not parts:
        return {level.name or str(size): level.images}
    return {
        f"{size} upsampled": level.upsampled,
        f"{size} residual": RESIDUAL_GAIN * (level.images - level.upsampled),
        str(size): level.images,
    }

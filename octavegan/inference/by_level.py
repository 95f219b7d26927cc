"""Ways to look into a model: level by level, or from a given small image."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from octavegan.core.latent import Seed, some_of
from octavegan.core.sampler import Level, Sampler
from octavegan.data.single import AnyImage, pixels_of, side_of
from octavegan.errors import InputError
from octavegan.methods.lapgan.sampler import LAPGANSampler
from octavegan.pyramids import size_of
from octavegan.utils.devices import no_tf32
from octavegan.utils.ops import from_pixels, to_pixels

Columns = dict[str, np.ndarray]
"""By caption, one uint8 picture [N, H, W, C] for each row. Sizes differ between columns."""

RESIDUAL_GAIN = 2  # or fine detail would hardly show on its grey


def levels(
    model: Sampler, seeds: Iterable[Seed], *, draws: int = 1, class_name: str | None = None
) -> Columns:
    """Each seed's picture, built up scale by scale.

    With several `draws`, a seed has that many rows, which share only their coarse start.
    """
    seeds = some_of(seeds)
    if draws < 1:
        raise InputError(f"{draws} draws are impossible. Use 1 or more.")
    if draws > 1 and model.latent_size == model.noise_size:
        raise InputError(
            "This model draws its whole picture from one latent, so every draw from one start "
            "would be the same. Drop --draws."
        )
    noise = torch.stack([model.draw(seeds, variant) for variant in range(draws)], 1)
    noise[:, :, : model.latent_size] = noise[:, :1, : model.latent_size].clone()
    labels = model.labels(seeds, class_name).repeat_interleave(draws)
    return columns_of(model, [(noise.flatten(0, 1), labels)], parts=True)


def refine(
    model: Sampler,
    image: AnyImage,
    *,
    seeds: Iterable[Seed] = (0,),
    start: int | None = None,
    class_name: str | None = None,
) -> np.ndarray:
    """A small image carried up a LAPGAN's pyramid, once per seed: uint8 [N, H, W, C].

    `start` is the short side of the level where it enters; by default, the largest that it fills.
    """
    seeds = some_of(seeds)
    if not isinstance(model, LAPGANSampler) or len(model.sizes) == 1:
        raise InputError("Only a LAPGAN refines images. Train one with --preset lapgan.")
    if model.classes and class_name is None:
        raise InputError(f"Say what the image shows, with --class: {', '.join(model.classes)}.")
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
def columns_of(model: Sampler, batches: Iterable[tuple[Tensor, Tensor]], parts: bool) -> Columns:
    """Every level of each noise; with `parts`, also the two terms of a level that is a sum."""
    columns: dict[str, list[Tensor]] = {}
    for noise, labels in batches:
        batch = model.batch_size()
        for some in zip(noise.split(batch), labels.split(batch), strict=True):
            with no_tf32():
                found = model.levels(*(tensor.to(model.device) for tensor in some))
            for level in found:
                for caption, images in _captioned(level, parts).items():
                    columns.setdefault(caption, []).append(to_pixels(images).cpu())
    return {caption: torch.cat(pictures).numpy() for caption, pictures in columns.items()}


def _captioned(level: Level, parts: bool) -> dict[str, Tensor]:
    size = size_of(level.images)
    if level.upsampled is None or not parts:
        return {level.name or str(size): level.images}
    return {
        f"{size} upsampled": level.upsampled,
        f"{size} residual": RESIDUAL_GAIN * (level.images - level.upsampled),
        str(size): level.images,
    }

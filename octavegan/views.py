"""Ways to look into a model: level by level, along a walk, or from a given small image."""

import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from octavegan.data.decode import Payload, Unusable, decode, pillow_limits, short_side
from octavegan.errors import InputError
from octavegan.hardware import exact_kernels
from octavegan.ops import from_pixels, to_pixels
from octavegan.pyramids import size_of
from octavegan.sampler import Level, PyramidSampler, Sampler

Columns = dict[str, np.ndarray]
"""By caption, one uint8 picture [N, H, W, C] for each row. Sizes differ between columns."""

MAX_FRAMES = 100_000
RESIDUAL_GAIN = 2  # or fine detail would hardly show on its grey


def levels(
    model: Sampler, seeds: Iterable[int], *, draws: int = 1, class_name: str | None = None
) -> Columns:
    """Each seed's picture, built up scale by scale.

    With several `draws`, a seed has that many rows, which share only their coarse start.
    """
    seeds = _listed(seeds)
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


def interpolate(
    model: Sampler,
    seeds: Iterable[int],
    *,
    frames: int = 8,
    loop: bool = False,
    class_name: str | None = None,
) -> np.ndarray:
    """A walk through the seeds' pictures, in `frames` steps from each to the next: [N, H, W, C].

    It ends on the last seed, or with `loop` one step short of the first.
    """
    steps = walk(model, seeds, frames, loop, class_name)
    return np.concatenate([model.render(*batch) for batch in steps])


def walk(
    model: Sampler, seeds: Iterable[int], frames: int, loop: bool, class_name: str | None
) -> Iterator[tuple[Tensor, Tensor]]:
    """Batches of noise and labels. The first seed gives all the finer noise, and the class."""
    seeds = _listed(seeds)
    if len(seeds) < 2:
        raise InputError("A walk needs at least two seeds, such as --seeds 1,2,3.")
    count = frames * len(seeds) if loop else frames * (len(seeds) - 1) + 1
    if frames < 1 or count > MAX_FRAMES:
        raise InputError(f"A walk has 1 to {MAX_FRAMES:,} frames in all. Change --frames.")
    label, first = model.labels(seeds[:1], class_name), model.draw(seeds[:1])
    latents = torch.cat([model.draw([seed])[:, : model.latent_size].clone() for seed in seeds])

    def batch(steps: Tensor) -> tuple[Tensor, Tensor]:
        leg, share = steps // frames, (steps % frames / frames)[:, None]
        noise = first.repeat(len(steps), 1)
        noise[:, : model.latent_size] = model.between(
            latents[leg], latents[(leg + 1) % len(seeds)], share
        )
        return noise, label.expand(len(steps))

    return map(batch, torch.arange(count).split(model.batch_size()))


def refine(
    model: Sampler,
    image: str | os.PathLike[str] | np.ndarray | Image.Image,
    *,
    seeds: Iterable[int] = (0,),
    start: int | None = None,
    class_name: str | None = None,
) -> np.ndarray:
    """A small image carried up a LAPGAN's pyramid, once per seed: uint8 [N, H, W, C].

    `start` is the short side of the level where it enters; by default, the largest that it fills.
    """
    seeds = _listed(seeds)
    if not isinstance(model, PyramidSampler) or len(model.sizes) == 1:
        raise InputError("Only a LAPGAN refines images. Train one with --preset lapgan.")
    if model.classes and class_name is None:
        raise InputError(f"Say what the image shows, with --class: {', '.join(model.classes)}.")
    labels, coarse = model.labels(seeds, class_name), _entering(model, image, start)
    pictures = []
    for first in range(0, len(seeds), batch := model.batch_size()):
        noise = model.draw(seeds[first : first + batch]).to(model.device)
        some = labels[first : first + batch].to(model.device)
        with torch.no_grad(), exact_kernels():
            top = model.levels(noise, some, coarse.expand(len(noise), -1, -1, -1))[-1]
        pictures.append(to_pixels(top.images).cpu().numpy())
    return np.concatenate(pictures)


def _entering(model: PyramidSampler, image: object, start: int | None) -> Tensor:
    """The user's image at the size of the level where it enters, [1, C, H, W]."""
    sizes = {min(size): size for size in model.sizes[:-1]}
    if start is not None and start not in sizes:
        raise InputError(f"--start {start} is no level to refine from. Choose from: {list(sizes)}.")
    payload = _payload(image)
    try:
        with pillow_limits():
            side = short_side(payload)
            start = start or max((s for s in sizes if s <= side), default=min(sizes))
            pixels = decode(payload, sizes[start], model.channels).pixels
    except Unusable as reason:
        name = payload if isinstance(payload, Path) else "the image"
        raise InputError(f"Cannot read {name}: {reason}. Give an image such as a PNG.") from None
    return from_pixels(torch.tensor(pixels[None, ..., : model.channels], device=model.device))


def _payload(image: object) -> Payload:
    if isinstance(image, str | os.PathLike):
        return Path(image).expanduser()
    if isinstance(image, Image.Image):
        return image
    pixels = np.atleast_3d(np.asarray(image))
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] > 4:
        raise InputError("Give the image as a path, a PIL image, or a uint8 array [H, W, C].")
    return pixels


@torch.no_grad()
def columns_of(model: Sampler, batches: Iterable[tuple[Tensor, Tensor]], parts: bool) -> Columns:
    """Every level of each noise; with `parts`, also the two terms of a level that is a sum."""
    columns: dict[str, list[Tensor]] = {}
    for noise, labels in batches:
        batch = model.batch_size()
        for some in zip(noise.split(batch), labels.split(batch), strict=True):
            with exact_kernels():
                found = model.levels(*(tensor.to(model.device) for tensor in some))
            for level in found:
                for caption, images in _captioned(level, parts).items():
                    columns.setdefault(caption, []).append(to_pixels(images).cpu())
    return {caption: torch.cat(pictures).numpy() for caption, pictures in columns.items()}


def _captioned(level: Level, parts: bool) -> dict[str, Tensor]:
    size = size_of(level.images)
    if level.upsampled is None or not parts:
        return {str(size): level.images}
    return {
        f"{size} upsampled": level.upsampled,
        f"{size} residual": RESIDUAL_GAIN * (level.images - level.upsampled),
        str(size): level.images,
    }


def _listed(seeds: Iterable[int]) -> Sequence[int]:
    if not isinstance(seeds, Iterable) or not (listed := list(map(operator.index, seeds))):
        raise InputError("Give a list of seeds, such as [0, 1] or range(8).")
    return listed

"""Paths from one seed's picture to the next."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Literal, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from octavegan.core.latent import Latent, Seed, listed
from octavegan.core.sampler import Sampler, nlerp
from octavegan.errors import InputError, require_choice
from octavegan.inference.models import AnyModel, opened
from octavegan.utils.arguments import checked

Scales = Literal["both", "coarse", "fine"]
MAX_FRAMES = 100_000


class Frames(NamedTuple):
    noise: Tensor
    labels: Tensor
    fine: Tensor | None  # the noise of the fine scales, if they go their own way

    def rendered(self, model: Sampler, truncation: float) -> np.ndarray:
        return model.render(self.noise, self.labels, truncation, self.fine)


@checked
def interpolate(
    model: AnyModel,
    seeds: Iterable[Seed],
    *,
    frames: int = 8,
    loop: bool = False,
    class_name: str | None = None,
    vary: Scales = "both",
    truncation: float = 1.0,
) -> np.ndarray:
    """A walk through the seeds' pictures, in `frames` steps from each to the next: [N, H, W, C].

    It ends on the last seed, or with `loop` one step short of the first.
    """
    model = opened(model)
    batches = walk(model, seeds, frames, loop, class_name, vary)
    with model.keeping_means():
        return np.concatenate([batch.rendered(model, truncation) for batch in batches])


def walk(
    model: Sampler,
    seeds: Iterable[Seed],
    frames: int,
    loop: bool,
    class_name: str | None,
    vary: str = "both",
) -> Iterator[Frames]:
    """The first seed gives the class and whatever does not vary."""
    seeds = listed(seeds)
    _check(model, seeds, frames, class_name, vary)
    label, first = model.labels(seeds[:1], class_name), model.draw(seeds[:1])
    split = model.latent_size

    def stop(seed: Seed) -> Tensor:
        noise = model.draw([seed])
        # Changing noise maps would make the picture shimmer, but a latent's are part of it.
        if vary != "fine" and not isinstance(seed, Latent):
            noise[:, split:] = first[:, split:]
        return noise

    def batch(start: Tensor, end: Tensor, share: Tensor) -> Frames:
        maps = start[:, split:].expand(len(share), -1)
        if not torch.equal(start[:, split:], end[:, split:]):
            maps = nlerp(start[:, split:], end[:, split:], share)
        labels = label.expand(len(share))
        moving = torch.cat(
            [model.interpolate_latents(start[:, :split], end[:, :split], share, labels), maps], 1
        )
        still = first.expand_as(moving)
        if vary == "fine":
            return Frames(still, labels, moving)
        return Frames(moving, labels, still if vary == "coarse" else None)

    def batches() -> Iterator[Frames]:
        for leg, ends in enumerate(pairwise(map(stop, seeds + seeds[:1] if loop else seeds))):
            arrives = not loop and leg == len(seeds) - 2
            for steps in torch.arange(frames + 1 if arrives else frames).split(model.batch_size()):
                yield batch(*ends, steps[:, None] / frames)

    return batches()


def _check(
    model: Sampler, seeds: list[Seed], frames: int, class_name: str | None, vary: str
) -> None:
    if len(seeds) < 2:
        raise InputError("A walk needs at least two seeds, such as --seeds 1,2,3.")
    if not 1 <= frames <= MAX_FRAMES / len(seeds):
        raise InputError(f"A walk has 1 to {MAX_FRAMES:,} frames in all. Change --frames.")
    require_choice("--vary", vary, get_args(Scales))
    if vary != "both" and model.latent_size == model.noise_size:
        raise InputError("This model draws all its scales from one latent. Drop --vary.")
    latents = [seed for seed in seeds[1:] if isinstance(seed, Latent)]
    if len(model.labels(seeds[:1] + latents, class_name).unique()) > 1:
        raise InputError("A walk stays in one class, and these latents differ. Give --class.")

"""Paths from one seed's picture to the next."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Literal, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from octavegan.core.latent import Latent, Seed, listed, rendering_of
from octavegan.core.sampler import Sampler, eased, nlerp
from octavegan.core.samples import Samples
from octavegan.errors import InputError, require_choice
from octavegan.inference.grids import Layout
from octavegan.inference.models import AnyModel, opened
from octavegan.storage.image_files import scaled
from octavegan.utils.arguments import checked
from octavegan.utils.ops import to_pixels

Scales = Literal["both", "coarse", "fine"]
MAX_FRAMES = 100_000


class Inputs(NamedTuple):
    noise: Tensor
    labels: Tensor
    fine: Tensor | None  # the noise of the fine scales, if they go their own way
    truncation: float  # a latent's own
    style: Latent | None


class Frames(NamedTuple):
    """A batch of one leg. Class, truncation and style have no halfway that all generators know.

    If the two ends differ in those, the moving latent is drawn each way, and one dissolves
    into the other.
    """

    leaving: Inputs
    arriving: Inputs | None
    share: Tensor  # [N, 1]

    def rendered(self, model: Sampler, truncation: float) -> np.ndarray:
        def images(inputs: Inputs) -> Tensor:
            return model.render_float(inputs.noise, inputs.labels, truncation, *inputs[2:])

        drawn = images(self.leaving)
        if self.arriving:
            drawn = drawn.lerp(images(self.arriving), eased(self.share).to(drawn)[..., None, None])
        return to_pixels(drawn).cpu().numpy()

    def nearer(self) -> tuple[Tensor, Tensor]:
        """Each frame's noise and label, in the class of the nearer end."""
        a, b, is_late = self.leaving, self.arriving or self.leaving, self.share > 0.5
        return b.noise.where(is_late, a.noise), b.labels.where(is_late[:, 0], a.labels)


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
    scale: int = 1,
) -> Samples:
    """A walk through the seeds' pictures, in `frames` steps from each to the next: [N, H, W, C].

    It ends on the last seed, or with `loop` one step short of the first.
    """
    model, layout = opened(model), Layout(scale=scale)
    batches = walk(model, seeds, frames, loop, class_name, vary)
    with model.keeping_means():
        pictures = np.concatenate([batch.rendered(model, truncation) for batch in batches])
    return Samples.of(scaled(pictures, layout.scale))


def walk(
    model: Sampler,
    seeds: Iterable[Seed],
    frames: int,
    loop: bool,
    class_name: str | None,
    vary: str = "both",
) -> Iterator[Frames]:
    """With `vary`, the first seed gives the class and the scales that are held."""
    seeds = listed(seeds)
    _check(model, seeds, frames, class_name, vary)
    first, split = model.latent(seeds[0], class_name), model.latent_size
    class_name = class_name if vary == "both" else first.class_name

    def inputs(start: Latent, end: Latent, share: Tensor, like: Latent) -> Inputs:
        a, b, labels = start.noise[None], end.noise[None], model.labels([like]).expand(len(share))
        ends = model.labels([start, end])
        latents = model.interpolate_latents(a[:, :split], b[:, :split], share, ends, labels)
        # Noise maps drift over the whole leg at their usual strength: no flicker, and no fading.
        moving = torch.cat([latents, nlerp(a[:, split:], b[:, split:], share)], 1)
        still = first.noise.expand_as(moving)
        if vary == "fine":
            return Inputs(still, labels, moving, *rendering_of(first))
        return Inputs(moving, labels, still if vary == "coarse" else None, *rendering_of(like))

    def batch(start: Latent, end: Latent, share: Tensor) -> Frames:
        alike = start.class_name == end.class_name and rendering_of(start) == rendering_of(end)
        arriving = None if alike else inputs(start, end, share, end)
        return Frames(inputs(start, end, share, start), arriving, share)

    def batches() -> Iterator[Frames]:
        stops = (model.latent(seed, class_name) for seed in (seeds + seeds[:1] if loop else seeds))
        for leg, ends in enumerate(pairwise(stops)):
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
    if vary == "both":
        return
    if not model.can_mix:
        raise InputError("This model draws all its scales from one latent. Drop --vary.")
    if any(isinstance(seed, Latent) and seed.style for seed in seeds):
        raise InputError("A mixed latent has its fine scales from another picture. Drop --vary.")
    latents = [seed for seed in seeds[1:] if isinstance(seed, Latent)]
    if len(model.labels(seeds[:1] + latents, class_name).unique()) > 1:
        raise InputError("--vary stays in one class, and these latents differ. Give --class.")

"""Finds the noise whose picture is nearest to a given one."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from octavegan.core.latent import Latent
from octavegan.core.sampler import Sampler
from octavegan.data.single import AnyImage, pixels_of
from octavegan.data.sources.arrays import as_array
from octavegan.errors import require_range
from octavegan.inference.models import AnyModel, opened
from octavegan.pyramids import TRAINING, halvings, size_of
from octavegan.storage.marks import identity, mark_for
from octavegan.utils import console
from octavegan.utils.arguments import checked
from octavegan.utils.devices import no_tf32
from octavegan.utils.ops import from_pixels

STEPS, MAX_STEPS = 400, 100_000
# The search gets stuck in the nearest valley, so it sets out from the best few of many seeds.
CANDIDATES, STARTS, TRIAL_SHARE = 256, 8, 0.25
LEARNING_RATE = 0.3


@dataclass(frozen=True)
class Projection:
    latent: Latent
    picture: np.ndarray  # uint8 [H, W, C]
    target: np.ndarray  # the given image, as training would see it

    @property
    def psnr(self) -> float:
        """In dB. Higher is nearer."""
        error = np.mean((self.picture.astype(float) - self.target) ** 2)
        return 10 * math.log10(255**2 / error) if error else math.inf


@checked
def project(
    model: AnyModel,
    image: AnyImage | Tensor,
    *,
    steps: int = STEPS,
    class_name: str | None = None,
    on_step: Callable[[int], object] | None = None,
) -> Projection:
    """Without a `class_name`, the class is searched for too. `on_step` is told the steps done."""
    require_range("--steps", steps, 1, MAX_STEPS)
    model, image = opened(model), as_array(image) if isinstance(image, Tensor) else image
    pixels = pixels_of(image, model.image_spec.data_settings())
    target = from_pixels(torch.tensor(pixels[None], device=model.device))

    progress = nullcontext(on_step) if on_step else console.progress_bar("Projecting", steps)
    with no_tf32(), progress as advance:
        search, trial = _Search(model, target, advance), int(TRIAL_SHARE * steps)
        noise, labels = search.best_seeds(class_name)
        # Noise maps come last, or they would patch up a latent that is wrong.
        noise = search.descend(noise, labels, trial, rough=True)
        best = search.errors(noise, labels, rough=False).argmin(keepdim=True)
        noise = search.descend(noise[best], labels[best], steps - trial, rough=False)
    its_class = model.classes[labels[best]] if model.classes else None
    latent = Latent(noise[0].cpu(), its_class, mark=mark_of(model, image, steps, class_name))
    return Projection(latent, model.sample([latent])[0], pixels)


def mark_of(model: Sampler, image: object, steps: int, class_name: str | None) -> str:
    return mark_for("project", identity(model.path), identity(image), steps, class_name)


@dataclass
class _Search:
    model: Sampler
    target: Tensor  # [1, C, H, W]
    advance: Callable[[int], object]
    steps_done: int = 0

    def errors(self, noise: Tensor, labels: Tensor, rough: bool = True) -> Tensor:
        """Squared differences [N]. `rough` adds coarse scales, which pull shapes into place."""
        gaps = self.model(noise, labels) - self.target
        # Beyond black or white, a picture is clipped to just what the target shows.
        gaps = gaps * ((self.target.abs() < 1) | (gaps * self.target < 0))
        levels = TRAINING.gaussian(gaps, halvings(size_of(gaps), 4)) if rough else [gaps]
        return torch.stack([level.square().mean((1, 2, 3)) for level in levels]).mean(0)

    @torch.no_grad()
    def best_seeds(self, class_name: str | None) -> tuple[Tensor, Tensor]:
        model, batch = self.model, self.model.batch_size()
        seeds = range(max(CANDIDATES, len(model.classes)))
        drawn, classes = model.batches(seeds, class_name), model.labels(seeds, class_name).unique()
        kept: list[Tensor] = []  # errors, noise and labels
        for some in chain(drawn, model.projection_starts(self.target, classes.to(model.device))):
            found = [self.errors(*some), *some]
            joined = [torch.cat(pair) for pair in zip(kept, found, strict=True)] if kept else found
            best = joined[0].argsort(stable=True)[: min(STARTS, 2 * batch)]
            kept = [part[best] for part in joined]
        return kept[1], kept[2]

    def descend(self, noise: Tensor, labels: Tensor, steps: int, rough: bool) -> Tensor:
        """The best of all that it passes. A `rough` search leaves the noise maps alone."""
        best, least = noise, noise.new_tensor(torch.inf)
        noise, split = noise.clone().requires_grad_(), self.model.latent_size
        adam = torch.optim.Adam([noise])
        for step in range(steps):
            with torch.enable_grad():
                errors = self.errors(noise, labels, rough)
                # The logarithm keeps gradients far above Adam's ε as the error vanishes.
                (gradient,) = torch.autograd.grad((errors + 1e-8).log().sum(), noise)
            best = torch.where((errors < least)[:, None], noise.detach(), best)
            least = errors.detach().clamp(max=least)
            if rough:
                gradient[:, split:] = 0
            # Up from zero and down again, so that it first explores the valley that it is in.
            rate = LEARNING_RATE * math.sin(math.pi * ((step + 1) / (steps + 1)) ** 0.5) ** 2
            with torch.no_grad():
                noise.grad, adam.param_groups[0]["lr"] = gradient, rate
                adam.step()
                for part in noise.tensor_split([split], 1):
                    # No longer than drawn noise can be, or the model is led where it never trained.
                    part.renorm_(2, 0, part.shape[1] ** 0.5 + 2)
            self.steps_done += 1
            self.advance(self.steps_done)
        return best

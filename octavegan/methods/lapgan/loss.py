"""LAPGAN's loss at one level: the non-saturating one, added up by `GANLoss.d_loss` and `g_loss`.

G refines the enlarged coarse version of a real image, never a sample of the level before, so the
levels train apart. D sees that sum, and any class.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from octavegan.config import Size
from octavegan.core.plan import Inputs, RandomSpec, Update
from octavegan.losses.gan_loss import GANLoss
from octavegan.methods.lapgan.networks import Discriminator, Generator, Standardizer
from octavegan.pyramids import Pyramid

CHANCE_LOSS = 0.7  # the authors' rounding of log 2


@dataclass(frozen=True, kw_only=True)
class LAPGANLoss(GANLoss):
    G: Generator
    D: Discriminator
    standardiser: Standardizer
    pyramid: Pyramid
    sizes: Sequence[Size]  # from the base up to the size that the reals arrive in
    level: int
    pause_margin: float

    def run(self, inputs: Inputs, trains_g: bool, rows: int) -> Iterator[Update]:
        """A graph cannot branch, so a net pauses by having its loss multiplied by zero."""
        seen: dict[str, Tensor] = {}
        for losses, stats in super().run(inputs, trains_g, rows):
            if self.pause_margin:
                seen |= stats
                stats = stats | {f"loss/{net}": loss for net, loss in losses.items()}
                losses = {net: loss * (1 - seen[f"paused/{net}"]) for net, loss in losses.items()}
            yield Update(losses, stats)

    def after_d_pass(self, real_logits: Tensor, fake_logits: Tensor) -> dict[str, Tensor]:
        """The net that leads by the margin waits, but never a D that fails on reals.

        The authors' D also waits within the margin, where an untrained one can stay for good.
        """
        if not self.pause_margin:
            return {}
        on_reals, on_fakes = F.softplus(-real_logits).mean(), F.softplus(fake_logits).mean()
        g_is_ahead = on_fakes > on_reals + self.pause_margin
        d_is_ahead = (on_fakes < on_reals - self.pause_margin) & (on_reals <= CHANCE_LOSS)
        return {"paused/g": g_is_ahead.float(), "paused/d": d_is_ahead.float()}

    def get_reals(self, inputs: Inputs) -> Tensor:
        return self._reals_at(self.level, inputs)

    def run_G(self, inputs: Inputs) -> Tensor:
        upsampled = None
        if self.level:
            coarse = self._reals_at(self.level - 1, inputs)
            upsampled = self.pyramid.up(coarse, self.sizes[self.level])
        noise = 2 * inputs.random["noise"] - 1
        return self.G(noise, upsampled, inputs.labels, inputs.random, self.setup.dtype)

    def run_D(self, images: Tensor, inputs: Inputs, splits: int) -> tuple[Tensor, Tensor]:
        return self.D(images.to(self.setup.dtype), inputs.labels, inputs.random)

    def g_random_specs(self, count: int) -> dict[str, RandomSpec]:
        return _uniforms(count, {"noise": (self.G.noise_dim,), **self.G.dropout_shapes})

    def d_random_specs(self, count: int) -> dict[str, RandomSpec]:
        return _uniforms(count, self.D.dropout_shapes)

    def _reals_at(self, level: int, inputs: Inputs) -> Tensor:
        images = super().get_reals(inputs)
        return self.standardiser(self.pyramid.gaussian(images, self.sizes[level:])[0])


def _uniforms(count: int, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, RandomSpec]:
    return {name: RandomSpec("uniform", (count, *shape)) for name, shape in shapes.items()}

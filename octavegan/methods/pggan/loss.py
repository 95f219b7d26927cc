"""PGGAN's loss at one level. `GANLoss.d_loss` and `g_loss` add up its terms:

    D: D(fake) − D(real) + 10·(‖∇D(x̂)‖ − γ)²/γ² + 0.001·D(real)²        G: −D(fake)

where γ is `loss.penalty_target`, and x̂ counts as enlarged to the final size; or else LSGAN, with
adaptive noise in D. Classes add AC-GAN's cross-entropy to both.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from octavegan.core.plan import Inputs, RandomSpec
from octavegan.losses.gan_loss import GANLoss
from octavegan.methods.pggan.networks import Alpha, Discriminator, Generator, MultiplicativeNoise
from octavegan.utils.ops import blend, downsample2x, upsample2x


class AdaptiveNoise(nn.Module):
    """The strength of the noise that hampers an LSGAN discriminator once it spots fakes easily."""

    confidence: Tensor  # the running mean of D(fake), whose target is 1

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("confidence", torch.zeros(()))

    def strength(self) -> Tensor:
        return 0.2 * (self.confidence - 0.5).clamp(min=0).square()

    def update(self, fake_logits: Tensor, batch_fraction: float) -> None:
        self.confidence.lerp_(fake_logits.detach().mean().clamp(0, 1), 1 - 0.9**batch_fraction)


@dataclass(frozen=True, kw_only=True)
class PGGANLoss(GANLoss):
    """Both nets and the reals fade in by the hyperparameter `alpha`."""

    G: Generator
    D: Discriminator
    adaptive_noise: AdaptiveNoise | None
    latent: int
    level: int
    fades_in: bool
    stddev_group: int

    def get_reals(self, inputs: Inputs) -> Tensor:
        images = super().get_reals(inputs)
        if not self.fades_in:
            return images
        return blend(upsample2x(downsample2x(images)), images, inputs.hparams["alpha"])

    def run_G(self, inputs: Inputs) -> Tensor:
        z = inputs.random["z"]
        return self.G(z, inputs.labels, self.level, self._alpha(inputs), self.setup.dtype)

    def run_D(self, images: Tensor, inputs: Inputs, splits: int) -> tuple[Tensor, Tensor]:
        noise, alpha = None, self._alpha(inputs)
        if self.adaptive_noise and "gains" in inputs.random:
            noise = MultiplicativeNoise(inputs.random["gains"] * self.adaptive_noise.strength())
        group = math.gcd(self.stddev_group, len(images) // splits)  # this may be a micro-batch
        return self.D(images, self.level, alpha, self.setup.dtype, group, splits, noise)

    def after_d_pass(self, real_logits: Tensor, fake_logits: Tensor) -> dict[str, Tensor]:
        if not self.adaptive_noise:
            return {}
        self.adaptive_noise.update(fake_logits, self.batch_fraction(len(fake_logits)))
        return {"noise": self.adaptive_noise.strength()}

    def g_random_specs(self, count: int) -> dict[str, RandomSpec]:
        return {"z": RandomSpec("normal", (count, self.latent))}

    def d_random_specs(self, count: int) -> dict[str, RandomSpec]:
        normals = RandomSpec("normal", (count, self.D.noise_channels(self.level)))
        return {"gains": normals} if self.adaptive_noise else {}

    def _alpha(self, inputs: Inputs) -> Alpha:
        return inputs.hparams["alpha"] if self.fades_in else None

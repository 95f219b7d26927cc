"""The self-supervised GAN's loss. `GANLoss.d_loss` and `g_loss` add up its terms:

    D: hinge + each task's cross-entropy on reals        G: −D(fake) + the same on fakes

The tasks, rotation and patch position, are in `losses/pretext.py`. Classes add AC-GAN's
cross-entropy, with a one-hot label on z; there is no conditional batch norm or projection.
"""

from dataclasses import dataclass

from torch import Tensor, nn

from octavegan.core.plan import Inputs, RandomSpec
from octavegan.losses.gan_loss import GANLoss
from octavegan.methods.sngan.networks import Discriminator


@dataclass(frozen=True, kw_only=True)
class SNGANLoss(GANLoss):
    G: nn.Module
    D: Discriminator
    latent: int

    def run_G(self, inputs: Inputs) -> Tensor:
        return self.G(inputs.random["z"], inputs.labels, self.setup.dtype)

    def run_D(self, images: Tensor, inputs: Inputs, splits: int) -> tuple[Tensor, Tensor]:
        return self.D(images, self.setup.dtype)

    def g_random_specs(self, count: int) -> dict[str, RandomSpec]:
        return {"z": RandomSpec("normal", (count, self.latent))}

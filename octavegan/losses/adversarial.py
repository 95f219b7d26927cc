"""Adversarial losses, from the discriminator's logits [N] to one number.

A plugin's loss is a class like these. One whose `for_generator` takes `real` is relativistic.
"""

from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from octavegan import extensions
from octavegan.config import Settings
from octavegan.errors import InputError


@dataclass
class WassersteinLoss:
    """Arjovsky et al., 2017. The drift term keeps the logits of reals near 0."""

    drift_weight: float

    def for_critic(self, real: Tensor, fake: Tensor) -> Tensor:
        return (fake - real + self.drift_weight * real.square()).mean()

    def for_generator(self, fake: Tensor) -> Tensor:
        return -fake.mean()


@dataclass
class LeastSquaresLoss:
    """Mao et al., 2017, with PGGAN's targets: 0 for reals and 1 for fakes."""

    fake_weight: float

    def for_critic(self, real: Tensor, fake: Tensor) -> Tensor:
        return (real.square() + self.fake_weight * (fake - 1).square()).mean()

    def for_generator(self, fake: Tensor) -> Tensor:
        return fake.square().mean()


class HingeLoss:
    def for_critic(self, real: Tensor, fake: Tensor) -> Tensor:
        return ((1 - real).relu() + (1 + fake).relu()).mean()

    def for_generator(self, fake: Tensor) -> Tensor:
        return -fake.mean()


class NonSaturatingLoss:
    """Goodfellow et al., 2014: binary cross-entropy, over reals and fakes as one batch."""

    def for_critic(self, real: Tensor, fake: Tensor) -> Tensor:
        return (F.softplus(-real) + F.softplus(fake)).mean() / 2

    def for_generator(self, fake: Tensor) -> Tensor:
        return F.softplus(-fake).mean()


class RelativisticLoss:
    """RpGAN (Jolicoeur-Martineau, 2018): each fake against a real."""

    def for_critic(self, real: Tensor, fake: Tensor) -> Tensor:
        return F.softplus(fake - real).mean()

    def for_generator(self, fake: Tensor, real: Tensor) -> Tensor:
        return F.softplus(real - fake).mean()


class LossSettings(Settings):
    kind: str = "wgan-gp"  # a built-in one, or a registered one
    penalty_weight: NonNegativeFloat = 10.0  # wgan-gp
    penalty_target: PositiveFloat = 1.0  # wgan-gp: γ, the gradient norm that D is held to
    drift_weight: NonNegativeFloat = 0.001  # wgan-gp
    fake_weight: PositiveFloat = 0.1  # lsgan
    class_weight: NonNegativeFloat = 1.0  # the AC-GAN terms, when there are classes

    def build(self) -> Any:
        built_in = {
            "wgan-gp": WassersteinLoss(self.drift_weight),
            "lsgan": LeastSquaresLoss(self.fake_weight),
            "hinge": HingeLoss(),
            "logistic": NonSaturatingLoss(),
            "relativistic": RelativisticLoss(),
        }
        try:
            plugin = extensions.find("loss", self.kind, built_in)
        except InputError:
            if self.kind in built_in:
                return built_in[self.kind]
            raise
        if self.kind in built_in:
            raise InputError(f"The {self.kind} loss is built in. Register yours by another name.")
        return plugin()

"""Adversarial losses, as functions of the critic's scores [N]."""

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from octavegan import extensions
from octavegan.config import Settings


class LossSettings(Settings):
    kind: str = "wgan-gp"  # one of the method's own, or a registered one
    penalty_weight: NonNegativeFloat = 10.0  # wgan-gp
    penalty_target: PositiveFloat = 1.0  # wgan-gp: γ, the slope that the critic is held to
    drift_weight: NonNegativeFloat = 0.001  # wgan-gp: keeps the scores of reals near 0
    fake_weight: PositiveFloat = 0.1  # lsgan
    class_weight: NonNegativeFloat = 1.0  # the AC-GAN terms, when there are classes

    def for_critic(self, real: Tensor, fake: Tensor) -> Tensor:
        if self.kind == "lsgan":  # PGGAN's targets are 0 for reals and 1 for fakes
            return (real.square() + self.fake_weight * (fake - 1).square()).mean()
        if self.kind == "hinge":
            return ((1 - real).relu() + (1 + fake).relu()).mean()
        if self.kind == "logistic":  # binary cross-entropy, over reals and fakes as one batch
            return (F.softplus(-real) + F.softplus(fake)).mean() / 2
        if self.kind == "relativistic":  # Jolicoeur-Martineau, 2018: each fake against a real
            return F.softplus(fake - real).mean()
        if self.kind == "wgan-gp":
            return (fake - real + self.drift_weight * real.square()).mean()
        return extensions.find("loss", self.kind)().for_critic(real, fake)

    def for_generator(self, fake: Tensor, real: Tensor | float = 0.0) -> Tensor:
        if self.kind == "lsgan":
            return fake.square().mean()
        if self.kind == "logistic":
            return F.softplus(-fake).mean()
        if self.kind == "relativistic":
            return F.softplus(real - fake).mean()
        if self.kind in ("wgan-gp", "hinge"):
            return -fake.mean()
        return extensions.find("loss", self.kind)().for_generator(fake)


class AdaptiveNoise(nn.Module):
    """Multiplicative noise that hampers an LSGAN critic once it spots fakes too easily."""

    confidence: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("confidence", torch.zeros(()))

    def strength(self) -> Tensor:
        return 0.2 * (self.confidence - 0.5).clamp(min=0).square()

    def observe(self, fake_scores: Tensor) -> None:
        self.confidence.lerp_(fake_scores.detach().mean().clamp(0, 1), 0.1)

    def forward(self, normals: Tensor) -> "ChannelGains":
        return ChannelGains(normals * self.strength())


class ChannelGains:
    """Deals out one pass's noise [N, channels of all layers], a layer at a time."""

    def __init__(self, noise: Tensor) -> None:
        self.unused = noise

    def __call__(self, channels: int) -> Tensor:
        noise, self.unused = self.unused[:, :channels], self.unused[:, channels:]
        return 1 + channels**0.5 * noise

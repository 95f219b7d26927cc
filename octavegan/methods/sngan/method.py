"""The hyperparameters of the SNGAN on which the self-supervised tasks were published."""

import math
from functools import partial
from typing import Annotated, Literal

from pydantic import PositiveFloat, PositiveInt
from torch import nn

from octavegan.config import Size, between
from octavegan.core.image_spec import ImageSpec
from octavegan.core.plan import Plan, Setup, Stage
from octavegan.losses.adversarial import LossSettings
from octavegan.methods.base import (
    Decay,
    Method,
    Width,
    WidthScale,
    doublings,
    param_groups,
    scaled_width,
)
from octavegan.methods.ema import ema_copy, update_sampler_bn
from octavegan.methods.plain_sampler import PlainSampler, PluginGenerator
from octavegan.methods.sngan.loss import SNGANLoss
from octavegan.methods.sngan.networks import Discriminator, Generator, sn_linear

SMALL_SIDE = 32  # up to here the nets have one width throughout; above, widths double inwards
MAX_WIDTH = 1024


class SNGAN(Method):
    SHAPE = ("latent", "width_scale", "generator")

    kind: Literal["resnet"] = "resnet"
    generator: str | None = None  # a registered one, instead
    latent: Width = 128
    width_scale: WidthScale = 1.0
    iterations: PositiveInt = 25_000
    critic_steps: Annotated[int, between(1, 100)] = 5  # per iteration
    batch: PositiveInt = 120
    lr: PositiveFloat = 0.0002
    optimizer: Literal["adam", "soap"] = "adam"
    betas: tuple[Decay, Decay] = (0.0, 0.9)
    loss: LossSettings = LossSettings(kind="hinge")

    def check_size(self, size: Size) -> None:
        if not self.generator:
            doublings(size)

    def sampler(self, spec: ImageSpec) -> PlainSampler:
        return PlainSampler(self._generator(spec), spec, self.latent)

    def plan(self, setup: Setup) -> Plan:
        spec, batch = setup.image_spec, setup.global_batch(self.batch)
        G, D = self._generator(spec), self._discriminator(spec)
        heads = self.tasks.heads(partial(sn_linear, D.score.in_features))
        sampler = PlainSampler(ema_copy(G), spec, self.latent)
        loss = SNGANLoss(
            settings=self,
            pretext=self.tasks.loss_at(spec.size, heads),
            batch=batch,
            setup=setup,
            critic_steps=self.critic_steps,
            G=G,
            D=D,
            latent=self.latent,
        )
        stage = Stage(
            name=str(spec.size),
            length=self.iterations * self.critic_steps * batch,
            groups=param_groups(
                [*D.parameters(), *loss.pretext.parameters()],
                G.parameters(),
                sampler.parameters(),
                self.optimizer,
                self.betas,
            ),
            phases=loss.phases(),
            schedule=lambda _, steps: {"lr": self.lr, "ema_decay": self.ema_decay_after(steps)},
            prepare_sampler=lambda _: update_sampler_bn(sampler, setup, batch),
        )
        nets = nn.ModuleDict({"g": G, "d": D, "tasks": heads})
        return Plan(nets=nets, sampler=sampler, stages=[stage], dtype=setup.dtype)

    def _generator(self, spec: ImageSpec) -> nn.Module:
        if self.generator:
            return PluginGenerator(self.generator, self.latent, spec)
        sizes = doublings(spec.size)
        widths = [256] * len(sizes)
        if max(spec.size) > SMALL_SIDE:
            widths = _doubling_widths(len(sizes))[::-1]
        shape = sizes[0], spec.channels, len(spec.classes)
        return Generator(self.latent, self._scaled(widths), *shape)

    def _discriminator(self, spec: ImageSpec) -> Discriminator:
        widths, pools = [128] * 4, 2
        if max(spec.size) > SMALL_SIDE:
            pools = math.ceil(math.log2(min(spec.size) / 4))  # down to 3 or 4 pixels
            widths = _doubling_widths(pools + 1)
        return Discriminator(self._scaled(widths), pools, spec.channels, len(spec.classes))

    def _scaled(self, widths: list[int]) -> list[int]:
        return [scaled_width(width, self.width_scale) for width in widths]


def _doubling_widths(count: int) -> list[int]:
    return [min(64 << index, MAX_WIDTH) for index in range(count)]

"""The spectral-norm ResNet GAN, on which the self-supervised tasks were published."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from octavegan.config import Size, between
from octavegan.methods.base import (
    Decay,
    Method,
    Setup,
    Width,
    WidthScale,
    doublings,
    groups,
    scaled_width,
    twin,
)
from octavegan.methods.plain import OwnGenerator, PlainSampler
from octavegan.nets.resnet import Discriminator, Generator, head
from octavegan.objective.game import Game
from octavegan.objective.losses import LossSettings
from octavegan.ops import from_pixels
from octavegan.optim import Adam
from octavegan.plan import Draw, Inputs, Plan, Stage
from octavegan.sampler import Pictures

SMALL_SIDE = 32  # up to here the nets have one width throughout; above, widths double inwards
MAX_WIDTH = 1024


class ResNet(Method):
    SHAPE = ("latent", "width_scale", "generator")

    kind: Literal["resnet"] = "resnet"
    generator: str | None = None  # a registered one, instead
    latent: Width = 128
    width_scale: WidthScale = 1.0
    iterations: PositiveInt = 25_000
    critic_steps: Annotated[int, between(1, 100)] = 5  # per iteration
    batch: PositiveInt = 120
    lr: PositiveFloat = 0.0002
    betas: tuple[Decay, Decay] = (0.0, 0.9)
    loss: LossSettings = LossSettings(kind="hinge")

    def check_size(self, size: Size) -> None:
        if not self.generator:
            doublings(size)

    def sampler(self, pictures: Pictures) -> PlainSampler:
        return PlainSampler(self._generator(pictures), pictures, self.latent)

    def plan(self, setup: Setup) -> Plan:
        pictures, batch = setup.pictures, setup.batch_or(self.batch)
        generator, critic = self._generator(pictures), self._critic(pictures)
        heads = self.heads(partial(head, critic.score.in_features))
        sampler = PlainSampler(twin(generator), pictures, self.latent)
        game = Game(
            players=ResNetPlayers(generator, critic, self.latent, setup.dtype),
            loss=self.loss,
            batch=batch,
            mirror=setup.mirror,
            critic_steps=self.critic_steps,
            quiz=self.tasks.quiz(pictures.size, heads),
        )
        stage = Stage(
            name=str(pictures.size),
            length=self.iterations * self.critic_steps * batch,
            groups=groups(
                [*critic.parameters(), *game.quiz.parameters()],
                list(generator.parameters()),
                list(sampler.parameters()),
                partial(Adam, betas=self.betas),
            ),
            phases=game.phases(),
            knobs=lambda progress, steps: {"lr": self.lr, "ema_decay": self.ema_decay_after(steps)},
            show=lambda progress: sampler.settle(setup, batch),
        )
        nets = nn.ModuleDict({"g": generator, "d": critic, "tasks": heads})
        return Plan(nets=nets, sampler=sampler, stages=[stage])

    def _generator(self, pictures: Pictures) -> nn.Module:
        if self.generator:
            return OwnGenerator(self.generator, self.latent, pictures)
        sizes = doublings(pictures.size)
        widths = [256] * len(sizes)
        if max(pictures.size) > SMALL_SIDE:
            widths = _doubling_widths(len(sizes))[::-1]
        shape = sizes[0], pictures.channels, len(pictures.classes)
        return Generator(self.latent, self._scaled(widths), *shape)

    def _critic(self, pictures: Pictures) -> Discriminator:
        widths, pools = [128] * 4, 2
        if max(pictures.size) > SMALL_SIDE:
            pools = math.ceil(math.log2(min(pictures.size) / 4))  # down to 3 or 4 pixels
            widths = _doubling_widths(pools + 1)
        return Discriminator(self._scaled(widths), pools, pictures.channels, len(pictures.classes))

    def _scaled(self, widths: list[int]) -> list[int]:
        return [scaled_width(width, self.width_scale) for width in widths]


def _doubling_widths(count: int) -> list[int]:
    return [min(64 << index, MAX_WIDTH) for index in range(count)]


@dataclass(frozen=True)
class ResNetPlayers:
    generator: nn.Module
    critic: Discriminator
    latent: int
    dtype: torch.dtype

    def generator_draws(self, count: int) -> dict[str, Draw]:
        return {"z": Draw("normal", (count, self.latent))}

    def critic_draws(self, count: int) -> dict[str, Draw]:
        return {}

    def reals(self, inputs: Inputs) -> Tensor:
        return from_pixels(inputs.pixels, self.dtype)

    def generate(self, inputs: Inputs) -> Tensor:
        return self.generator(inputs.draws["z"], inputs.labels, self.dtype)

    def judge(self, images: Tensor, inputs: Inputs, parts: int) -> tuple[Tensor, Tensor]:
        return self.critic(images, self.dtype)

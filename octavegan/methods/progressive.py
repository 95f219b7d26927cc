"""Progressive GAN: its settings, its growth schedule and its sampler."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal, TypeVar

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from octavegan.config import OneOrMore, Size, between
from octavegan.errors import InputError
from octavegan.methods.base import (
    Decay,
    Method,
    Setup,
    Width,
    at_level,
    doublings,
    groups,
    twin,
)
from octavegan.methods.progressive_sampler import ProgressiveSampler
from octavegan.nets.ablated import MinibatchDiscrimination
from octavegan.nets.layers import Dense
from octavegan.nets.progressive import Alpha, Discriminator, Generator, Parts
from octavegan.objective.game import Game
from octavegan.objective.losses import AdaptiveNoise, LossSettings
from octavegan.ops import blend, double_size, from_pixels, halve_size
from octavegan.optim import Adam
from octavegan.plan import Draw, Inputs, Plan, Stage
from octavegan.pyramids import SIMPLE
from octavegan.sampler import Pictures

T = TypeVar("T")
INITIALISING_IMAGES = 500


class Progressive(Method):
    """The defaults are the paper's, for 1024 px."""

    SHAPE = (
        "latent",
        "base_width",
        "max_width",
        "growing",
        *(f"parts.{p}" for p in Parts.model_fields),
    )

    kind: Literal["progressive"] = "progressive"
    latent: Width = 512
    base_width: PositiveInt = 8192  # a layer at r px has min(2·base_width/r, max_width) channels
    max_width: Width = 512
    stddev_group: NonNegativeInt = 0  # images per minibatch-stddev group; 0 is the whole batch
    phase_images: PositiveInt = 800_000  # each fade, and each stable spell but the last
    total_images: PositiveInt = 19_000_000
    # One value per level, from 4×4 up. The last serves all further levels.
    batch: OneOrMore[PositiveInt] = (16, 16, 16, 16, 16, 16, 14, 6, 3)
    lr: OneOrMore[PositiveFloat] = (0.001,)
    lr_ramp_images: NonNegativeInt = 40_000
    betas: tuple[Decay, Decay] = (0.0, 0.99)
    simultaneous: bool = False
    critic_steps: Annotated[int, between(1, 100)] = 1  # per step of the generator
    growing: bool = True
    parts: Parts = Parts()
    loss: LossSettings = LossSettings()

    def width(self, resolution: int) -> int:
        return max(min(2 * self.base_width // resolution, self.max_width), 1)

    def check_size(self, size: Size) -> None:
        doublings(size)

    def sampler(self, pictures: Pictures) -> ProgressiveSampler:
        return self._sampler(self._net(Generator, self.latent, pictures), pictures)

    def _sampler(self, generator: Generator, pictures: Pictures) -> ProgressiveSampler:
        return ProgressiveSampler(generator, pictures, self.latent, self.growing)

    def plan(self, setup: Setup) -> Plan:
        pictures, sizes = setup.pictures, doublings(setup.pictures.size)
        generator = self._net(Generator, self.latent, pictures)
        critic = self._net(Discriminator, self.width(2), pictures)
        noise = AdaptiveNoise() if self.loss.kind == "lsgan" else None
        sampler = self._sampler(twin(generator), pictures)
        heads = self.heads(partial(Dense, self.width(2), gain=1))
        nets = nn.ModuleDict({"g": generator, "d": critic, "tasks": heads})
        nets.update({"noise": noise} if noise else {})

        first = min(setup.grown, len(sizes) - 1) if self.growing else len(sizes) - 1
        _initialise_discrimination(critic, setup, sizes, first)
        stages = []
        for level, size in list(enumerate(sizes))[first:]:
            batch = setup.batch_or(at_level(self.batch, level))
            players = LevelPlayers(
                generator=generator,
                critic=critic,
                noise=noise,
                latent=self.latent,
                level=level,
                fades=self.growing and level > 0,
                stddev_group=self._group(batch, setup),
                dtype=setup.dtype,
            )
            game = Game(
                players=players,
                loss=self.loss,
                batch=batch,
                mirror=setup.mirror,
                critic_steps=self.critic_steps,
                simultaneous=self.simultaneous,
                quiz=self.tasks.quiz(size, heads),
                noise=noise,
            )
            stages.append(self._stage(players, game, sampler, setup))
        return Plan(nets=nets, sampler=sampler, stages=stages)

    def _net(self, net: type[T], vector: int, pictures: Pictures) -> T:
        sizes = doublings(pictures.size)
        widths = [self.width(4 << level) for level in range(len(sizes))]
        return net(vector, widths, sizes[0], pictures.channels, len(pictures.classes), self.parts)  # type: ignore[call-arg]

    def _group(self, batch: int, setup: Setup) -> int:
        group = min(self.stddev_group or batch, batch)
        if batch % group and setup.processes == 1:
            raise InputError(
                f"A batch of {batch} does not split into groups of method.stddev_group={group}. "
                f"Use --batch {batch + -batch % group}, or --set method.stddev_group=0."
            )
        return group

    def _stage(
        self, players: "LevelPlayers", game: Game, sampler: ProgressiveSampler, setup: Setup
    ) -> Stage:
        """A level's fade and its stable spell share one stage, and so one compilation."""
        level, last = players.level, len(players.generator.blocks) - 1
        fade = self.phase_images if players.fades and level >= setup.grown else 0
        begins = max(2 * level - 1, 0) * self.phase_images if self.growing else 0
        length = fade + self.phase_images
        if level == last:
            length = max(length, self.total_images - begins)

        def alpha(progress: float) -> float:
            return min(progress * length / fade, 1.0) if fade else 1.0

        def knobs(progress: float, steps: int) -> dict[str, float]:
            return {
                "alpha": alpha(progress),
                "lr": at_level(self.lr, level) * self._lr_ramp(begins + progress * length),
                "ema_decay": self.ema_decay_after(steps),
            }

        def show(progress: float) -> None:
            sampler.grow_to(level, alpha(progress))
            sampler.settle(setup, game.batch)

        shrink = 2 ** (last - level)
        return Stage(
            name=str(Size(sampler.size.width // shrink, sampler.size.height // shrink)),
            length=length,
            groups=groups(
                players.critic.parameters_at(level, players.fades) + game.quiz.parameters(),
                players.generator.parameters_at(level, players.fades),
                sampler.generator.parameters_at(level, players.fades),
                partial(Adam, betas=self.betas),
            ),
            phases=game.phases(),
            knobs=knobs,
            shrink=shrink,
            resets=[fade / length] if fade else [],
            show=show,
        )

    def _lr_ramp(self, images: float) -> float:
        if images >= self.lr_ramp_images:
            return 1.0
        return math.exp(-5 * (1 - images / self.lr_ramp_images) ** 2)


@torch.no_grad()
def _initialise_discrimination(
    critic: Discriminator, setup: Setup, sizes: list[Size], level: int
) -> None:
    def features(rows: Tensor) -> Tensor:
        images = from_pixels(torch.from_numpy(setup.images[rows.numpy()]))
        return critic(SIMPLE.gaussian(images, sizes[level:])[0], level, None, images.dtype, 1)[1]

    if isinstance(layer := critic.blocks[0].closeness, MinibatchDiscrimination):
        rows = torch.from_numpy(setup.images.spread(INITIALISING_IMAGES))
        layer.initialise(torch.cat(list(map(features, rows.split(20)))))


@dataclass(frozen=True, kw_only=True)
class LevelPlayers:
    """Both nets and the reals at one level, all faded by the knob `alpha`."""

    generator: Generator
    critic: Discriminator
    noise: AdaptiveNoise | None
    latent: int
    level: int
    fades: bool
    stddev_group: int
    dtype: torch.dtype

    def generator_draws(self, count: int) -> dict[str, Draw]:
        return {"z": Draw("normal", (count, self.latent))}

    def critic_draws(self, count: int) -> dict[str, Draw]:
        gains = Draw("normal", (count, self.critic.gained_channels(self.level)))
        return {"gains": gains} if self.noise else {}

    def reals(self, inputs: Inputs) -> Tensor:
        images = from_pixels(inputs.pixels, self.dtype)
        if not self.fades:
            return images
        return blend(double_size(halve_size(images)), images, inputs.knobs["alpha"])

    def generate(self, inputs: Inputs) -> Tensor:
        z, alpha = inputs.draws["z"], self._alpha(inputs)
        return self.generator(z, inputs.labels, self.level, alpha, self.dtype)

    def judge(self, images: Tensor, inputs: Inputs, parts: int) -> tuple[Tensor, Tensor]:
        alpha = self._alpha(inputs)
        gains = self.noise(inputs.draws["gains"]) if self.noise else None
        group = math.gcd(self.stddev_group, len(images) // parts)  # it may see part of a batch
        return self.critic(images, self.level, alpha, self.dtype, group, parts, gains)

    def _alpha(self, inputs: Inputs) -> Alpha:
        return inputs.knobs["alpha"] if self.fades else None

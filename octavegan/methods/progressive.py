"""Progressive GAN: its settings, its growth schedule and its sampler."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal, TypeVar

import torch
import torch.nn.functional as F
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from octavegan.config import Settings, Size
from octavegan.errors import InputError
from octavegan.nets.layers import Gains
from octavegan.nets.progressive import Discriminator, Generator
from octavegan.objective.game import Game
from octavegan.objective.losses import AdaptiveNoise, LossSettings
from octavegan.ops import blend, double_size, from_pixels, halve_size
from octavegan.optim import Adam
from octavegan.plan import Group, Inputs, Plan, Stage
from octavegan.sampler import Pictures, Sampler

MAX_START_SIDE = 16  # the dense layers grow with the start's area

T = TypeVar("T")
# One value per level, from 4×4 up. The last serves all further levels.
PerLevel = Annotated[
    tuple[T, ...],
    Field(min_length=1),
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else (value,)),
]
Decay = Annotated[float, Field(ge=0, lt=1)]
Width = Annotated[int, Field(ge=1, le=4096)]


class Progressive(Settings):
    """The defaults are the paper's, for 1024 px."""

    kind: Literal["progressive"] = "progressive"
    latent: Width = 512
    base_width: PositiveInt = 8192  # a layer at r px has min(2·base_width/r, max_width) channels
    max_width: Width = 512
    stddev_group: NonNegativeInt = 0  # images per minibatch-stddev group; 0 is the whole batch
    phase_images: PositiveInt = 800_000  # each fade, and each stable spell but the last
    total_images: PositiveInt = 19_000_000
    batch: PerLevel[PositiveInt] = (16, 16, 16, 16, 16, 16, 14, 6, 3)
    lr: PerLevel[PositiveFloat] = (0.001,)
    lr_ramp_images: NonNegativeInt = 40_000
    betas: tuple[Decay, Decay] = (0.0, 0.99)
    ema_decay: Decay = 0.999
    ema_ramp: Decay = 0.05  # caps the half-life at this share of the stage's steps so far; 0 is off
    simultaneous: bool = False
    loss: LossSettings = LossSettings()

    def width(self, resolution: int) -> int:
        return max(min(2 * self.base_width // resolution, self.max_width), 1)

    def check_size(self, size: Size) -> None:
        _ladder(size)

    def sampler(self, pictures: Pictures) -> "ProgressiveSampler":
        return ProgressiveSampler(
            self._net(Generator, self.latent, pictures), pictures, self.latent
        )

    def plan(
        self, pictures: Pictures, *, batch: int | None, mirror: bool, dtype: torch.dtype
    ) -> Plan:
        """`batch` replaces the per-level batches; convolutions run in `dtype`."""
        generator = self._net(Generator, self.latent, pictures)
        critic = self._net(Discriminator, self.width(2), pictures)
        noise = AdaptiveNoise() if self.loss.kind == "lsgan" else None
        nets = nn.ModuleDict({"g": generator, "d": critic} | ({"noise": noise} if noise else {}))
        sampler = self.sampler(pictures)
        sampler.generator.load_state_dict(generator.state_dict())

        stages = []
        for level in range(len(generator.blocks)):
            size = batch or _at(self.batch, level)
            players = LevelPlayers(generator, critic, self.latent, level, self._group(size), dtype)
            game = Game(
                players=players,
                loss=self.loss,
                batch=size,
                mirror=mirror,
                simultaneous=self.simultaneous,
                noise=noise,
            )
            stages.append(self._stage(players, game, sampler))
        return Plan(nets=nets, sampler=sampler, stages=stages)

    def _net(self, net: type[T], vector: int, pictures: Pictures) -> T:
        start, levels = _ladder(pictures.size)
        widths = [self.width(4 << level) for level in range(levels)]
        return net(vector, widths, start, pictures.channels, len(pictures.classes))  # type: ignore[call-arg]

    def _group(self, batch: int) -> int:
        group = min(self.stddev_group or batch, batch)
        if batch % group:
            raise InputError(
                f"A batch of {batch} does not split into groups of method.stddev_group={group}. "
                f"Use --batch {batch + -batch % group}, or --set method.stddev_group=0."
            )
        return group

    def _stage(self, players: "LevelPlayers", game: Game, sampler: "ProgressiveSampler") -> Stage:
        """A level's fade and its stable spell share one stage, and so one compilation."""
        level, last = players.level, len(players.generator.blocks) - 1
        fade = self.phase_images if level else 0
        begins = max(2 * level - 1, 0) * self.phase_images
        length = fade + self.phase_images
        if level == last:
            length = max(length, self.total_images - begins)

        def alpha(progress: float) -> float:
            return min(progress * length / fade, 1.0) if fade else 1.0

        def knobs(progress: float, steps: int) -> dict[str, float]:
            return {
                "alpha": alpha(progress),
                "lr": _at(self.lr, level) * self._lr_ramp(begins + progress * length),
                "ema_decay": self._ema_decay(steps),
            }

        adam = partial(Adam, betas=self.betas)
        shrink = 2 ** (last - level)
        return Stage(
            name=str(Size(sampler.size.width // shrink, sampler.size.height // shrink)),
            length=length,
            groups={
                "d": Group(parameters=players.critic.parameters_at(level), optimizer=adam),
                "g": Group(
                    parameters=players.generator.parameters_at(level),
                    optimizer=adam,
                    averages=sampler.generator.parameters_at(level),
                ),
            },
            phases=[game.phase()],
            knobs=knobs,
            shrink=shrink,
            resets=[fade / length] if fade else [],
            show=lambda progress: sampler.grow_to(level, alpha(progress)),
        )

    def _lr_ramp(self, images: float) -> float:
        if images >= self.lr_ramp_images:
            return 1.0
        return math.exp(-5 * (1 - images / self.lr_ramp_images) ** 2)

    def _ema_decay(self, steps: int) -> float:
        # Unramped, the average of a short stage would be mostly its new layers' random start.
        if not self.ema_ramp:
            return self.ema_decay
        return min(self.ema_decay, 0.5 ** (1 / (self.ema_ramp * (steps + 1))))


def _at(values: tuple[T, ...], level: int) -> T:
    return values[min(level, len(values) - 1)]


def _ladder(size: Size) -> tuple[Size, int]:
    """The smallest size that doubles up to `size`, and the number of levels."""
    start, levels = size, 1
    while min(start) >= 8 and start.width % 2 == start.height % 2 == 0:
        start, levels = Size(start.width // 2, start.height // 2), levels + 1
    if max(start) > MAX_START_SIDE:
        unit = 2 ** max(math.ceil(math.log2(max(size) / 8)), 0)
        near = Size(*(max(round(side / unit), 4) * unit for side in size))
        raise InputError(
            f"Progressive GAN doubles a start of 4 to {MAX_START_SIDE} pixels a side, and {size} "
            f"halves only to {start}. Use a size such as --size {near}."
        )
    return start, levels


@dataclass(frozen=True)
class LevelPlayers:
    """Both nets and the reals at one level, all faded by the knob `alpha`."""

    generator: Generator
    critic: Discriminator
    latent: int
    level: int
    stddev_group: int
    dtype: torch.dtype

    @property
    def gained_channels(self) -> int:
        return self.critic.gained_channels(self.level)

    def reals(self, inputs: Inputs) -> Tensor:
        images = from_pixels(inputs.pixels, torch.promote_types(self.dtype, torch.float32))
        if self.level == 0:
            return images
        return blend(double_size(halve_size(images)), images, inputs.knobs["alpha"])

    def generate(self, z: Tensor, inputs: Inputs) -> Tensor:
        return self.generator(z, inputs.labels, self.level, inputs.knobs["alpha"], self.dtype)

    def judge(
        self, images: Tensor, inputs: Inputs, parts: int, gains: Gains | None
    ) -> tuple[Tensor, Tensor]:
        alpha = inputs.knobs["alpha"]
        return self.critic(images, self.level, alpha, self.dtype, self.stddev_group, parts, gains)


class ProgressiveSampler(Sampler):
    """Draws at full size throughout: a model that is still growing is enlarged."""

    def __init__(self, generator: Generator, pictures: Pictures, latent: int) -> None:
        super().__init__(pictures, latent)
        self.generator = generator.requires_grad_(False)
        self.grow_to(0, 1.0)

    def grow_to(self, level: int, alpha: float) -> None:
        self.level, self.alpha = level, alpha

    def get_extra_state(self) -> Tensor:
        return torch.tensor([self.level, self.alpha], device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        self.grow_to(int(state[0]), float(state[1]))

    def forward(self, noise: Tensor, labels: Tensor) -> Tensor:
        images = self.generator(noise, labels, self.level, self.alpha, noise.dtype)
        return F.interpolate(images, (self.size.height, self.size.width), mode="nearest")

"""Progressive GAN: its settings, its growth schedule and its sampler."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeVar

import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from octavegan.config import Size
from octavegan.errors import InputError
from octavegan.methods.base import Decay, Method, OneOrMore, Setup, Width, doublings, groups
from octavegan.nets.layers import Dense
from octavegan.nets.progressive import Discriminator, Generator
from octavegan.objective.game import Game
from octavegan.objective.losses import AdaptiveNoise, LossSettings
from octavegan.ops import blend, double_size, from_pixels, halve_size
from octavegan.optim import Adam
from octavegan.plan import Draw, Inputs, Plan, Stage
from octavegan.sampler import Level, Pictures, Sampler

T = TypeVar("T")


class Progressive(Method):
    """The defaults are the paper's, for 1024 px."""

    SHAPE = ("latent", "base_width", "max_width")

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
    loss: LossSettings = LossSettings()

    def width(self, resolution: int) -> int:
        return max(min(2 * self.base_width // resolution, self.max_width), 1)

    def check_size(self, size: Size) -> None:
        super().check_size(size)
        doublings(size)

    def sampler(self, pictures: Pictures) -> "ProgressiveSampler":
        return ProgressiveSampler(
            self._net(Generator, self.latent, pictures), pictures, self.latent
        )

    def plan(self, setup: Setup) -> Plan:
        pictures = setup.pictures
        generator = self._net(Generator, self.latent, pictures)
        critic = self._net(Discriminator, self.width(2), pictures)
        noise = AdaptiveNoise() if self.loss.kind == "lsgan" else None
        sampler = self.sampler(pictures)
        sampler.generator.load_state_dict(generator.state_dict())
        heads = self.heads(partial(Dense, self.width(2), gain=1))
        nets = nn.ModuleDict({"g": generator, "d": critic, "tasks": heads})
        nets.update({"noise": noise} if noise else {})

        stages = []
        for level, size in enumerate(doublings(pictures.size)):
            batch = setup.batch or _at(self.batch, level)
            players = LevelPlayers(
                generator, critic, noise, self.latent, level, self._group(batch), setup.dtype
            )
            game = Game(
                players=players,
                loss=self.loss,
                batch=batch,
                mirror=setup.mirror,
                simultaneous=self.simultaneous,
                quiz=self.tasks.quiz(size, heads),
                noise=noise,
            )
            stages.append(self._stage(players, game, sampler, setup.grown))
        return Plan(nets=nets, sampler=sampler, stages=stages[min(setup.grown, len(stages) - 1) :])

    def _net(self, net: type[T], vector: int, pictures: Pictures) -> T:
        sizes = doublings(pictures.size)
        widths = [self.width(4 << level) for level in range(len(sizes))]
        return net(vector, widths, sizes[0], pictures.channels, len(pictures.classes))  # type: ignore[call-arg]

    def _group(self, batch: int) -> int:
        group = min(self.stddev_group or batch, batch)
        if batch % group:
            raise InputError(
                f"A batch of {batch} does not split into groups of method.stddev_group={group}. "
                f"Use --batch {batch + -batch % group}, or --set method.stddev_group=0."
            )
        return group

    def _stage(
        self, players: "LevelPlayers", game: Game, sampler: "ProgressiveSampler", grown: int
    ) -> Stage:
        """A level's fade and its stable spell share one stage, and so one compilation."""
        level, last = players.level, len(players.generator.blocks) - 1
        fade = self.phase_images if level >= max(grown, 1) else 0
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
                "ema_decay": self.ema_decay_after(steps),
            }

        shrink = 2 ** (last - level)
        return Stage(
            name=str(Size(sampler.size.width // shrink, sampler.size.height // shrink)),
            length=length,
            groups=groups(
                players.critic.parameters_at(level) + game.quiz.parameters(),
                players.generator.parameters_at(level),
                sampler.generator.parameters_at(level),
                partial(Adam, betas=self.betas),
            ),
            phases=game.phases(),
            knobs=knobs,
            shrink=shrink,
            resets=[fade / length] if fade else [],
            show=lambda progress: sampler.grow_to(level, alpha(progress)),
        )

    def _lr_ramp(self, images: float) -> float:
        if images >= self.lr_ramp_images:
            return 1.0
        return math.exp(-5 * (1 - images / self.lr_ramp_images) ** 2)


def _at(values: tuple[T, ...], level: int) -> T:
    return values[min(level, len(values) - 1)]


@dataclass(frozen=True)
class LevelPlayers:
    """Both nets and the reals at one level, all faded by the knob `alpha`."""

    generator: Generator
    critic: Discriminator
    noise: AdaptiveNoise | None
    latent: int
    level: int
    stddev_group: int
    dtype: torch.dtype

    def generator_draws(self, count: int) -> dict[str, Draw]:
        return {"z": Draw("normal", (count, self.latent))}

    def critic_draws(self, count: int) -> dict[str, Draw]:
        gains = Draw("normal", (count, self.critic.gained_channels(self.level)))
        return {"gains": gains} if self.noise else {}

    def reals(self, inputs: Inputs) -> Tensor:
        images = from_pixels(inputs.pixels, self.dtype)
        if self.level == 0:
            return images
        return blend(double_size(halve_size(images)), images, inputs.knobs["alpha"])

    def generate(self, inputs: Inputs) -> Tensor:
        z, alpha = inputs.draws["z"], inputs.knobs["alpha"]
        return self.generator(z, inputs.labels, self.level, alpha, self.dtype)

    def judge(self, images: Tensor, inputs: Inputs, parts: int) -> tuple[Tensor, Tensor]:
        alpha = inputs.knobs["alpha"]
        gains = self.noise(inputs.draws["gains"]) if self.noise else None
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
        return self._from(self._start(noise, labels))

    def truncated(self, noise: Tensor, labels: Tensor, truncation: float) -> Tensor:
        # Shortening z would do nothing, since the generator normalises it.
        return self._from(self.toward_typical(self._start, noise, labels, truncation))

    def _start(self, noise: Tensor, labels: Tensor) -> Tensor:
        return self.generator.start(noise, labels, noise.dtype)

    def _from(self, start: Tensor) -> Tensor:
        images = self.generator.grow(start, self.level, self.alpha)
        return F.interpolate(images, (self.size.height, self.size.width), mode="nearest")

    def levels(self, noise: Tensor, labels: Tensor) -> list[Level]:
        alphas = [*[1.0] * self.level, self.alpha]
        return [Level(self.generator(noise, labels, *at, noise.dtype)) for at in enumerate(alphas)]

"""LAPGAN: its settings, its ladder of sizes, and one stage of training per level."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Annotated, Literal, cast

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from octavegan.config import MAX_SIDE, OneOrMore, Size, between
from octavegan.data.view import View
from octavegan.errors import InputError
from octavegan.likelihood import level_likelihood
from octavegan.methods.base import (
    Decay,
    Method,
    Setup,
    Width,
    WidthScale,
    at_level,
    groups,
    scaled_width,
    settling_rows,
    twin,
)
from octavegan.methods.laplacian_sampler import LaplacianSampler
from octavegan.nets.laplacian import (
    BASE_WIDTHS,
    DenseDiscriminator,
    DenseGenerator,
    Discriminator,
    Generator,
    Standardiser,
    large_nets,
    small_nets,
)
from octavegan.nets.ordinary import Linear, settle
from octavegan.objective.game import Game
from octavegan.objective.losses import LossSettings
from octavegan.ops import from_pixels
from octavegan.optim import DampenedSGD
from octavegan.plan import Draw, Inputs, Judge, Plan, Stage
from octavegan.pyramids import SIMPLE, TRAINING, Pyramid
from octavegan.rng import seeded
from octavegan.sampler import Pictures

PUBLISHED_LADDERS = [(8, 14, 28), (8, 16, 32, 64, 96)]
PYRAMIDS = {"training": TRAINING, "simple": SIMPLE}
MAX_BASE_PIXELS = 128 * 128  # the dense nets grow with the base's area
STANDARDISING_PIXELS = 2**23  # read to estimate each channel's mean and spread
MIN_LR = 1e-6

Side = Annotated[int, between(2, MAX_SIDE)]
DenseWidth = Annotated[int, between(1, 16384)]


class Laplacian(Method):
    """The defaults are the paper's, for CIFAR-10 and STL-10."""

    SHAPE = ("base_side", "ladder", "pyramid", "latent", "base_widths", "refiner", "width_scale")

    kind: Literal["laplacian"] = "laplacian"
    base_side: Side = 8  # an image no larger than this is drawn by the base nets alone
    ladder: OneOrMore[Side] | None = None  # the short sides of all levels, instead
    pyramid: Literal["training", "simple"] = "training"
    latent: Width = 100
    base_widths: tuple[DenseWidth, DenseWidth] = BASE_WIDTHS
    refiner: Literal["small", "large"] = "small"
    width_scale: WidthScale = 1.0
    epochs: OneOrMore[PositiveInt] = (300,)  # per level, from the base up
    batch: PositiveInt = 64  # reals and fakes for the critic; the generator takes twice as many
    lr: PositiveFloat = 0.02
    lr_divisor: Annotated[float, between(1, 2)] = 1.000004  # per epoch
    momentum: Decay = 0.5
    momentum_step: Decay = 0.0008  # per epoch
    max_momentum: Decay = 0.7
    best_by: Literal["parzen", "quick_score"] = "parzen"  # Parzen needs held-out images
    loss: LossSettings = LossSettings(kind="logistic")

    def sizes(self, size: Size) -> list[Size]:
        sides = self.ladder or _even_ladder(self.base_side, min(size))
        if sides[-1] != min(size) or any(a >= b for a, b in pairwise(sides)):
            raise InputError(
                f"method.ladder={list(sides)} must rise to the images' short side, {min(size)}. "
                f"Change it, or use --size {max(sides)}."
            )
        sizes = [Size(*(round(s * side / min(size)) for s in size)) for side in sides]
        if self.pyramid == "simple" and any(b != _doubled(a) for a, b in pairwise(sizes)):
            raise InputError(
                f"The simple pyramid needs doublings, and the ladder is {list(sides)}. "
                "Use a --size such as 32, or --set method.pyramid=training."
            )
        if math.prod(sizes[0]) > MAX_BASE_PIXELS:
            raise InputError(
                f"Dense nets draw at most {MAX_BASE_PIXELS:,} pixels, as at 128x128, and "
                f"{sizes[0]} is more. Use a smaller --size or method.base_side."
            )
        return sizes

    def check_size(self, size: Size) -> None:
        self.sizes(size)

    def sampler(self, pictures: Pictures) -> LaplacianSampler:
        generators = [generator for generator, _ in self._nets(pictures)]
        return LaplacianSampler(
            generators, self.sizes(pictures.size), PYRAMIDS[self.pyramid], pictures
        )

    def plan(self, setup: Setup) -> Plan:
        sizes, pairs = self.sizes(setup.pictures.size), self._nets(setup.pictures)
        sampler = LaplacianSampler(
            [twin(g) for g, _ in pairs], sizes, PYRAMIDS[self.pyramid], setup.pictures
        )
        some = setup.images.spread(max(STANDARDISING_PIXELS // math.prod(sizes[-1]), 16))
        sampler.standardiser.fit(from_pixels(torch.from_numpy(setup.images[some])))
        nets, stages = nn.ModuleDict({"standardiser": sampler.standardiser}), []
        for level, (generator, critic) in enumerate(pairs):
            heads = self.heads(partial(Linear, critic.score.in_features))
            nets[str(sizes[level])] = nn.ModuleDict({"g": generator, "d": critic, "tasks": heads})
            players = LevelPlayers(
                generator, critic, sampler.standardiser, sampler.pyramid, sizes, level, setup.dtype
            )
            stages.append(self._stage(players, heads, sampler, setup))
        return Plan(nets=nets, sampler=sampler, stages=stages)

    def _nets(self, pictures: Pictures) -> list[tuple[Generator, Discriminator]]:
        base, *finer = self.sizes(pictures.size)
        kind = pictures.channels, len(pictures.classes)
        width = partial(scaled_width, scale=self.width_scale)
        g_width, d_width = (max(round(w * self.width_scale), 1) for w in self.base_widths)
        pair = small_nets if self.refiner == "small" else large_nets
        return [
            (
                DenseGenerator(self.latent, g_width, base, *kind),
                DenseDiscriminator(d_width, base, *kind),
            ),
            *(pair(width, size, *kind) for size in finer),
        ]

    def _stage(
        self, players: "LevelPlayers", heads: nn.ModuleDict, sampler: LaplacianSampler, setup: Setup
    ) -> Stage:
        level, sizes, batch = players.level, players.sizes, setup.batch_or(self.batch)
        average = replace(players, generator=cast(Generator, sampler.generators[level]))
        # The trainer does the halvings at the top of the ladder, once per image.
        shrink = 1
        while len(sizes) > level + 1 and sizes[-1] == _doubled(sizes[-2]):
            sizes, shrink = sizes[:-1], 2 * shrink
        game = Game(
            players=replace(players, sizes=sizes),
            loss=self.loss,
            batch=batch,
            generator_batch=2 * batch,
            mirror=setup.mirror,
            quiz=self.tasks.quiz(sizes[level], heads),
        )

        def show(progress: float) -> None:
            if progress > 0:
                sampler.trained = max(sampler.trained, level + 1)
            average.settle(setup, batch)

        return Stage(
            name=str(sizes[level]),
            length=at_level(self.epochs, level) * len(setup.images),
            groups=groups(
                [*players.critic.parameters(), *game.quiz.parameters()],
                list(players.generator.parameters()),
                list(average.generator.parameters()),
                DampenedSGD,
            ),
            phases=game.phases(),
            knobs=partial(self._knobs, at_level(self.epochs, level)),
            shrink=shrink,
            show=show,
            judge=self._judge(sampler, level, setup.held_out),
        )

    def _judge(self, sampler: LaplacianSampler, level: int, held_out: View | None) -> Judge | None:
        if self.best_by != "parzen" or not held_out:
            return None

        def likelihood(draws: int) -> float:
            images = from_pixels(torch.from_numpy(held_out[held_out.spread(draws // 4)]))
            return level_likelihood(sampler, level, images, draws)

        return Judge("parzen", likelihood, f"generators.{level}.")

    def _knobs(self, epochs: int, progress: float, steps: int) -> dict[str, float]:
        epoch = math.floor(round(progress * epochs, 6))
        return {
            "lr": max(self.lr * self.lr_divisor**-epoch, min(MIN_LR, self.lr)),
            "momentum": min(self.momentum + epoch * self.momentum_step, self.max_momentum),
            "ema_decay": self.ema_decay_after(steps),
        }


def _doubled(size: Size) -> Size:
    return Size(2 * size.width, 2 * size.height)


def _even_ladder(base: int, top: int) -> Sequence[int]:
    """A published ladder, or else the fewest equal steps of at most a doubling."""
    for ladder in PUBLISHED_LADDERS:
        if (ladder[0], ladder[-1]) == (base, top):
            return ladder
    if top <= base:
        return [top]
    steps = math.ceil(math.log2(top / base))
    return [round(base * (top / base) ** (step / steps)) for step in range(steps + 1)]


@dataclass(frozen=True)
class LevelPlayers:
    """One level's nets. Its generator refines real images, never those of the level before."""

    generator: Generator
    critic: Discriminator
    standardiser: Standardiser
    pyramid: Pyramid
    sizes: Sequence[Size]  # from the base up to the size that the reals arrive in
    level: int
    dtype: torch.dtype

    def generator_draws(self, count: int) -> dict[str, Draw]:
        return _uniform(count, {"noise": (self.generator.noise,), **self.generator.coins})

    def critic_draws(self, count: int) -> dict[str, Draw]:
        return _uniform(count, self.critic.coins)

    def reals(self, inputs: Inputs) -> Tensor:
        return self._at(self.level, inputs)

    def generate(self, inputs: Inputs) -> Tensor:
        upsampled = None
        if self.level:
            upsampled = self.pyramid.up(self._at(self.level - 1, inputs), self.sizes[self.level])
        noise = 2 * inputs.draws["noise"] - 1
        return self.generator(noise, upsampled, inputs.labels, inputs.draws, self.dtype)

    def judge(self, images: Tensor, inputs: Inputs, parts: int) -> tuple[Tensor, Tensor]:
        return self.critic(images.to(self.dtype), inputs.labels, inputs.draws)

    def settle(self, setup: Setup, batch: int) -> None:
        """Gives the generator's batch norms the statistics that they have in training."""
        rows, device = settling_rows(setup, batch), self.standardiser.mean.device
        wanted = self.generator_draws(rows.shape[1])

        def run_batch(index: int) -> None:
            with seeded("settle", index):
                draws = {name: torch.rand(draw.shape).to(device) for name, draw in wanted.items()}
            arrays = setup.images[rows[index]], setup.labels[rows[index]]
            pixels, labels = (torch.from_numpy(array).to(device) for array in arrays)
            self.generate(Inputs(pixels, labels, draws, {}))

        settle(self.generator, run_batch, len(rows))

    def _at(self, level: int, inputs: Inputs) -> Tensor:
        images = from_pixels(inputs.pixels, self.dtype)
        return self.standardiser(self.pyramid.gaussian(images, self.sizes[level:])[0])


def _uniform(count: int, shapes: dict[str, tuple[int, ...]]) -> dict[str, Draw]:
    return {name: Draw("uniform", (count, *shape)) for name, shape in shapes.items()}

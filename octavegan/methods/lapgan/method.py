"""LAPGAN's hyperparameters, its pyramid's sizes, and one stage of training per level."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Annotated, Literal, cast

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import nn

from octavegan.config import MAX_SIDE, OneOrMore, Size, between
from octavegan.core.image_spec import ImageSpec
from octavegan.core.plan import Inputs, Plan, Setup, Stage, ValidationMetric
from octavegan.data.subset import Subset
from octavegan.errors import InputError
from octavegan.layers.standard import Linear
from octavegan.losses.adversarial import LossSettings
from octavegan.methods.base import (
    Decay,
    Method,
    Width,
    WidthScale,
    at_level,
    param_groups,
    scaled_width,
)
from octavegan.methods.ema import ema_copy, update_bn
from octavegan.methods.lapgan.likelihood import level_likelihood
from octavegan.methods.lapgan.loss import LAPGANLoss
from octavegan.methods.lapgan.networks import (
    BASE_WIDTHS,
    DenseDiscriminator,
    DenseGenerator,
    Discriminator,
    Generator,
    large_nets,
    small_nets,
)
from octavegan.methods.lapgan.sampler import LAPGANSampler
from octavegan.pyramids import SIMPLE, TRAINING
from octavegan.utils.ops import from_pixels
from octavegan.utils.rng import seeded

PUBLISHED_LADDERS = [(8, 14, 28), (8, 16, 32, 64, 96)]
PYRAMIDS = {"training": TRAINING, "simple": SIMPLE}
MAX_BASE_PIXELS = 128 * 128  # the dense nets grow with the base's area
STANDARDISING_PIXELS = 2**23  # read to estimate each channel's mean and spread
MIN_LR = 1e-6

Side = Annotated[int, between(2, MAX_SIDE)]
DenseWidth = Annotated[int, between(1, 16384)]


class LAPGAN(Method):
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
    batch: OneOrMore[PositiveInt] = (64,)  # likewise: reals and fakes for D; G takes twice as many
    optimizer: Literal["sgd", "adam", "soap"] = "sgd"  # the last two take `momentum` as β₁
    lr: PositiveFloat = 0.02
    lr_divisor: Annotated[float, between(1, 2)] = 1.000004  # per epoch
    momentum: Decay = 0.5
    momentum_step: Decay = 0.0008  # per epoch
    max_momentum: Decay = 0.7
    pause_margin: NonNegativeFloat = 0.0  # above 0, the net that is ahead waits
    # The authors' Parzen likelihood needs held-out images, and prefers a refiner that adds nothing.
    best_by: Literal["parzen", "quick_score"] = "quick_score"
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

    def sampler(self, spec: ImageSpec) -> LAPGANSampler:
        generators = [G for G, _ in self._nets(spec)]
        return LAPGANSampler(generators, self.sizes(spec.size), PYRAMIDS[self.pyramid], spec)

    def plan(self, setup: Setup) -> Plan:
        spec = setup.image_spec
        sizes, pairs = self.sizes(spec.size), self._nets(spec)
        sampler = LAPGANSampler(
            [ema_copy(G) for G, _ in pairs], sizes, PYRAMIDS[self.pyramid], spec
        )
        some = setup.images.fixed_permutation(max(STANDARDISING_PIXELS // math.prod(sizes[-1]), 16))
        sampler.standardiser.fit(from_pixels(torch.from_numpy(setup.images[some])))
        nets, stages = nn.ModuleDict({"standardiser": sampler.standardiser}), []
        for level, (G, D) in enumerate(pairs):
            batch = setup.global_batch(at_level(self.batch, level))
            heads = self.tasks.heads(partial(Linear, D.score.in_features))
            nets[str(sizes[level])] = nn.ModuleDict({"g": G, "d": D, "tasks": heads})
            loss = LAPGANLoss(
                settings=self,
                pretext=self.tasks.loss_at(sizes[level], heads),
                batch=batch,
                generator_batch=2 * batch,
                setup=setup,
                G=G,
                D=D,
                standardiser=sampler.standardiser,
                pyramid=sampler.pyramid,
                sizes=sizes,
                level=level,
                pause_margin=self.pause_margin if self.loss.kind == "logistic" else 0,
            )
            stages.append(self._stage(loss, sampler))
        return Plan(nets=nets, sampler=sampler, stages=stages, dtype=setup.dtype)

    def _nets(self, spec: ImageSpec) -> list[tuple[Generator, Discriminator]]:
        base, *finer = self.sizes(spec.size)
        kind = spec.channels, len(spec.classes)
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

    def _stage(self, loss: LAPGANLoss, sampler: LAPGANSampler) -> Stage:
        setup, level, sizes, downscale = loss.setup, loss.level, loss.sizes, 1
        G_ema = cast(Generator, sampler.generators[level])
        # The loader does the halvings at the top of the ladder, once per image.
        while len(sizes) > level + 1 and sizes[-1] == _doubled(sizes[-2]):
            sizes, downscale = sizes[:-1], 2 * downscale

        def run_G_ema(index: int, rows: np.ndarray) -> None:
            with seeded("settle", index):
                specs = loss.g_random_specs(len(rows)).items()
                random = {name: torch.rand(spec.shape).to(sampler.device) for name, spec in specs}
            arrays = setup.images[rows], setup.labels[rows]
            pixels, labels = (torch.from_numpy(array).to(sampler.device) for array in arrays)
            replace(loss, G=G_ema).run_G(Inputs(pixels, labels, random, {}))

        def prepare_sampler(progress: float) -> None:
            if progress > 0:
                sampler.trained = max(sampler.trained, level + 1)
            update_bn(G_ema, setup, loss.batch, run_G_ema)

        d_parameters = [*loss.D.parameters(), *loss.pretext.parameters()]
        return Stage(
            name=str(sizes[level]),
            length=at_level(self.epochs, level) * len(setup.images),
            groups=param_groups(
                d_parameters,
                loss.G.parameters(),
                G_ema.parameters(),
                self.optimizer,
                (self.momentum, 0.999),
            ),
            phases=replace(loss, sizes=sizes).phases(),
            schedule=partial(self._schedule, at_level(self.epochs, level)),
            downscale=downscale,
            prepare_sampler=prepare_sampler,
            metric=self._validation_metric(sampler, level, setup.held_out),
        )

    def _validation_metric(
        self, sampler: LAPGANSampler, level: int, held_out: Subset | None
    ) -> ValidationMetric | None:
        if self.best_by != "parzen" or not held_out:
            return None

        def likelihood(draws: int) -> float:
            images = from_pixels(torch.from_numpy(held_out[held_out.fixed_permutation(draws // 4)]))
            return level_likelihood(sampler, level, images, draws)

        return ValidationMetric("parzen", likelihood, f"generators.{level}.")

    def _schedule(self, epochs: int, progress: float, steps: int) -> dict[str, float]:
        epoch = math.floor(round(progress * epochs, 6))
        cap = max(self.max_momentum if self.optimizer == "sgd" else 0, self.momentum)
        return {
            "lr": max(self.lr * self.lr_divisor**-epoch, min(MIN_LR, self.lr)),
            "momentum": min(self.momentum + epoch * self.momentum_step, cap),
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

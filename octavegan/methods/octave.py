"""The octave recipe: its settings, how they follow from data and hardware, and its sampler."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from octavegan import pretrained
from octavegan.config import OneOrMore, Size, T, between
from octavegan.errors import InputError
from octavegan.methods import octave_fit as fit
from octavegan.methods.base import Decay, Method, Setup, Width, twin
from octavegan.methods.plain import OwnGenerator, PlainSampler
from octavegan.nets import dinov2
from octavegan.nets.frozen import TOKEN, Backbone, Head
from octavegan.nets.layers import Dense
from octavegan.nets.octave import Generator, PixelCritic
from octavegan.objective.augment import Augmentation
from octavegan.objective.losses import LossSettings
from octavegan.objective.moments import MomentGaps
from octavegan.objective.panel import Panel
from octavegan.optim import Adam
from octavegan.plan import Group, Plan, Stage
from octavegan.pyramids import halvings
from octavegan.sampler import Level, Pictures, Sampler

MAX_ASPECT = 8
MIN_WIDTH = 8
MAPPING_RATE = 0.1  # of the learning rate
NOMINAL_IMAGES = 1_000_000  # the schedule scales to any length


def known(value: T | None) -> T:
    if value is None:
        raise InputError("A method setting is missing from the run's config.toml. Put it back.")
    return value


class Octave(Method):
    """A setting of None is chosen by `automatic` when a run begins, and then stored."""

    SHAPE = ("latent", "base_width", "max_width", "generator")
    LOSSES = ("relativistic", "lsgan", "hinge", "logistic")

    kind: Literal["octave"] = "octave"
    generator: str | None = None  # a registered one, instead
    latent: Width = 64
    # A generator layer at r px has min(2·base_width/r, max_width) channels, the critic's half.
    base_width: PositiveInt | None = None
    max_width: Width | None = None
    frozen: bool = True  # whether there is a frozen critic beside the pixel critic
    frozen_side: Annotated[int, between(28, 518)] | None = None
    taps: OneOrMore[Annotated[int, between(0, 12)]] | None = None  # after so many blocks
    head_width: Width | None = None
    moment_weight: NonNegativeFloat = 5.0
    batch: PositiveInt | None = None
    augment: OneOrMore[Literal[Augmentation, "none"]] | None = None
    gamma: NonNegativeFloat | None = None  # R1's weight
    lr: PositiveFloat | None = None
    critic_rate: PositiveFloat | None = None  # of the learning rate
    betas: tuple[Decay, Decay] = (0.0, 0.99)
    cool_down: Annotated[float, between(0, 1)] = 0.5
    ema_decay: Decay = 0.9999
    loss: LossSettings = LossSettings(kind="relativistic")

    def automatic(self, setup: Setup, device: torch.device) -> dict[str, object]:
        situation = setup.pictures.size, len(setup.images), device.type == "cuda"
        chosen, size = fit.settings(*situation), setup.pictures.size
        # Quick steps would wipe out what a model knows, and unsettle a lone pixel critic.
        if setup.grown or not self.frozen:
            chosen |= fit.GENTLE
        if self.generator:
            chosen |= fit.ORDINARY_GENERATOR
        own = self.changed({name: v for name, v in chosen.items() if getattr(self, name) is None})
        tokens = (known(own.frozen_side) // dinov2.PATCH) ** 2 * max(known(own.taps)) * own.frozen
        needed = fit.image_bytes(size, own.widths(size), tokens, setup.dtype.itemsize)
        chosen["batch"] = setup.processes * fit.batch(size, needed, device)
        named = {f"method.{name}": value for name, value in chosen.items()}
        return named | {"train.minutes": fit.minutes(*situation)}

    def check_size(self, size: Size) -> None:
        if max(size) > MAX_ASPECT * min(size):
            raise InputError(
                f"One side of {size} is over {MAX_ASPECT} times the other. Use a squarer --size."
            )

    def frozen_weights(self, given: Path | None) -> Path | None:
        remedy = (
            "Give a folder with its model.safetensors as --weights, "
            "or train without it: --preset octave-scratch."
        )
        return pretrained.from_hub(dinov2.REPOSITORY, given, remedy) if self.frozen else None

    def widths(self, size: Size, share: float = 1.0) -> list[int]:
        base, most = known(self.base_width), known(self.max_width)
        full = (min(2 * base // (4 << level), most) for level in range(len(halvings(size, 4))))
        return [max(int(share * width), MIN_WIDTH) for width in full]

    def sampler(self, pictures: Pictures) -> Sampler:
        return self._sampler(self._generator(pictures), pictures)

    def _sampler(self, generator: nn.Module, pictures: Pictures) -> Sampler:
        if isinstance(generator, Generator):
            return OctaveSampler(generator, pictures)
        return PlainSampler(generator, pictures, self.latent)

    def _generator(self, pictures: Pictures) -> nn.Module:
        if self.generator:
            return OwnGenerator(self.generator, self.latent, pictures)
        sizes, kind = halvings(pictures.size, 4), (pictures.channels, len(pictures.classes))
        return Generator(self.latent, self.widths(pictures.size), sizes, *kind)

    def plan(self, setup: Setup) -> Plan:
        generator, lr = self._generator(setup.pictures), known(self.lr)
        sampler = self._sampler(twin(generator), setup.pictures)
        panel = self._panel(setup, generator, sampler.noise_size)
        critic, names = panel.critic, dict(generator.named_parameters())
        rates = [MAPPING_RATE if name.startswith("mapping.") else 1.0 for name in names]
        critics = Group(
            parameters=[*critic.parameters(), *panel.heads.parameters(), *panel.quiz.parameters()],
            optimizer=partial(Adam, betas=self.betas, rates=known(self.critic_rate)),
        )
        own = Group(
            parameters=list(generator.parameters()),
            optimizer=partial(Adam, betas=self.betas, rates=rates),
            averages=list(sampler.parameters()),
        )
        stage = Stage(
            name=str(setup.pictures.size),
            length=NOMINAL_IMAGES,
            groups={"d": critics, "g": own},
            phases=panel.phases(),
            knobs=lambda progress, steps: {"lr": lr, "ema_decay": self.ema_decay_after(steps)},
            cool_down=self.cool_down,
        )
        if isinstance(plain := sampler, PlainSampler):
            stage = replace(stage, show=lambda progress: plain.settle(setup, panel.batch))
        nets = nn.ModuleDict({"g": generator, "d": critic, "heads": panel.heads})
        nets.update({"tasks": panel.quiz.heads, "moments": panel.moments or nn.Module()})
        return Plan(
            nets=nets, sampler=sampler, stages=[stage], frozen=panel.backbone or nn.Module()
        )

    def _panel(self, setup: Setup, generator: nn.Module, noise_size: int) -> Panel:
        pictures, size, classes = setup.pictures, setup.pictures.size, len(setup.pictures.classes)
        start = halvings(size, 4)[0]
        critic = PixelCritic(self.widths(size, 0.5), start, pictures.channels, classes)
        backbone, taps = None, known(self.taps) if self.frozen else ()
        if path := self.frozen_weights(setup.weights):
            side = known(self.frozen_side)
            build = partial(Backbone, size=size, side=side, taps=taps, dtype=setup.dtype)
            backbone = pretrained.built(build, path, dinov2.REPOSITORY)
        return Panel(
            generate=generator,
            noise_size=noise_size,
            loss=self.loss,
            critic=critic,
            backbone=backbone,
            heads=nn.ModuleList(Head(known(self.head_width), classes) for _ in taps),
            moments=MomentGaps(len(taps), TOKEN) if taps and self.moment_weight else None,
            moment_weight=self.moment_weight,
            quiz=self.tasks.quiz(size, self.heads(partial(Dense, critic.FEATURES, gain=1))),
            batch=setup.batch_or(known(self.batch)),
            mirror=setup.mirror,
            augmentations=[kind for kind in known(self.augment) if kind != "none"],
            gamma=known(self.gamma),
            dtype=setup.dtype,
        )


class OctaveSampler(Sampler):
    """Its noise is z, then one plane for each styled convolution."""

    def __init__(self, generator: Generator, pictures: Pictures) -> None:
        super().__init__(pictures, sum(generator.noises))
        self.generator, self.latent_size = generator.requires_grad_(False), generator.latent

    def generate(self, noise: Tensor, labels: Tensor) -> Tensor:
        return self.generator(noise, labels, self.working_type(noise))

    def varied(self, noise: Tensor, labels: Tensor, truncation: float, fine: Tensor) -> Tensor:
        code = partial(self.toward_typical, self.generator.code, labels=labels, share=truncation)
        apart = None if fine is noise else (code(fine), fine)
        levels = self.generator.levels(code(noise), noise, self.working_type(noise), apart)
        return list(levels)[-1][0]

    def levels(self, noise: Tensor, labels: Tensor) -> list[Level]:
        code, dtype = self.generator.code(noise, labels), self.working_type(noise)
        return [Level(*level) for level in self.generator.levels(code, noise, dtype)]

    def quieten(self, fresh: Collection[str]) -> None:
        for name in fresh:
            if name.endswith("picture.conv.weight"):
                self.get_parameter(name).zero_()

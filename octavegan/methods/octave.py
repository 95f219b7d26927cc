"""The octave recipe: its settings, how they follow from data and hardware, and its plan."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, cast

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from octavegan import pretrained
from octavegan.config import OneOrMore, Size, T, between
from octavegan.errors import InputError
from octavegan.methods import octave_base
from octavegan.methods import octave_fit as fit
from octavegan.methods.base import Decay, Method, Setup, Width, twin
from octavegan.methods.octave_sampler import OctaveSampler
from octavegan.methods.plain import OwnGenerator, PlainSampler
from octavegan.nets import dinov2
from octavegan.nets.frozen import TOKEN, Backbone, Head, token_grid
from octavegan.nets.layers import Dense
from octavegan.nets.mixture import Mixture, TokenProjection
from octavegan.nets.octave import Generator, PixelCritic
from octavegan.objective.augment import COINS, Augmentation, augmented
from octavegan.objective.losses import LossSettings
from octavegan.objective.moments import MomentGaps
from octavegan.objective.pairing import Pairing
from octavegan.objective.panel import Panel
from octavegan.optim import Adam, Optimizer
from octavegan.plan import Group, Plan, Stage
from octavegan.pyramids import halvings
from octavegan.sampler import Pictures, Sampler
from octavegan.soap import Soap

MAX_ASPECT = 8
MIN_WIDTH = 8
MAX_BASE_PIXELS = 80 * 80  # the base has the largest of the generator's sizes within this
MAX_TOKEN_GRID = 8
MAPPING_RATE = 0.1  # of the learning rate
GENERATOR_MOMENTUM, CRITIC_MOMENTUM = 0.8, 0.5  # SOAP's
NOMINAL_IMAGES = 1_000_000  # the schedule scales to any length


def known(value: T | None) -> T:
    if value is None:
        raise InputError("A method setting is missing from the run's config.toml. Put it back.")
    return value


def _is_hidden_weight(name: str) -> bool:
    return name.endswith("weight") and not name.endswith(("picture.conv.weight", "classes.weight"))


class Octave(Method):
    """A setting of None is chosen by `automatic` when a run begins, and then stored.

    A default here is what a stored run that lacks the setting was trained with.
    """

    SHAPE = ("latent", "base_width", "max_width", "generator", "base")
    LOSSES = ("relativistic", "lsgan", "hinge", "logistic")

    kind: Literal["octave"] = "octave"
    generator: str | None = None  # a registered one, instead
    latent: Width = 64
    # A generator layer at r px has min(2·base_width/r, max_width) channels, the critic's half.
    base_width: PositiveInt | None = None
    max_width: Width | None = None
    base: bool | None = False  # whether it adds its octaves to a sample of a fitted mixture
    base_images: PositiveInt | None = None  # that the mixture is fitted to, at most
    clusters: Annotated[int, between(1, 1024)] | None = None  # at most, with their mirrored twins
    rank: Annotated[int, between(1, 64)] | None = None  # of a cluster, at most
    pixel_critic: bool | None = True
    frozen: bool = True  # whether there are heads on a frozen DINOv2
    frozen_side: Annotated[int, between(28, 518)] | None = None
    taps: OneOrMore[Annotated[int, between(0, 12)]] | None = None  # after so many blocks
    head_width: Width | None = None
    moment_weight: NonNegativeFloat = 5.0
    pair_weight: NonNegativeFloat | None = None  # with a base
    # Past so many images, the learning rate falls as their inverse square. So its sum is finite.
    full_rate_images: PositiveInt | None = None
    optimizer: Literal["adam", "soap"] | None = "adam"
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
        if chosen["base"] if self.base is None else self.base:
            chosen |= fit.base(setup, device, setup.minutes or fit.minutes(*situation))
            chosen["critic_rate"] = fit.SOAP_CRITIC_LR / cast(float, chosen["lr"])
            # The frozen network sees neither transparency nor pixels finer than its own.
            side = self.frozen_side or cast(int, chosen["frozen_side"])
            unseen = setup.pictures.channels == 4 or math.prod(size) > side**2
            chosen["pixel_critic"] = unseen or not self.frozen or bool(self.tasks.chosen())
        own = self.changed({name: v for name, v in chosen.items() if getattr(self, name) is None})
        tokens = (known(own.frozen_side) // dinov2.PATCH) ** 2 * max(known(own.taps)) * own.frozen
        needed = fit.image_bytes(size, own.widths(size), tokens, setup.dtype.itemsize)
        chosen["batch"] = setup.processes * fit.batch(size, needed, device)
        named = {f"method.{name}": value for name, value in chosen.items()}
        return named | {"train.minutes": fit.minutes(*situation)}

    def check(self, size: Size | None) -> None:
        super().check(size)
        if self.pixel_critic is False and (self.tasks.chosen() or not self.frozen):
            raise InputError(
                "octave-scratch and the tasks need the pixel critic. Drop method.pixel_critic."
            )
        if self.base and self.generator:
            raise InputError("Your own generator cannot read a base. Drop method.base.")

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
        mixture = self._mixture(pictures) if self.base else None
        return Generator(self.latent, self.widths(pictures.size), sizes, *kind, mixture)

    def _mixture(self, pictures: Pictures) -> Mixture:
        sizes, projection = halvings(pictures.size, 4), None
        size = max(size for size in sizes if math.prod(size) <= MAX_BASE_PIXELS)
        if self.frozen:
            grid = token_grid(pictures.size, known(self.frozen_side))
            grid = Size(*(min(side, MAX_TOKEN_GRID) for side in grid))
            projection = TokenProjection(TOKEN * len(Backbone.deep(known(self.taps))), grid)
        kind = pictures.channels, len(pictures.classes)
        return Mixture(size, *kind, known(self.clusters), known(self.rank), projection)

    def plan(self, setup: Setup) -> Plan:
        generator, lr = self._generator(setup.pictures), known(self.lr)
        average, pairing = twin(generator), None
        if isinstance(generator, Generator) and generator.mixture:
            average.mixture = generator.mixture  # it is never trained, so one copy serves both
            pairing = Pairing(generator.mixture, generator.base_noise, known(self.pair_weight))
        trained = {name: p for name, p in generator.named_parameters() if p.requires_grad}
        sampler = self._sampler(average, setup.pictures)
        panel = self._panel(setup, generator, sampler.noise_size, pairing)
        critic = panel.critic or nn.Module()
        judges = [*critic.parameters(), *panel.heads.parameters(), *panel.quiz.parameters()]
        critics = Group(
            parameters=judges,
            optimizer=self._optimizer(
                [known(self.critic_rate)] * len(judges),
                [p.ndim > 1 and p.ndim != 3 for p in judges],
                CRITIC_MOMENTUM,
            ),
        )
        own = Group(
            parameters=list(trained.values()),
            optimizer=self._optimizer(
                [MAPPING_RATE if name.startswith("mapping.") else 1.0 for name in trained],
                [_is_hidden_weight(name) for name in trained],
                GENERATOR_MOMENTUM,
            ),
            averages=[average.get_parameter(name) for name in trained],
        )

        def knobs(progress: float, steps: int) -> dict[str, float]:
            spent = steps * panel.batch / (self.full_rate_images or math.inf)
            return {"lr": lr / max(spent, 1) ** 2, "ema_decay": self.ema_decay_after(steps)}

        stage = Stage(
            name=str(setup.pictures.size),
            length=NOMINAL_IMAGES,
            groups={"d": critics, "g": own},
            phases=panel.phases(),
            knobs=knobs,
            cool_down=self.cool_down,
        )
        if isinstance(plain := sampler, PlainSampler):
            stage = replace(stage, show=lambda progress: plain.settle(setup, panel.batch))
        nets = nn.ModuleDict({"g": generator, "d": critic, "heads": panel.heads})
        nets.update({"tasks": panel.quiz.heads, "moments": panel.moments or nn.Module()})
        return Plan(
            nets=nets,
            sampler=sampler,
            stages=[stage],
            frozen=panel.backbone or nn.Module(),
            init_from_data=partial(self._fit_base, setup, panel),
        )

    def _optimizer(
        self, rates: Sequence[float], rotated: Sequence[bool], momentum: float
    ) -> Callable[[Sequence[Tensor]], Optimizer]:
        if known(self.optimizer) == "adam":
            return partial(Adam, betas=self.betas, rates=rates)
        return partial(Soap, betas=self.betas, rates=rates, rotated=rotated, momentum=momentum)

    def _fit_base(self, setup: Setup, panel: Panel) -> None:
        def taps_of(images: Tensor) -> Sequence[Tensor]:
            """As in training, which finds a real's code from its augmented tokens."""
            if not panel.backbone:
                return []
            coins = torch.rand(len(images), COINS).to(images)
            return Backbone.deep(panel.backbone(augmented(images, coins, panel.augmentations)))

        if panel.pairing:
            mixture, whole = panel.pairing.mixture, setup.pictures.size
            needed = max(math.prod(mixture.size), known(self.frozen_side) ** 2)
            size = next((size for size in halvings(whole, 4) if math.prod(size) >= needed), whole)
            octave_base.fit(mixture, setup, known(self.base_images), size, taps_of)

    def _panel(
        self, setup: Setup, generator: nn.Module, noise_size: int, pairing: Pairing | None
    ) -> Panel:
        pictures, size, classes = setup.pictures, setup.pictures.size, len(setup.pictures.classes)
        start = halvings(size, 4)[0]
        critic = None
        if known(self.pixel_critic):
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
            pairing=pairing,
            quiz=self.tasks.quiz(size, self.heads(partial(Dense, PixelCritic.FEATURES, gain=1))),
            batch=setup.batch_or(known(self.batch)),
            mirror=setup.mirror,
            augmentations=[kind for kind in known(self.augment) if kind != "none"],
            gamma=known(self.gamma),
            dtype=setup.dtype,
        )

"""The octave recipe's hyperparameters, and how they build its nets, loss and optimisers."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, cast

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from octavegan.config import OneOrMore, Size, T, between
from octavegan.core.image_spec import ImageSpec
from octavegan.core.optim import Adam, Optimizer
from octavegan.core.plan import ParamGroup, Plan, Setup, Stage
from octavegan.core.sampler import Sampler
from octavegan.core.soap import Soap
from octavegan.errors import InputError
from octavegan.layers import dinov2
from octavegan.layers.equalized import EqualLinear
from octavegan.losses.adversarial import LossSettings
from octavegan.losses.augment import UNIFORMS_PER_IMAGE, diff_augment
from octavegan.methods.base import Decay, Method, Width
from octavegan.methods.ema import ema_copy, update_sampler_bn
from octavegan.methods.octave import auto_config, mixture_fit
from octavegan.methods.octave.loss import OctaveLoss
from octavegan.methods.octave.mixture import Mixture, TokenProjection
from octavegan.methods.octave.moment_matching import MomentMatchingLoss
from octavegan.methods.octave.networks import Discriminator, Generator
from octavegan.methods.octave.pairing import Pairing
from octavegan.methods.octave.projected import (
    EMBED_DIM,
    DiscriminatorHead,
    FeatureNetwork,
    token_grid,
)
from octavegan.methods.octave.sampler import OctaveSampler
from octavegan.methods.plain_sampler import PlainSampler, PluginGenerator
from octavegan.pyramids import halvings
from octavegan.storage import pretrained
from octavegan.utils.files import AnyPath

MAX_ASPECT = 8
MIN_WIDTH = 8
MAX_BASE_PIXELS = 80 * 80  # the base has the largest of the generator's sizes within this
MAX_TOKEN_GRID = 8
MAPPING_LR_MULTIPLIER = 0.1
G_MOMENTUM, D_MOMENTUM = 0.8, 0.5  # SOAP's
NOMINAL_IMAGES = 1_000_000  # the schedule scales to any length


def required(value: T | None) -> T:
    if value is None:
        raise InputError("A method setting is missing from the run's config.toml. Put it back.")
    return value


def _is_hidden_weight(name: str) -> bool:
    return name.endswith("weight") and not name.endswith(("picture.conv.weight", "classes.weight"))


class Octave(Method):
    """A setting of None is chosen by `auto_settings` when a run begins, and then stored.

    A default here is what a stored run that lacks the setting was trained with.
    """

    SHAPE = ("latent", "base_width", "max_width", "generator", "base")
    ENOUGH_IMAGES = 60_000

    kind: Literal["octave"] = "octave"
    generator: str | None = None  # a registered one, instead
    latent: Width = 64
    # A generator layer at r px has min(2·base_width/r, max_width) channels, and D's half.
    base_width: PositiveInt | None = None  # PGGAN's fmap_base
    max_width: Width | None = None
    base: bool | None = False  # whether it adds its octaves to a sample of a fitted mixture
    base_images: PositiveInt | None = None  # that the mixture is fitted to, at most
    clusters: Annotated[int, between(1, 1024)] | None = None  # at most, with their mirrored twins
    rank: Annotated[int, between(1, 64)] | None = None  # of a cluster, at most
    pixel_critic: bool | None = True  # whether there is a discriminator on pixels
    frozen: bool = True  # whether there is a projected discriminator: heads on a frozen DINOv2
    frozen_side: Annotated[int, between(28, 518)] | None = None
    taps: OneOrMore[Annotated[int, between(0, 12)]] | None = None  # after so many blocks
    head_width: Width | None = None
    moment_weight: NonNegativeFloat = 5.0
    pair_weight: NonNegativeFloat | None = None  # with a base
    # Past so many images, the learning rate falls as their inverse square. So its sum is finite.
    full_rate_images: PositiveInt | None = None
    optimizer: Literal["adam", "soap"] | None = "adam"
    batch: PositiveInt | None = None
    lr: PositiveFloat | None = None
    critic_rate: PositiveFloat | None = None  # the discriminators' multiplier of `lr`
    betas: tuple[Decay, Decay] = (0.0, 0.99)
    cool_down: Annotated[float, between(0, 1)] = 0.5
    ema_decay: Decay = 0.9999
    loss: LossSettings = LossSettings(kind="relativistic")

    def auto_settings(self, setup: Setup) -> dict[str, object]:
        size, chosen = setup.image_spec.size, auto_config.defaults(setup)
        # A high learning rate would wipe out what a model knows, and unsettle a lone pixel critic.
        if setup.pretrained_levels or not self.frozen:
            chosen |= auto_config.LOW_LR
        if self.generator:
            chosen |= auto_config.PLUGIN_GENERATOR
        if chosen["base"] if self.base is None else self.base:
            chosen |= auto_config.with_base(setup)
            chosen["critic_rate"] = auto_config.SOAP_D_LR / cast(float, chosen["lr"])
            # The feature network sees neither transparency nor pixels finer than its own.
            side = self.frozen_side or cast(int, chosen["frozen_side"])
            unseen = setup.image_spec.channels == 4 or math.prod(size) > side**2
            chosen["pixel_critic"] = (
                unseen or not self.frozen or bool(self.tasks.chosen() or self.gamma)
            )
        own = self.with_overrides({k: v for k, v in chosen.items() if getattr(self, k) is None})
        tokens = (required(own.frozen_side) // dinov2.PATCH) ** 2 if own.frozen else 0
        chosen["batch"] = auto_config.batch(
            setup, own.widths(size), tokens * max(required(own.taps))
        )
        named = {f"method.{name}": value for name, value in chosen.items()}
        return named | {"train.minutes": auto_config.minutes(setup)}

    def check(self, size: Size | None) -> None:
        super().check(size)
        if self.pixel_critic is False and (self.tasks.chosen() or not self.frozen):
            raise InputError(
                "octave-scratch and the tasks need the pixel critic. Drop method.pixel_critic."
            )
        if self.loss.kind == "wgan-gp":
            raise InputError("octave has no gradient penalty. Choose another method.loss.kind.")
        if self.base and self.generator:
            raise InputError("Your own generator cannot read a base. Drop method.base.")

    def check_size(self, size: Size) -> None:
        if max(size) > MAX_ASPECT * min(size):
            raise InputError(
                f"One side of {size} is over {MAX_ASPECT} times the other. Use a squarer --size."
            )

    def frozen_weights(self, given: AnyPath | None) -> Path | None:
        remedy = (
            "Give a folder with its model.safetensors as --weights, "
            "or train without it: --preset octave-scratch."
        )
        return pretrained.from_hub(dinov2.REPOSITORY, given, remedy) if self.frozen else None

    def widths(self, size: Size, share: float = 1.0) -> list[int]:
        base, most = required(self.base_width), required(self.max_width)
        full = (min(2 * base // (4 << level), most) for level in range(len(halvings(size, 4))))
        return [max(int(share * width), MIN_WIDTH) for width in full]

    def sampler(self, spec: ImageSpec) -> Sampler:
        return self._sampler(self._generator(spec), spec)

    def _sampler(self, generator: nn.Module, spec: ImageSpec) -> Sampler:
        if isinstance(generator, Generator):
            return OctaveSampler(generator, spec)
        return PlainSampler(generator, spec, self.latent)

    def _generator(self, spec: ImageSpec) -> nn.Module:
        if self.generator:
            return PluginGenerator(self.generator, self.latent, spec)
        mixture = self._mixture(spec) if self.base else None
        return Generator(self.latent, self.widths(spec.size), spec, mixture)

    def _mixture(self, spec: ImageSpec) -> Mixture:
        sizes, projection = halvings(spec.size, 4), None
        size = max(size for size in sizes if math.prod(size) <= MAX_BASE_PIXELS)
        if self.frozen:
            grid = token_grid(spec.size, required(self.frozen_side))
            grid = Size(*(min(side, MAX_TOKEN_GRID) for side in grid))
            channels = EMBED_DIM * len(FeatureNetwork.deep(required(self.taps)))
            projection = TokenProjection(channels, grid)
        kind = spec.channels, len(spec.classes)
        return Mixture(size, *kind, required(self.clusters), required(self.rank), projection)

    def plan(self, setup: Setup) -> Plan:
        G, lr = self._generator(setup.image_spec), required(self.lr)
        G_ema, pairing = ema_copy(G), None
        if isinstance(G, Generator) and G.mixture:
            G_ema.mixture = G.mixture  # it is never trained, so one copy serves both
            pairing = Pairing(G.mixture, G.base_slice, required(self.pair_weight))
        sampler = self._sampler(G_ema, setup.image_spec)
        loss = self._loss(setup, G, sampler.noise_size, pairing)
        D = nn.ModuleDict(
            {"d": loss.D or nn.Module(), "heads": loss.heads, "tasks": loss.pretext.heads}
        )

        def schedule(progress: float, steps: int) -> dict[str, float]:
            spent = steps * loss.batch / (self.full_rate_images or math.inf)
            return {"lr": lr / max(spent, 1) ** 2, "ema_decay": self.ema_decay_after(steps)}

        def prepare_sampler(progress: float) -> None:
            if self.generator:
                update_sampler_bn(sampler, setup, loss.batch)

        stage = Stage(
            name=str(setup.image_spec.size),
            length=NOMINAL_IMAGES,
            groups={"d": self._d_group(D), "g": self._g_group(G, G_ema)},
            phases=loss.phases(),
            schedule=schedule,
            prepare_sampler=prepare_sampler,
            cool_down=self.cool_down,
        )
        return Plan(
            nets=nn.ModuleDict({"g": G, **D, "moments": loss.moment_matching or nn.Module()}),
            sampler=sampler,
            stages=[stage],
            dtype=setup.dtype,
            frozen=loss.feature_network or nn.Module(),
            init_from_data=partial(self._fit_base, loss),
        )

    def _loss(self, setup: Setup, G: nn.Module, noise: int, pairing: Pairing | None) -> OctaveLoss:
        spec, size = setup.image_spec, setup.image_spec.size
        D = Discriminator(self.widths(size, 0.5), spec) if required(self.pixel_critic) else None
        feature_network, moments, taps = None, None, required(self.taps) if self.frozen else ()
        if path := self.frozen_weights(setup.weights):
            side = required(self.frozen_side)
            build = partial(FeatureNetwork, size=size, side=side, taps=taps, dtype=setup.dtype)
            feature_network = pretrained.built(build, path, dinov2.REPOSITORY)
            moments = MomentMatchingLoss(len(taps), EMBED_DIM) if self.moment_weight else None
        heads = [DiscriminatorHead(required(self.head_width), len(spec.classes)) for _ in taps]
        task_heads = self.tasks.heads(partial(EqualLinear, Discriminator.FEATURES, gain=1))
        return OctaveLoss(
            settings=self,
            pretext=self.tasks.loss_at(size, task_heads),
            batch=setup.global_batch(required(self.batch)),
            setup=setup,
            G=G,
            noise_size=noise,
            D=D,
            feature_network=feature_network,
            heads=nn.ModuleList(heads),
            moment_matching=moments,
            moment_weight=self.moment_weight,
            pairing=pairing,
        )

    def _d_group(self, D: nn.Module) -> ParamGroup:
        parameters = list(D.parameters())
        multipliers = [required(self.critic_rate)] * len(parameters)
        optimizer = self._optimizer(multipliers, [p.ndim in (2, 4) for p in parameters], D_MOMENTUM)
        return ParamGroup(parameters=parameters, optimizer=optimizer)

    def _g_group(self, G: nn.Module, G_ema: nn.Module) -> ParamGroup:
        names = [name for name, p in G.named_parameters() if p.requires_grad]
        multipliers = [MAPPING_LR_MULTIPLIER if n.startswith("mapping.") else 1.0 for n in names]
        return ParamGroup(
            parameters=list(map(G.get_parameter, names)),
            optimizer=self._optimizer(multipliers, list(map(_is_hidden_weight, names)), G_MOMENTUM),
            ema_parameters=list(map(G_ema.get_parameter, names)),
        )

    def _optimizer(
        self, lr_multipliers: Sequence[float], rotated: Sequence[bool], momentum: float
    ) -> Callable[[Sequence[Tensor]], Optimizer]:
        if required(self.optimizer) == "adam":
            return lambda parameters: Adam(parameters, self.betas, lr_multipliers)
        return lambda parameters: Soap(parameters, self.betas, lr_multipliers, rotated, momentum)

    def _fit_base(self, loss: OctaveLoss) -> None:
        def taps_of(images: Tensor) -> Sequence[Tensor]:
            """As in training, which finds a real's code from its augmented tokens."""
            if not loss.feature_network:
                return []
            uniforms = torch.rand(len(images), UNIFORMS_PER_IMAGE).to(images)
            augmented = diff_augment(images, uniforms, self.augment or ())
            return FeatureNetwork.deep(loss.feature_network(augmented))

        if loss.pairing:
            mixture, whole = loss.pairing.mixture, loss.setup.image_spec.size
            needed = max(math.prod(mixture.size), required(self.frozen_side) ** 2)
            size = next((size for size in halvings(whole, 4) if math.prod(size) >= needed), whole)
            mixture_fit.fit(mixture, loss.setup, required(self.base_images), size, taps_of)

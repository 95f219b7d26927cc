"""PGGAN's hyperparameters, and its schedule of growth: one stage per level."""

import math
from functools import partial
from typing import Annotated, Literal

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from octavegan.config import OneOrMore, Size, between
from octavegan.core.image_spec import ImageSpec
from octavegan.core.plan import Plan, Setup, Stage
from octavegan.errors import InputError
from octavegan.layers.equalized import EqualLinear
from octavegan.losses.adversarial import LossSettings
from octavegan.methods.base import Decay, Method, Width, at_level, doublings, param_groups
from octavegan.methods.ema import ema_copy, update_sampler_bn
from octavegan.methods.pggan.ablation_layers import MinibatchDiscrimination
from octavegan.methods.pggan.loss import AdaptiveNoise, PGGANLoss
from octavegan.methods.pggan.networks import AblationSettings, Discriminator, Generator
from octavegan.methods.pggan.sampler import PGGANSampler
from octavegan.pyramids import SIMPLE
from octavegan.utils.ops import from_pixels

INITIALISING_IMAGES = 500


class PGGAN(Method):
    """The defaults are the paper's, for 1024 px."""

    SHAPE = (
        "latent",
        "base_width",
        "max_width",
        "growing",
        *(f"parts.{p}" for p in AblationSettings.model_fields),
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
    penalty_at_final_size: bool = True
    parts: AblationSettings = AblationSettings()
    loss: LossSettings = LossSettings()

    def width(self, resolution: int) -> int:
        return max(min(2 * self.base_width // resolution, self.max_width), 1)

    def check_size(self, size: Size) -> None:
        doublings(size)

    def sampler(self, spec: ImageSpec) -> PGGANSampler:
        G = Generator(self.latent, self._widths(spec), spec, self.parts)
        return PGGANSampler(G, spec, self.latent, self.growing)

    def plan(self, setup: Setup) -> Plan:
        spec, sizes = setup.image_spec, doublings(setup.image_spec.size)
        G = Generator(self.latent, self._widths(spec), spec, self.parts)
        D = Discriminator(self.width(2), self._widths(spec), spec, self.parts)
        sampler = PGGANSampler(ema_copy(G), spec, self.latent, self.growing)
        heads = self.tasks.heads(partial(EqualLinear, self.width(2), gain=1))
        nets, adaptive_noise = nn.ModuleDict({"g": G, "d": D, "tasks": heads}), None
        if self.loss.kind == "lsgan":
            nets["noise"] = adaptive_noise = AdaptiveNoise()

        first = min(setup.pretrained_levels, len(sizes) - 1) if self.growing else len(sizes) - 1
        _initialise_discrimination(D, setup, sizes, first)
        stages = []
        for level, size in list(enumerate(sizes))[first:]:
            batch = setup.global_batch(at_level(self.batch, level))
            loss = PGGANLoss(
                settings=self,
                pretext=self.tasks.loss_at(size, heads),
                batch=batch,
                setup=setup,
                critic_steps=self.critic_steps,
                simultaneous=self.simultaneous,
                # At an image enlarged s times, D's gradient has 1/s of the norm that it has here.
                penalty_scale=spec.size.width // size.width if self.penalty_at_final_size else 1,
                G=G,
                D=D,
                adaptive_noise=adaptive_noise,
                latent=self.latent,
                level=level,
                fades_in=self.growing and level > 0,
                stddev_group=self._stddev_group(batch, setup),
            )
            stages.append(self._stage(loss, size, sampler))
        return Plan(nets=nets, sampler=sampler, stages=stages, dtype=setup.dtype)

    def _widths(self, spec: ImageSpec) -> list[int]:
        return [self.width(4 << level) for level in range(len(doublings(spec.size)))]

    def _stddev_group(self, batch: int, setup: Setup) -> int:
        group = min(self.stddev_group or batch, batch)
        if batch % group and setup.world_size == 1:
            raise InputError(
                f"A batch of {batch} does not split into groups of method.stddev_group={group}. "
                f"Use --batch {batch + -batch % group}, or --set method.stddev_group=0."
            )
        return group

    def _stage(self, loss: PGGANLoss, size: Size, sampler: PGGANSampler) -> Stage:
        """A level's fade and its stable spell share one stage, and so one compilation."""
        setup, level, last = loss.setup, loss.level, len(loss.G.blocks) - 1
        fade = self.phase_images if loss.fades_in and level >= setup.pretrained_levels else 0
        begins = max(2 * level - 1, 0) * self.phase_images if self.growing else 0
        length = fade + self.phase_images
        if level == last:
            length = max(length, self.total_images - begins)

        def alpha(progress: float) -> float:
            return min(progress * length / fade, 1.0) if fade else 1.0

        def schedule(progress: float, steps: int) -> dict[str, float]:
            return {
                "alpha": alpha(progress),
                "lr": at_level(self.lr, level) * self._lr_ramp(begins + progress * length),
                "ema_decay": self.ema_decay_after(steps),
            }

        def prepare_sampler(progress: float) -> None:
            sampler.grow_to(level, alpha(progress))
            update_sampler_bn(sampler, setup, loss.batch)

        return Stage(
            name=str(size),
            length=length,
            groups=param_groups(
                loss.D.parameters_at(level, loss.fades_in) + loss.pretext.parameters(),
                loss.G.parameters_at(level, loss.fades_in),
                sampler.generator.parameters_at(level, loss.fades_in),
                "adam",
                self.betas,
            ),
            phases=loss.phases(),
            schedule=schedule,
            downscale=2 ** (last - level),
            optimizer_resets=[fade / length] if fade else [],
            prepare_sampler=prepare_sampler,
        )

    def _lr_ramp(self, images: float) -> float:
        if images >= self.lr_ramp_images:
            return 1.0
        return math.exp(-5 * (1 - images / self.lr_ramp_images) ** 2)


@torch.no_grad()
def _initialise_discrimination(
    D: Discriminator, setup: Setup, sizes: list[Size], level: int
) -> None:
    def features(rows: Tensor) -> Tensor:
        images = from_pixels(torch.from_numpy(setup.images[rows.numpy()]))
        return D(SIMPLE.gaussian(images, sizes[level:])[0], level, None, images.dtype, 1)[1]

    if isinstance(layer := D.blocks[0].closeness, MinibatchDiscrimination):
        rows = torch.from_numpy(setup.images.fixed_permutation(INITIALISING_IMAGES))
        layer.initialise(torch.cat(list(map(features, rows.split(20)))))

"""What every method's loss shares: the calls of D, DiffAugment, and lazy R1."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from typing import Any, Literal, NamedTuple

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from octavegan.config import OneOrMore, Settings
from octavegan.core.plan import Inputs, Phase, RandomSpec, Setup, Update
from octavegan.losses.adversarial import LossSettings
from octavegan.losses.augment import UNIFORMS_PER_IMAGE, Augmentation, diff_augment, random_hflip
from octavegan.losses.penalties import r1_penalty
from octavegan.losses.pretext import PretextLoss, TaskSettings
from octavegan.utils.ops import from_pixels

R1_INTERVAL = 16


class ObjectiveSettings(Settings):
    """The pieces of a loss, which every method has as settings."""

    loss: LossSettings
    tasks: TaskSettings = TaskSettings()
    augment: OneOrMore[Literal[Augmentation, "none"]] | None = None  # DiffAugment's policy
    gamma: NonNegativeFloat | None = None  # R1's weight; not WGAN-GP's target γ


class Batch(NamedTuple):
    images: Tensor  # [N, C, H, W]
    labels: Tensor


class DOutput(NamedTuple):
    logits: Tensor  # [N]: real or fake
    class_logits: Tensor  # [N, classes], for AC-GAN; [N, 0] without
    features: Tensor  # [N, F], which the pretext heads read


@dataclass(frozen=True, kw_only=True)
class Loss(ABC):
    """Gives the phases that train the parameter groups "d" and "g"."""

    settings: ObjectiveSettings
    pretext: PretextLoss
    batch: int  # reals per update of D, and as many fakes
    setup: Setup

    @abstractmethod
    def run_D(self, images: Tensor, inputs: Inputs, splits: int) -> tuple[Tensor, Tensor]:
        """Logits and any class logits [N, 1 + classes], and features, of `splits` batches."""

    def get_reals(self, inputs: Inputs) -> Tensor:
        return from_pixels(inputs.pixels, self.setup.dtype)

    @cached_property
    def adversarial(self) -> Any:
        return self.settings.loss.build()

    @cached_property
    def is_relativistic(self) -> bool:
        return "real" in signature(self.adversarial.for_generator).parameters

    def g_adversarial_loss(self, real_logits: Tensor | None, fake_logits: Tensor) -> Tensor:
        if self.is_relativistic:
            return self.adversarial.for_generator(fake_logits, real=real_logits)
        return self.adversarial.for_generator(fake_logits)

    def batch_fraction(self, count: int) -> float:
        """That a micro-batch is of this rank's batch. A running mean moves by as much."""
        return count * self.setup.world_size / self.batch

    def discriminate(self, batches: Sequence[Batch], inputs: Inputs) -> list[DOutput]:
        """One pass of D serves all `batches`."""
        images, labels = (torch.cat(list(tensors)) for tensors in zip(*batches, strict=True))
        outputs, features = self.run_D(images, inputs._replace(labels=labels), len(batches))
        columns = outputs[:, 0], outputs[:, 1:], features
        return list(map(DOutput, *(column.chunk(len(batches)) for column in columns)))

    def pretext_batches(self, batch: Batch, inputs: Inputs) -> list[Batch]:
        """Of images that are not augmented, since a shift would spoil a task's targets."""
        transformed = self.pretext.transform(batch.images, inputs)
        return [Batch(images, batch.labels) for images in transformed]

    def hflip(self, inputs: Inputs) -> Inputs:
        if not self.setup.mirror:
            return inputs
        return inputs._replace(pixels=random_hflip(inputs.pixels, inputs.random["mirror"]))

    def augment(self, images: Tensor, inputs: Inputs, random_name: str) -> Tensor:
        """DiffAugment, by the random numbers named "reals" or "fakes"."""
        if not self.settings.augment:
            return images
        return diff_augment(images, inputs.random[random_name], self.settings.augment)

    def augment_specs(self, count: int, *names: str) -> dict[str, RandomSpec]:
        spec = RandomSpec("uniform", (count, UNIFORMS_PER_IMAGE))
        return dict.fromkeys(names, spec) if self.settings.augment else {}

    def r1_phases(self, critic_steps: int = 1) -> list[Phase]:
        """Lazy R1 (Karras et al., 2020), but on a batch of its own and with Adam left as it is."""
        if not (gamma := self.settings.gamma):
            return []

        weight = R1_INTERVAL * critic_steps * gamma / 2  # it stands in for so many updates of D

        def run(inputs: Inputs) -> Iterator[Update]:
            def logits(images: Tensor) -> Tensor:
                return self.run_D(self.augment(images, inputs, "reals"), inputs, 1)[0][:, 0]

            penalty = r1_penalty(logits, self.get_reals(self.hflip(inputs)))
            # In the log, "penalty" is WGAN-GP's where there is one.
            name = "r1" if self.settings.loss.kind == "wgan-gp" else "penalty"
            yield Update({"d": weight * penalty}, {name: penalty})

        random = self.augment_specs(self.batch, "reals")
        random["mirror"] = RandomSpec("uniform", (self.batch,))
        return [
            Phase(run=run, reals=self.batch, random=random, interval=R1_INTERVAL, allow_unused=True)
        ]

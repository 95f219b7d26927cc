"""The octave loss: RpGAN against a projected discriminator, plus two terms on its features.

    D: RpGAN on each head's logits (+ on the pixel discriminator's, + lazy R1 on that)
    G: RpGAN + moment_weight · moment matching + pair_weight · distance from its paired real

Any pretext tasks add to both. G's pass and the feature network's serve both updates.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from octavegan.core.plan import Inputs, Phase, RandomSpec, Update
from octavegan.losses.base import Batch, Loss
from octavegan.methods.octave.moment_matching import MomentMatchingLoss, standardize
from octavegan.methods.octave.networks import Discriminator
from octavegan.methods.octave.pairing import Pairing
from octavegan.methods.octave.projected import FeatureNetwork

LogitPairs = list[tuple[Tensor, Tensor]]  # for each discriminator: of the reals, and of the fakes


class DInputs(NamedTuple):
    images: Tensor
    augmented: Tensor
    tokens: Sequence[Tensor]  # of `augmented`, from each tapped layer of the feature network

    def detach(self) -> "DInputs":
        tokens = [each.detach() for each in self.tokens]
        return DInputs(self.images.detach(), self.augmented.detach(), tokens)


@dataclass(frozen=True, kw_only=True)
class OctaveLoss(Loss):
    """Fakes borrow the reals' labels."""

    G: nn.Module
    noise_size: int
    D: Discriminator | None  # on pixels
    feature_network: FeatureNetwork | None
    heads: nn.ModuleList  # one for each tapped layer
    moment_matching: MomentMatchingLoss | None
    moment_weight: float
    pairing: Pairing | None

    def run(self, inputs: Inputs, reuse_fakes: bool = True) -> Iterator[Update]:
        reals = self._augment_and_embed(self.get_reals(self.hflip(inputs)), inputs, "reals")
        with torch.set_grad_enabled(reuse_fakes):
            fakes = self.run_G(reals, inputs)
        yield self.d_loss(reals, fakes.detach(), inputs)
        if not reuse_fakes:
            fakes = self.run_G(reals, inputs)
        yield self.g_loss(reals, fakes, inputs)

    def d_loss(self, reals: DInputs, fakes: DInputs, inputs: Inputs) -> Update:
        pixel_logits, task_features, labels = [], [], inputs.labels
        if self.D:
            batches = [Batch(reals.augmented, labels), Batch(fakes.augmented, labels)]
            batches += self.pretext_batches(Batch(reals.images, labels), inputs)
            real, fake, *tasks = self.discriminate(batches, inputs)
            pixel_logits = [(real.logits, fake.logits)]
            task_features = [task.features for task in tasks]
        head_logits = self._run_heads(reals, fakes, labels)
        loss, stats = self.pretext.loss(task_features, inputs, "d")
        real_logits, fake_logits = (pixel_logits or head_logits)[-1]
        stats |= {"score/real": real_logits.mean(), "score/fake": fake_logits.mean()}
        adversarial = _sum_of_means(self.adversarial.for_critic, pixel_logits, head_logits)
        return Update({"d": loss + adversarial}, stats)

    def g_loss(self, reals: DInputs, fakes: DInputs, inputs: Inputs) -> Update:
        pixel_logits, task_features, labels = [], [], inputs.labels
        if self.D:
            with torch.no_grad():
                (real,) = self.discriminate([Batch(reals.augmented, labels)], inputs)
            batches = [Batch(fakes.augmented, labels)]
            batches += self.pretext_batches(Batch(fakes.images, labels), inputs)
            fake, *tasks = self.discriminate(batches, inputs)
            pixel_logits = [(real.logits, fake.logits)]
            task_features = [task.features for task in tasks]
        head_logits = self._run_heads(reals, fakes, labels)
        loss, stats = self.pretext.loss(task_features, inputs, "g")
        tokens = list(map(standardize, reals.tokens, fakes.tokens))
        if self.moment_matching:
            stats["moment_gap"] = self.moment_matching(tokens, self.batch_fraction(len(labels)))
            loss = loss + self.moment_weight * stats["moment_gap"]
        if self.pairing:
            deep, uniforms = FeatureNetwork.deep(tokens), inputs.random["pairs"]
            stats["pair_gap"] = self.pairing.loss(reals.images, fakes.images, deep, uniforms)
            loss = loss + self.pairing.weight * stats["pair_gap"]
        return Update(
            {"g": loss + _sum_of_means(self.g_adversarial_loss, pixel_logits, head_logits)}, stats
        )

    def run_G(self, reals: DInputs, inputs: Inputs) -> DInputs:
        noise, labels = inputs.random["noise"], inputs.labels
        if self.pairing:
            deep = FeatureNetwork.deep(reals.tokens)
            noise = self.pairing.noise(noise, reals.images, deep, labels, inputs.random["pairs"])
        images = self.G(noise, labels, self.setup.dtype)
        # A pair is augmented alike, or its tokens would not line up.
        return self._augment_and_embed(images, inputs, "reals" if self.pairing else "fakes")

    def run_D(self, images: Tensor, inputs: Inputs, splits: int) -> tuple[Tensor, Tensor]:
        assert self.D
        logits, features = self.D(images, inputs.labels, splits, self.setup.dtype)
        return logits[:, None], features

    def _run_heads(self, reals: DInputs, fakes: DInputs, labels: Tensor) -> LogitPairs:
        # One batch: normalised apart, reals and fakes would lose the difference of their means.
        return [
            head(torch.cat([real, fake]), labels.repeat(2)).flatten().chunk(2)
            for head, real, fake in zip(self.heads, reals.tokens, fakes.tokens, strict=True)
        ]

    def _augment_and_embed(self, images: Tensor, inputs: Inputs, random_name: str) -> DInputs:
        augmented = self.augment(images, inputs, random_name)
        tokens = self.feature_network(augmented) if self.feature_network else []
        return DInputs(images, augmented, tokens)

    def phases(self) -> list[Phase]:
        per_image = RandomSpec("uniform", (self.batch,))
        random = {"mirror": per_image, "noise": RandomSpec("normal", (self.batch, self.noise_size))}
        random |= self.augment_specs(self.batch, "reals") | self.pretext.random()
        random |= {"pairs": per_image} if self.pairing else self.augment_specs(self.batch, "fakes")
        low_memory = partial(self.run, reuse_fakes=False)
        main = Phase(run=self.run, low_memory_run=low_memory, reals=self.batch, random=random)
        return [main, *self.r1_phases()] if self.D else [main]


def _sum_of_means(loss: Callable[[Tensor, Tensor], Tensor], *groups: LogitPairs) -> Tensor:
    """So the pixel discriminator counts as much as all the heads together."""
    means = [torch.stack([loss(*pair) for pair in group]).mean() for group in groups if group]
    return torch.stack(means).sum()

"""One generator against one critic: their losses, arranged as a phase."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from octavegan.nets.layers import Gains
from octavegan.objective.losses import AdaptiveNoise, LossSettings
from octavegan.objective.penalties import gradient_penalty
from octavegan.plan import Draw, Inputs, Phase, Update


class Players(Protocol):
    """A stage's two nets and its view of the data. Images are [N, C, H, W] in [−1, 1]."""

    @property
    def latent(self) -> int: ...

    @property
    def gained_channels(self) -> int: ...

    def reals(self, inputs: Inputs) -> Tensor: ...

    def generate(self, z: Tensor, inputs: Inputs) -> Tensor: ...

    def judge(
        self, images: Tensor, inputs: Inputs, parts: int, gains: Gains | None
    ) -> tuple[Tensor, Tensor]:
        """Score and class logits [N, 1 + classes], and features, for `parts` joined batches."""


@dataclass(frozen=True, kw_only=True)
class Game:
    """Trains the groups "d" and "g". Fakes borrow the reals' labels, and so their frequencies."""

    players: Players
    loss: LossSettings
    batch: int
    mirror: bool
    simultaneous: bool  # both nets step from one pass, rather than G through the updated D
    noise: AdaptiveNoise | None

    def phase(self) -> Phase:
        latents = Draw("normal", (self.batch, self.players.latent))
        coins = Draw("uniform", (self.batch,))
        channels = self.players.gained_channels
        draws = {"d.z": latents}
        if self.mirror:
            draws["mirror"] = coins
        if self.loss.kind == "wgan-gp":
            draws["mix"] = coins
        if self.noise:
            draws["d.gains"] = Draw("normal", (2 * self.batch, channels))
        if not self.simultaneous:
            draws["g.z"] = latents
            if self.noise:
                draws["g.gains"] = Draw("normal", (self.batch, channels))
        return Phase(run=self.play, reals=self.batch, draws=draws)

    def play(self, inputs: Inputs) -> Iterator[Update]:
        with torch.set_grad_enabled(self.simultaneous):
            fakes = self.players.generate(inputs.draws["d.z"], inputs)
        d_loss, of_fakes, stats = self._critic_loss(fakes, inputs)
        if self.simultaneous:
            yield Update({"d": d_loss, "g": self._generator_loss(of_fakes, inputs)}, stats)
        else:
            yield Update({"d": d_loss}, stats)
            fakes = self.players.generate(inputs.draws["g.z"], inputs)
            of_fakes = self._judge(fakes, inputs, "g.gains")
            yield Update({"g": self._generator_loss(of_fakes, inputs)}, {})

    def _critic_loss(
        self, fakes: Tensor, inputs: Inputs
    ) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        reals = self.players.reals(inputs)
        if self.mirror:
            flipped = inputs.draws["mirror"][:, None, None, None] < 0.5
            reals = torch.where(flipped, reals.flip(3), reals)
        of_reals, of_fakes = self._judge(torch.cat([reals, fakes]), inputs, "d.gains").chunk(2)
        real, fake = of_reals[:, 0], of_fakes[:, 0]
        loss = self.loss.for_critic(real, fake)
        loss = self._with_classes(self._with_classes(loss, of_reals, inputs), of_fakes, inputs)
        stats = {"score/real": real.mean(), "score/fake": fake.mean()}
        if self.loss.kind == "wgan-gp":
            stats["penalty"] = gradient_penalty(
                lambda images: self.players.judge(images, inputs, 1, None)[0][:, 0],
                reals,
                fakes,
                inputs.draws["mix"],
                self.loss.penalty_target,
            )
            loss = loss + self.loss.penalty_weight * stats["penalty"]
        if self.noise:
            self.noise.observe(fake)
            stats["noise"] = self.noise.strength()
        return loss, of_fakes, stats

    def _generator_loss(self, of_fakes: Tensor, inputs: Inputs) -> Tensor:
        return self._with_classes(self.loss.for_generator(of_fakes[:, 0]), of_fakes, inputs)

    def _judge(self, images: Tensor, inputs: Inputs, gains_draw: str) -> Tensor:
        gains = self.noise(inputs.draws[gains_draw]) if self.noise else None
        return self.players.judge(images, inputs, len(images) // self.batch, gains)[0]

    def _with_classes(self, loss: Tensor, outputs: Tensor, inputs: Inputs) -> Tensor:
        if outputs.shape[1] == 1:
            return loss
        return loss + self.loss.class_weight * F.cross_entropy(outputs[:, 1:], inputs.labels)

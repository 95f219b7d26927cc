"""One generator before a panel of critics, who score each fake beside a real.

A lazy R1 penalty steadies any pixel critic. One pass of the generator, and one of the frozen
network, serve both updates.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from octavegan.nets.frozen import Backbone
from octavegan.nets.octave import PixelCritic
from octavegan.objective import augment
from octavegan.objective.losses import LossSettings
from octavegan.objective.moments import MomentGaps, standardised
from octavegan.objective.pairing import Pairing
from octavegan.objective.penalties import slopes
from octavegan.objective.tasks import CRITIC, GENERATOR, Quiz
from octavegan.ops import from_pixels
from octavegan.plan import Draw, Inputs, Phase, Update

PENALTY_INTERVAL = 16

Scores = list[tuple[Tensor, Tensor]]  # for each critic, of the reals and of the fakes


class _Exhibit(NamedTuple):
    images: Tensor
    augmented: Tensor
    tokens: Sequence[Tensor]

    def detached(self) -> "_Exhibit":
        tokens = [each.detach() for each in self.tokens]
        return _Exhibit(self.images.detach(), self.augmented.detach(), tokens)


@dataclass(frozen=True, kw_only=True)
class Panel:
    """Trains the groups "d" and "g". Fakes borrow the reals' labels."""

    generate: Callable[[Tensor, Tensor, torch.dtype], Tensor]  # from noise and labels
    noise_size: int
    loss: LossSettings
    critic: PixelCritic | None
    backbone: Backbone | None
    heads: nn.ModuleList  # one for each of the backbone's taps
    moments: MomentGaps | None
    moment_weight: float
    pairing: Pairing | None
    quiz: Quiz  # for the pixel critic
    batch: int
    mirror: bool
    augmentations: Sequence[augment.Augmentation]
    gamma: float
    dtype: torch.dtype

    def phases(self) -> list[Phase]:
        coins = Draw("uniform", (self.batch, augment.COINS))
        for_reals = {"mirror": Draw("uniform", (self.batch,)), "reals": coins}
        noise = Draw("normal", (self.batch, self.noise_size))
        draws = for_reals | {"noise": noise} | self.quiz.draws()
        draws |= {"pairs": Draw("uniform", (self.batch,))} if self.pairing else {"fakes": coins}
        penalty = Phase(
            run=self._penalty,
            reals=self.batch,
            draws=for_reals,
            every=PENALTY_INTERVAL,
            partial=True,
        )
        lean = partial(self._play, shared=False)
        play = Phase(run=self._play, lean=lean, reals=self.batch, draws=draws)
        return [play, penalty] if self.critic and self.gamma else [play]

    def _play(self, inputs: Inputs, shared: bool = True) -> Iterator[Update]:
        reals = self._exhibit(self._reals(inputs), inputs.draws["reals"])
        with torch.set_grad_enabled(shared):
            fakes = self._fakes(reals, inputs)
        yield self._critics_update(reals, fakes.detached(), inputs)
        if not shared:
            fakes = self._fakes(reals, inputs)
        yield self._generators_update(reals, fakes, inputs)

    def _critics_update(self, reals: _Exhibit, fakes: _Exhibit, inputs: Inputs) -> Update:
        pixel_scores, answered = [], list[Tensor]()
        if self.critic:
            shown = [reals.augmented, fakes.augmented, *self.quiz.posed(reals.images, inputs)]
            (real, fake, *_), (_, _, *answered) = self._pixel_verdicts(shown, inputs.labels)
            pixel_scores = [(real, fake)]
        token_scores = self._token_scores(reals, fakes, inputs.labels)
        loss, stats = self.quiz.marked(answered, inputs, CRITIC)
        real, fake = (pixel_scores or token_scores)[-1]
        stats |= {"score/real": real.mean(), "score/fake": fake.mean()}
        adversarial = _weighed(self.loss.for_critic, pixel_scores, token_scores)
        return Update({"d": loss + adversarial}, stats)

    def _generators_update(self, reals: _Exhibit, fakes: _Exhibit, inputs: Inputs) -> Update:
        pixel_scores, answered = [], list[Tensor]()
        if self.critic:
            with torch.no_grad():
                (real,), _ = self._pixel_verdicts([reals.augmented], inputs.labels)
            shown = [fakes.augmented, *self.quiz.posed(fakes.images, inputs)]
            (fake, *_), (_, *answered) = self._pixel_verdicts(shown, inputs.labels)
            pixel_scores = [(real, fake)]
        token_scores = self._token_scores(reals, fakes, inputs.labels)
        loss, stats = self.quiz.marked(answered, inputs, GENERATOR)
        tokens = list(map(standardised, reals.tokens, fakes.tokens))
        if self.moments:
            stats["moment_gap"] = self.moments(tokens)
            loss = loss + self.moment_weight * stats["moment_gap"]
        if self.pairing:
            pair, coins = (reals.images, fakes.images), inputs.draws["pairs"]
            stats["pair_gap"] = self.pairing.loss(*pair, Backbone.deep(tokens), coins)
            loss = loss + self.pairing.weight * stats["pair_gap"]

        def fooled(real: Tensor, fake: Tensor) -> Tensor:
            return self.loss.for_generator(fake, real)

        return Update({"g": loss + _weighed(fooled, pixel_scores, token_scores)}, stats)

    def _penalty(self, inputs: Inputs) -> Iterator[Update]:
        def score(images: Tensor) -> Tensor:
            images = augment.augmented(images, inputs.draws["reals"], self.augmentations)
            return self._pixel_verdicts([images], inputs.labels)[0][0]

        penalty = slopes(score, self._reals(inputs)).square().mean()
        yield Update({"d": PENALTY_INTERVAL * self.gamma / 2 * penalty}, {"penalty": penalty})

    def _reals(self, inputs: Inputs) -> Tensor:
        pixels = inputs.pixels
        pixels = augment.mirrored(pixels, inputs.draws["mirror"]) if self.mirror else pixels
        return from_pixels(pixels, self.dtype)

    def _fakes(self, reals: _Exhibit, inputs: Inputs) -> _Exhibit:
        noise, labels = inputs.draws["noise"], inputs.labels
        if self.pairing:
            taps = Backbone.deep(reals.tokens)
            noise = self.pairing.noise(noise, reals.images, taps, labels, inputs.draws["pairs"])
        # A pair is augmented alike, or its tokens would not line up.
        coins = inputs.draws["reals" if self.pairing else "fakes"]
        return self._exhibit(self.generate(noise, labels, self.dtype), coins)

    def _exhibit(self, images: Tensor, coins: Tensor) -> _Exhibit:
        augmented = augment.augmented(images, coins, self.augmentations)
        return _Exhibit(images, augmented, self.backbone(augmented) if self.backbone else [])

    def _pixel_verdicts(
        self, batches: list[Tensor], labels: Tensor
    ) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        """Each batch's scores, and each batch's features."""
        assert self.critic
        parts = len(batches)
        scores, features = self.critic(torch.cat(batches), labels.repeat(parts), parts, self.dtype)
        return scores.chunk(parts), features.chunk(parts)

    def _token_scores(self, reals: _Exhibit, fakes: _Exhibit, labels: Tensor) -> Scores:
        """Each head's scores for the tokens of the reals, and of the fakes."""
        # One batch: normalised apart, reals and fakes would lose the difference of their means.
        return [
            head(torch.cat([real, fake]), labels.repeat(2)).flatten().chunk(2)
            for head, real, fake in zip(self.heads, reals.tokens, fakes.tokens, strict=True)
        ]


def _weighed(loss: Callable[[Tensor, Tensor], Tensor], *kinds: Scores) -> Tensor:
    """The pixel critic counts as much as all the heads together."""
    means = [torch.stack([loss(*pair) for pair in kind]).mean() for kind in kinds if kind]
    return torch.stack(means).sum()

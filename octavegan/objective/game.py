"""One generator against one critic: their losses, arranged as phases."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from octavegan.objective.augment import mirrored
from octavegan.objective.losses import AdaptiveNoise, LossSettings
from octavegan.objective.penalties import gradient_penalty
from octavegan.objective.tasks import CRITIC, GENERATOR, Quiz
from octavegan.plan import Draw, Inputs, Phase, Update


class Players(Protocol):
    """A stage's two nets and its view of the data. Images are [N, C, H, W].

    Each method is handed the rows of the batch that concern it, and the draws that it asked for.
    """

    def generator_draws(self, count: int) -> Mapping[str, Draw]: ...

    def critic_draws(self, count: int) -> Mapping[str, Draw]:
        """Such as dropout masks. The pass under a gradient penalty goes without them."""

    def reals(self, inputs: Inputs) -> Tensor: ...

    def generate(self, inputs: Inputs) -> Tensor: ...

    def judge(self, images: Tensor, inputs: Inputs, parts: int) -> tuple[Tensor, Tensor]:
        """The score and any class logits [N, 1 + K], and features, for `parts` joined batches."""


class _Shown(NamedTuple):
    images: Tensor
    labels: Tensor


class _Verdict(NamedTuple):
    scores: Tensor
    class_logits: Tensor
    features: Tensor
    labels: Tensor


@dataclass(frozen=True, kw_only=True)
class Game:
    """Trains the groups "d" and "g"."""

    players: Players
    loss: LossSettings
    batch: int  # reals per update of the critic, and as many fakes
    mirror: bool
    critic_steps: int = 1  # per step of the generator
    simultaneous: bool = False  # both nets step from one pass, rather than G through the updated D
    # With this many fakes in G's update, every fake is conditioned on an image of its own.
    # Without, fakes borrow the reals' labels, and so their frequencies.
    generator_batch: int | None = None
    quiz: Quiz
    noise: AdaptiveNoise | None = None

    def phases(self) -> list[Phase]:
        return [self._phase(both=False)] * (self.critic_steps - 1) + [self._phase(both=True)]

    def _phase(self, both: bool) -> Phase:
        batch, tasks, at_once = self.batch, len(self.quiz.tasks), both and self.simultaneous
        passes = {"d": (batch, 2 + tasks + tasks * at_once)}  # fakes, and batches for the critic
        if both and not at_once:
            passes["g"] = (self.generator_batch or batch, 1 + tasks)
        draws: dict[str, Draw] = {}
        extras = 0
        for net, (fakes, parts) in passes.items():
            asked = {
                **self.players.generator_draws(fakes),
                **self.players.critic_draws(parts * fakes),
            }
            draws |= {f"{net}.{name}": draw for name, draw in asked.items()}
            extras += fakes if self.generator_batch else 0
        if self.mirror:
            draws["mirror"] = Draw("uniform", (batch + extras,))
        if self.loss.kind == "wgan-gp":
            draws["mix"] = Draw("uniform", (batch,))
        draws |= self.quiz.draws()
        play = partial(self._play, both=both, rows=batch + extras)
        return Phase(run=play, reals=batch, extras=extras, draws=draws)

    def _play(self, inputs: Inputs, both: bool, rows: int) -> Iterator[Update]:
        if self.mirror:
            inputs = inputs._replace(pixels=mirrored(inputs.pixels, inputs.draws["mirror"]))
        batch = self.batch * len(inputs.pixels) // rows  # this may be a piece of it
        real_rows = d_rows = g_rows = slice(batch)
        if self.generator_batch:
            d_rows, g_rows = slice(batch, 2 * batch), slice(2 * batch, None)
        at_once = both and self.simultaneous
        yield self._critics_update(inputs, real_rows, d_rows, at_once)
        if both and not at_once:
            yield self._generators_update(inputs, g_rows)

    def _critics_update(
        self, inputs: Inputs, real_rows: slice, fake_rows: slice, with_generator: bool
    ) -> Update:
        source = _narrowed(inputs, real_rows, "d")
        reals = _Shown(self.players.reals(source), source.labels)
        with torch.set_grad_enabled(with_generator):
            fakes = self._generate(_narrowed(inputs, fake_rows, "d"))
        shown = [reals, *self._posed(reals, inputs), fakes]
        posed_fakes = self._posed(fakes, inputs) if with_generator else []
        verdicts = self._judge(shown + posed_fakes, source)
        of_reals, of_fakes = verdicts[: len(shown) - 1], verdicts[len(shown) - 1 :]
        d_loss, stats = self._critic_loss(of_reals, of_fakes[0], inputs)
        if self.loss.kind == "wgan-gp":
            stats["penalty"] = self._penalty(reals, fakes, source, inputs.draws["mix"])
            d_loss = d_loss + self.loss.penalty_weight * stats["penalty"]
        if not with_generator:
            return Update({"d": d_loss}, stats)
        g_loss, g_stats = self._generator_loss(of_fakes, inputs)
        return Update({"d": d_loss, "g": g_loss}, stats | g_stats)

    def _generators_update(self, inputs: Inputs, rows: slice) -> Update:
        fakes = self._generate(source := _narrowed(inputs, rows, "g"))
        of_fakes = self._judge([fakes, *self._posed(fakes, inputs)], source)
        loss, stats = self._generator_loss(of_fakes, inputs)
        return Update({"g": loss}, stats)

    def _generate(self, source: Inputs) -> _Shown:
        return _Shown(self.players.generate(source), source.labels)

    def _posed(self, shown: _Shown, inputs: Inputs) -> list[_Shown]:
        return [_Shown(images, shown.labels) for images in self.quiz.posed(shown.images, inputs)]

    def _judge(self, batches: Sequence[_Shown], source: Inputs) -> list[_Verdict]:
        images, labels = (torch.cat(list(tensors)) for tensors in zip(*batches, strict=True))
        outputs, features = self.players.judge(images, source._replace(labels=labels), len(batches))
        columns = (outputs[:, 0], outputs[:, 1:], features, labels)
        return list(map(_Verdict, *(column.chunk(len(batches)) for column in columns)))

    def _critic_loss(
        self, of_reals: Sequence[_Verdict], fake: _Verdict, inputs: Inputs
    ) -> tuple[Tensor, dict[str, Tensor]]:
        real, *posed = of_reals
        loss = self.loss.for_critic(real.scores, fake.scores)
        loss = self._with_classes(self._with_classes(loss, real), fake)
        tasks, stats = self.quiz.marked([verdict.features for verdict in posed], inputs, CRITIC)
        stats |= {"score/real": real.scores.mean(), "score/fake": fake.scores.mean()}
        if self.noise:
            self.noise.observe(fake.scores)
            stats["noise"] = self.noise.strength()
        return loss + tasks, stats

    def _generator_loss(
        self, of_fakes: Sequence[_Verdict], inputs: Inputs
    ) -> tuple[Tensor, dict[str, Tensor]]:
        fake, *posed = of_fakes
        loss = self._with_classes(self.loss.for_generator(fake.scores), fake)
        tasks, stats = self.quiz.marked([verdict.features for verdict in posed], inputs, GENERATOR)
        return loss + tasks, stats

    def _penalty(self, reals: _Shown, fakes: _Shown, source: Inputs, mix: Tensor) -> Tensor:
        def score(images: Tensor) -> Tensor:
            return self.players.judge(images, source._replace(draws={}), 1)[0][:, 0]

        return gradient_penalty(score, reals.images, fakes.images, mix, self.loss.penalty_target)

    def _with_classes(self, loss: Tensor, verdict: _Verdict) -> Tensor:
        if not verdict.class_logits.shape[1]:
            return loss
        return loss + self.loss.class_weight * F.cross_entropy(verdict.class_logits, verdict.labels)


def _narrowed(inputs: Inputs, rows: slice, net: str) -> Inputs:
    """Some of the batch, with the draws for one net's update under their own names."""
    prefix = f"{net}."
    draws = {n.removeprefix(prefix): d for n, d in inputs.draws.items() if n.startswith(prefix)}
    return Inputs(inputs.pixels[rows], inputs.labels[rows], draws, inputs.knobs)

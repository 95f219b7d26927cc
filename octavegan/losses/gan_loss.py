"""One G against one D, for PGGAN, LAPGAN and SNGAN. The formulas are in adversarial.py."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from octavegan.core.plan import Inputs, Phase, RandomSpec, Update
from octavegan.losses.base import Batch, DOutput, Loss
from octavegan.losses.penalties import gradient_penalty


@dataclass(frozen=True, kw_only=True)
class GANLoss(Loss):
    critic_steps: int = 1  # updates of D per update of G
    simultaneous: bool = False  # both nets step from one pass, rather than G through the updated D
    # With this many fakes in G's update, every fake is conditioned on an image of its own.
    # Without, fakes borrow the reals' labels, and so their frequencies.
    generator_batch: int | None = None
    penalty_scale: int = 1  # multiplies WGAN-GP's target norm

    @abstractmethod
    def run_G(self, inputs: Inputs) -> Tensor: ...

    @abstractmethod
    def g_random_specs(self, count: int) -> Mapping[str, RandomSpec]:
        """What `run_G` finds in `inputs.random`, for so many images."""

    def d_random_specs(self, count: int) -> Mapping[str, RandomSpec]:
        """The same for `run_D`, such as dropout masks. A penalty's pass goes without them."""
        return {}

    def after_d_pass(self, real_logits: Tensor, fake_logits: Tensor) -> dict[str, Tensor]:
        """Lets a method adapt to how D is doing. Gives values for the log."""
        return {}

    def d_loss(self, real_inputs: Inputs, fake_inputs: Inputs, simultaneous: bool) -> Update:
        """If `simultaneous`, G's loss is taken from the same pass."""
        inputs, settings = real_inputs, self.settings.loss
        reals = Batch(self.get_reals(inputs), inputs.labels)
        with torch.set_grad_enabled(simultaneous):
            fakes = Batch(self.run_G(fake_inputs), fake_inputs.labels)
        real_batches = [self._augmented(reals, inputs, "reals")]
        real_batches += self.pretext_batches(reals, inputs)
        fake_batches = [self._augmented(fakes, inputs, "fakes")]
        if simultaneous:
            fake_batches += self.pretext_batches(fakes, inputs)
        outputs = self.discriminate(real_batches + fake_batches, inputs)
        real, *real_tasks = outputs[: len(real_batches)]
        fake, *fake_tasks = outputs[len(real_batches) :]

        loss = self.adversarial.for_critic(real.logits, fake.logits)
        loss = loss + self._class_loss(real, reals.labels) + self._class_loss(fake, fakes.labels)
        task_loss, stats = self.pretext.loss([t.features for t in real_tasks], inputs, "d")
        loss = loss + task_loss
        stats |= {"score/real": real.logits.mean(), "score/fake": fake.logits.mean()}
        stats |= self.after_d_pass(real.logits, fake.logits)
        if settings.kind == "wgan-gp":
            stats["penalty"] = gradient_penalty(
                lambda images: self.run_D(images, inputs._replace(random={}), 1)[0][:, 0],
                real_batches[0].images,
                fake_batches[0].images,
                inputs.random["mix"],
                settings.penalty_target * self.penalty_scale,
            )
            loss = loss + settings.penalty_weight * stats["penalty"]
        if not simultaneous:
            return Update({"d": loss}, stats)
        g_update = self._g_terms(real.logits, fake, fake_tasks, fake_inputs)
        return Update({"d": loss} | g_update.losses, stats | g_update.stats)

    def g_loss(self, inputs: Inputs) -> Update:
        fakes = Batch(self.run_G(inputs), inputs.labels)
        batches = [self._augmented(fakes, inputs, "fakes"), *self.pretext_batches(fakes, inputs)]
        if self.is_relativistic:
            reals = Batch(self.get_reals(inputs), inputs.labels)
            batches.append(self._augmented(reals, inputs, "reals"))
        fake, *others = self.discriminate(batches, inputs)
        real_logits = others.pop().logits if self.is_relativistic else None
        return self._g_terms(real_logits, fake, others, inputs)

    def _g_terms(
        self, real_logits: Tensor | None, fake: DOutput, tasks: Sequence[DOutput], inputs: Inputs
    ) -> Update:
        loss = self.g_adversarial_loss(real_logits, fake.logits) + self._class_loss(
            fake, inputs.labels
        )
        task_loss, stats = self.pretext.loss([task.features for task in tasks], inputs, "g")
        return Update({"g": loss + task_loss}, stats)

    def _class_loss(self, output: DOutput, labels: Tensor) -> Tensor | float:
        """AC-GAN's (Odena et al., 2017), if D has class logits."""
        if not output.class_logits.shape[1]:
            return 0.0
        return self.settings.loss.class_weight * F.cross_entropy(output.class_logits, labels)

    def _augmented(self, batch: Batch, inputs: Inputs, random_name: str) -> Batch:
        return Batch(self.augment(batch.images, inputs, random_name), batch.labels)

    def phases(self) -> list[Phase]:
        d_only = [self._phase(trains_g=False)] * (self.critic_steps - 1)
        return [*d_only, self._phase(trains_g=True), *self.r1_phases(self.critic_steps)]

    def run(self, inputs: Inputs, trains_g: bool, rows: int) -> Iterator[Update]:
        inputs = self.hflip(inputs)
        batch = self.batch * len(inputs.pixels) // rows  # this may be a micro-batch
        real_slice = d_fake_slice = g_slice = slice(batch)
        if self.generator_batch:
            d_fake_slice, g_slice = slice(batch, 2 * batch), slice(2 * batch, None)
        real_inputs, fake_inputs = (
            _select(inputs, real_slice, "d"),
            _select(inputs, d_fake_slice, "d"),
        )
        yield self.d_loss(real_inputs, fake_inputs, trains_g and self.simultaneous)
        if trains_g and not self.simultaneous:
            yield self.g_loss(_select(inputs, g_slice, "g"))

    def _phase(self, trains_g: bool) -> Phase:
        """Declares the images and the random numbers that `run` reads."""
        views = 1 + len(self.pretext.tasks)  # of a batch: as it is, and once per task
        # For each update: its fakes, and how many batches of that size D sees.
        updates = {"d": (self.batch, views + 1)}
        if trains_g and self.simultaneous:
            updates["d"] = (self.batch, 2 * views)
        elif trains_g:
            splits = views + 1 if self.is_relativistic else views
            updates["g"] = (self.generator_batch or self.batch, splits)
        random = self.pretext.random()
        for net, (fakes, splits) in updates.items():
            own = {**self.g_random_specs(fakes), **self.d_random_specs(splits * fakes)}
            own |= self.augment_specs(fakes, "reals", "fakes")
            random |= {f"{net}.{name}": spec for name, spec in own.items()}
        conditions = sum(fakes for fakes, _ in updates.values()) if self.generator_batch else 0
        if self.setup.mirror:
            random["mirror"] = RandomSpec("uniform", (self.batch + conditions,))
        if self.settings.loss.kind == "wgan-gp":
            random["mix"] = RandomSpec("uniform", (self.batch,))  # the penalty's ε
        run = partial(self.run, trains_g=trains_g, rows=self.batch + conditions)
        return Phase(run=run, reals=self.batch, condition_images=conditions, random=random)


def _select(inputs: Inputs, rows: slice, net: str) -> Inputs:
    """Some of the batch, with the random numbers for `net`'s update under their plain names."""
    random = {name.removeprefix(f"{net}."): values for name, values in inputs.random.items()}
    return Inputs(inputs.pixels[rows], inputs.labels[rows], random, inputs.hparams)

"""Walks through a Plan's stages, recording and saving on the way."""

import time
from contextlib import closing, suppress
from dataclasses import replace

import torch

from octavegan import ui
from octavegan.data.batches import Batches
from octavegan.errors import Interrupted, TrainingError, is_out_of_memory
from octavegan.hardware import training_kernels
from octavegan.rng import derive_seed
from octavegan.training import recovery
from octavegan.training.accelerate import Accelerator
from octavegan.training.checkpoint import Checkpoint
from octavegan.training.job import Job
from octavegan.training.log import Log
from octavegan.training.meter import Meter
from octavegan.training.position import Position
from octavegan.training.signals import deferred_signals
from octavegan.training.step import Step
from octavegan.training.watch import COLLAPSE_WARNING, Watch

# Grids come at least this far apart, and ever more rarely: about 80 in a run of a day.
GRID_SECONDS, GRID_GROWTH = 15.0, 0.1


def train(job: Job, position: Position, optimizers: dict[str, torch.Tensor]) -> None:
    """Trains from `position` to the end. `optimizers` is their state, if a stage is under way."""
    with (
        deferred_signals() as signals,
        closing(Log(job.run, position.images)) as log,
        ui.progress_bar("Starting", 1.0) as advance,
        training_kernels(),
        torch.enable_grad(),
    ):
        trainer = _Trainer(job, position, log, Meter(position, advance), signals)
        try:
            trainer.run(optimizers)
        except (Interrupted, TrainingError) as stop:
            with suppress(OSError):  # the stop itself is the news
                state = "Stopped" if isinstance(stop, Interrupted) else "Failed"
                job.report.write(state, position.share_spent, [str(stop), *trainer.notices()])
            raise
        finally:
            trainer.accelerate.close()
        job.report.write("Finished", 1.0, trainer.notices())


class _Trainer:
    clock_zero: float
    # The run's seconds when each chore was last done.
    logged: float
    drawn: float
    saved: float

    def __init__(
        self, job: Job, position: Position, log: Log, meter: Meter, signals: list[int]
    ) -> None:
        self.job, self.position, self.log, self.meter = job, position, log, meter
        self.signals, self.stages = signals, job.plan.stages
        self.accelerate, self.watch = (
            Accelerator(job.mode, job.device, job.compiler),
            Watch(job, position),
        )
        shrinks = [stage.shrink for stage in self.stages[position.stage :]]
        self.batches = Batches(job.pixels, job.labels, shrinks, job.seed, job.device)
        self._set_clock()
        self.roll_backs: list[str] = []
        self.shown: tuple[int, ...] = ()

    def run(self, optimizers: dict[str, torch.Tensor]) -> None:
        while True:
            try:
                self._run_stage(optimizers)
            except recovery.Diverged:
                optimizers, notice = recovery.roll_back(self.job, self.position)
                ui.say(notice)
                self.roll_backs.append(notice)
                self.log.rewind(self.position.images)
                self._set_clock()
                continue
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                raise TrainingError(
                    f"The device ran out of memory at {self.stages[self.position.stage].name}. "
                    f"Continue with a smaller batch: {self.job.run.resume_command} --batch B"
                ) from None
            if self.position.is_finished(self.stages):
                return
            self.position.next_stage()

    def notices(self) -> list[str]:
        return [COLLAPSE_WARNING] * self.watch.collapsed + self.roll_backs

    def _run_stage(self, optimizers: dict[str, torch.Tensor]) -> None:
        job, position, own = self.job, self.position, self.stages[self.position.stage]

        def knobs(progress: float, steps: int) -> dict[str, float]:
            values = own.knobs(progress, steps)
            return values | {"lr": values["lr"] * position.lr_factor(own)}

        stage = replace(own, knobs=knobs)
        seed = derive_seed(job.seed, "retry", position.retries) if position.retries else job.seed
        with closing(Step(job.plan, stage, self.batches, seed)) as step:
            if self.position.steps:
                for name, tensor in step.optimizer_state().items():
                    tensor.copy_(optimizers.pop(name))
            # Saved first, so that even a failure to set this stage up loses nothing.
            self._save(step)
            job.report.update(self.position.share_spent, self.notices())
            if not self.position.stage_is_over(self.stages):
                self._take_steps(step)

    def _take_steps(self, step: Step) -> None:
        position, stage = self.position, step.stage
        mode = self.accelerate(step, self._stage_seconds)
        label = f"Stage {position.stage + 1}/{len(self.stages)}, {stage.name}"
        ui.say(f"{label}: batch {stage.phases[0].reals}, {mode}")
        if position.steps:  # resumed: the schedule goes on from where it stopped
            position.lose(time.monotonic() - self.clock_zero - position.seconds)
            self._set_clock()
        else:
            self._read_clock()
            position.entered = position.fraction
        self.meter.start_stage(label)
        over = False
        while not over and not self.signals:
            progress, images_before = position.progress(self.stages), position.images
            if (due := sum(progress >= reset for reset in stage.resets)) > position.resets:
                step.reset_optimizers()
                position.resets = due
            position.images = step(progress, position.steps, position.images)
            position.steps += 1
            position.stage_images += position.images - images_before
            self._read_clock()
            self.meter.tick()
            over = position.stage_is_over(self.stages)
            self._chores(step, over, self.watch.is_due(images_before, over))
            if not over and not self.signals:
                self.accelerate.poll(step)
        if not position.is_finished(self.stages) and self.signals:
            self._record(step)
            self._save(step)
            raise Interrupted(
                f"Stopped and saved. Continue with: {self.job.run.resume_command}",
                self.signals[0],
            )

    def _chores(self, step: Step, stage_is_over: bool, score: bool) -> None:
        now = self.position.seconds
        save = now - self.saved >= self.job.checkpoint_seconds
        save |= self.position.is_finished(self.stages)
        draw = stage_is_over or now - self.drawn >= max(GRID_SECONDS, GRID_GROWTH * now)
        if not (save or draw or score or now - self.logged >= self.job.log_seconds):
            return
        if save or draw or score:
            self._show(step)
        self._record(step, score)
        if draw:
            self.log.grid(self.position.images, self.job.plan.sampler)
            self.drawn = now
        if save:
            self._save(step)
        self.job.report.update(self.position.share_spent, self.notices())

    def _record(self, step: Step, score: bool = False) -> None:
        if not (stats := step.take_stats()):
            return
        recovery.require_finite(stats.values())
        if score:
            was_collapsed = self.watch.collapsed
            stats |= self.watch.score()
            recovery.require_finite(stats.values())
            if self.watch.collapsed and not was_collapsed:
                ui.say(f"Warning: {COLLAPSE_WARNING}")
        position = self.position
        values = {
            "seconds": round(position.seconds, 3),
            "images_per_second": round(self.meter.images_per_second, 2),
            **step.stage.knobs(position.progress(self.stages), position.steps),
            **stats,
        }
        self.log.scalars(
            position.images, values, {"stage": step.stage.name, "mode": self.accelerate.name}
        )
        self.logged = position.seconds

    def _show(self, step: Step) -> None:
        """Readies the sampler for the present point, once, and vouches for it."""
        point = self.position.stage, self.position.steps, self.position.retries
        if point != self.shown:
            step.stage.show(self.position.progress(self.stages))
            recovery.require_sound(self.job.plan, step.optimizer_state())
            self.shown = point

    def _save(self, step: Step) -> None:
        job, plan, began = self.job, self.job.plan, time.monotonic()
        self._show(step)
        # The model goes first: a checkpoint that says "finished" then vouches for it.
        job.save_model(job.run.latest, plan.sampler.state_dict(), {})
        Checkpoint(
            position=self.position,
            data=job.data_identity,
            nets=plan.nets.state_dict(),
            sampler=plan.sampler.state_dict(),
            optimizers=step.optimizer_state() if self.position.steps else {},
        ).write(job.run.checkpoint)
        # Counted from the end of a slow save, so that saving cannot crowd out training.
        self.saved = self.position.seconds + time.monotonic() - began

    def _stage_seconds(self, step_seconds: float) -> float:
        amount = self.position.stage_amount(self.stages)
        # Only what is left can repay compiling, but an exact run must choose as it did before.
        if self.position.unit == "seconds" or self.job.device.type != "cpu":
            amount *= 1 - self.position.progress(self.stages)
        if self.position.unit == "seconds":
            return amount
        return step_seconds * amount / self.stages[self.position.stage].reals_per_step

    def _set_clock(self) -> None:
        self.clock_zero = time.monotonic() - self.position.seconds
        self.logged = self.drawn = self.saved = self.position.seconds

    def _read_clock(self) -> None:
        self.position.seconds = time.monotonic() - self.clock_zero

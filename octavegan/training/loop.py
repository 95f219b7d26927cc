"""Walks through a Plan's stages, step by step."""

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
from octavegan.training.chores import Chores
from octavegan.training.clock import Clock
from octavegan.training.job import Job
from octavegan.training.meter import Meter
from octavegan.training.position import Position
from octavegan.training.signals import deferred_signals
from octavegan.training.step import Step


def train(job: Job, position: Position, optimizers: dict[str, torch.Tensor]) -> None:
    """Trains from `position` to the end. `optimizers` is their state, if a stage is under way."""
    with (
        deferred_signals() as signals,
        ui.progress_bar("Starting", 1.0) as advance,
        training_kernels(),
        torch.enable_grad(),
        closing(_Trainer(job, position, Meter(position, advance), signals)) as trainer,
    ):
        try:
            trainer.run(optimizers)
        except (Interrupted, TrainingError) as stop:
            with suppress(OSError):  # the stop itself is the news
                ending = "Stopped" if isinstance(stop, Interrupted) else "Failed"
                trainer.chores.report(ending, str(stop))
            raise
        trainer.chores.report("Finished")


class _Trainer:
    def __init__(self, job: Job, position: Position, meter: Meter, signals: list[int]) -> None:
        self.job, self.position, self.meter, self.stages = job, position, meter, job.plan.stages
        self.accelerate = Accelerator(job.train.mode, job.device, job.compiler)
        shrinks = [stage.shrink for stage in self.stages[position.stage :]]
        self.batches = Batches(job.pixels, job.labels, shrinks, job.seed, job.device, job.team)
        self.clock = Clock(position, job.team, signals)
        self.chores = Chores(job, position, self.clock, meter)

    def run(self, optimizers: dict[str, torch.Tensor]) -> None:
        while True:
            try:
                self._run_stage(optimizers)
            except recovery.NotFinite:
                optimizers, notice = recovery.roll_back(self.job, self.position)
                self.clock.set()
                self.chores.rolled_back(notice)
                continue
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                raise TrainingError(
                    f"The device ran out of memory at {self.stages[self.position.stage].name}. "
                    "Close other programs that use it, or take fewer images at a time: "
                    f"{self.job.run.resume_command} --micro-batch B"
                ) from None
            if self.position.is_finished(self.stages):
                return
            self.position.next_stage()

    def close(self) -> None:
        for part in (self.accelerate, self.batches, self.chores):
            part.close()

    def _run_stage(self, optimizers: dict[str, torch.Tensor]) -> None:
        job, position, own = self.job, self.position, self.stages[self.position.stage]

        def knobs(progress: float, steps: int) -> dict[str, float]:
            values = own.knobs(progress, steps)
            return values | {"lr": values["lr"] * position.lr_factor(own)}

        stage = replace(own, knobs=knobs)
        seed = derive_seed(job.seed, "retry", position.retries) if position.retries else job.seed
        with closing(Step(job.plan, stage, self.batches, seed, job.train.micro_batch)) as step:
            if position.steps:
                for name, tensor in step.optimizer_state().items():
                    tensor.copy_(optimizers.pop(name))
            # Saved first, so that even a failure to set this stage up loses nothing.
            self.chores.save(step)
            self.chores.report()
            if not position.stage_is_over(self.stages):
                self._enter(step)
                self._take_steps(step)

    def _enter(self, step: Step) -> None:
        position, mode = self.position, self.accelerate(step, self._stage_seconds)
        label = f"Stage {position.stage + 1}/{len(self.stages)}, {step.stage.name}"
        parts = f" ({step.micro_batch} at a time)" * (step.pieces > 1)
        ui.say(f"{label}: batch {step.stage.phases[0].reals}{parts}, {mode}")
        if position.steps:  # resumed: the schedule goes on from where it stopped
            position.lose(self.clock.seconds() - position.seconds)
            self.clock.set()
            self.chores.restart()
        else:
            self.clock.read()
            position.entered = position.fraction
        self.meter.start_stage(label)

    def _take_steps(self, step: Step) -> None:
        position, over = self.position, False
        while not over and not self.clock.signal:
            self.accelerate.poll(step)
            progress, images_before = position.progress(self.stages), position.images
            if (due := sum(progress >= reset for reset in step.stage.resets)) > position.resets:
                step.reset_optimizers()
                position.resets = due
            position.images = step(progress, position.steps, position.images)
            position.steps += 1
            position.stage_images += position.images - images_before
            self.clock.read()
            self.meter.tick()
            over = position.stage_is_over(self.stages)
            self.chores.after_step(step, self.accelerate.name, images_before)
        if self.clock.signal and not position.is_finished(self.stages):
            self.chores.record(step, self.accelerate.name)
            self.chores.save(step)
            raise Interrupted(
                f"Stopped and saved. Continue with: {self.job.run.resume_command}",
                self.clock.signal,
            )

    def _stage_seconds(self, step_seconds: float) -> float:
        amount = self.position.stage_amount(self.stages)
        # Only what is left can repay compiling, but an exact run must choose as it did before.
        if self.position.unit == "seconds" or self.job.device.type != "cpu":
            amount *= 1 - self.position.progress(self.stages)
        if self.position.unit == "seconds":
            return amount
        return step_seconds * amount / self.stages[self.position.stage].reals_per_step

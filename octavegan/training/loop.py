"""Walks through a Plan's stages, recording and saving on the way."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from octavegan import ui
from octavegan.data.batches import Batches
from octavegan.data.view import View
from octavegan.errors import Interrupted, TrainingError, is_out_of_memory
from octavegan.hardware import training_kernels
from octavegan.plan import Plan
from octavegan.training.accelerate import Accelerator
from octavegan.training.checkpoint import Checkpoint
from octavegan.training.folder import Run
from octavegan.training.log import Log
from octavegan.training.meter import Meter
from octavegan.training.position import Position
from octavegan.training.settings import Mode
from octavegan.training.signals import deferred_signals
from octavegan.training.step import Step

# Grids come at least this far apart, and ever more rarely: about 80 in a run of a day.
GRID_SECONDS, GRID_GROWTH = 15.0, 0.1


@dataclass(frozen=True, kw_only=True)
class Job:
    plan: Plan  # already on `device`
    pixels: View
    labels: np.ndarray
    data_identity: dict[str, Any]  # stored in checkpoints
    run: Run
    seed: int
    device: torch.device
    mode: Mode
    checkpoint_seconds: float
    log_seconds: float
    save_model: Callable[[], None]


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
            trainer.run_stage(optimizers)
            while not position.is_finished(job.plan.stages):
                position.next_stage()
                trainer.run_stage({})
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            raise TrainingError(
                f"The device ran out of memory at {job.plan.stages[position.stage].name}. "
                f"Continue with a smaller batch: {job.run.resume_command} --batch B"
            ) from None


class _Trainer:
    def __init__(
        self, job: Job, position: Position, log: Log, meter: Meter, signals: list[int]
    ) -> None:
        self.job, self.position, self.log, self.meter = job, position, log, meter
        self.signals, self.stages = signals, job.plan.stages
        self.accelerate = Accelerator(job.mode, job.device)
        shrinks = [stage.shrink for stage in self.stages[position.stage :]]
        self.batches = Batches(job.pixels, job.labels, shrinks, job.seed, job.device)
        self.clock_zero = time.monotonic() - position.seconds
        self.logged = self.drawn = self.saved = position.seconds
        self.mode = ""

    def run_stage(self, optimizers: dict[str, torch.Tensor]) -> None:
        job, stage = self.job, self.stages[self.position.stage]
        with closing(Step(job.plan, stage, self.batches, job.seed)) as step:
            if self.position.steps:
                for name, tensor in step.optimizer_state().items():
                    tensor.copy_(optimizers.pop(name))
            # Saved first, so that even a failure to set this stage up loses nothing.
            self._save(step)
            if not self.position.stage_is_over(self.stages):
                self._take_steps(step)

    def _take_steps(self, step: Step) -> None:
        position, stage = self.position, step.stage
        self.mode = self.accelerate(step, self._stage_seconds)
        label = f"Stage {position.stage + 1}/{len(self.stages)}, {stage.name}"
        ui.say(f"{label}: batch {stage.phases[0].reals}, {self.mode}")
        if position.steps:  # resumed: the schedule goes on from where it stopped
            self.clock_zero = time.monotonic() - position.seconds
        else:
            self._read_clock()
            position.entered = position.fraction
        self.meter.start_stage(label)
        over = False
        while not over and not self.signals:
            progress = position.progress(self.stages)
            if (due := sum(progress >= reset for reset in stage.resets)) > position.resets:
                step.reset_optimizers()
                position.resets = due
            position.images = step(progress, position.steps, position.images)
            position.steps += 1
            self._read_clock()
            self.meter.tick()
            over = position.stage_is_over(self.stages)
            self._chores(step, over)
        if not position.is_finished(self.stages) and self.signals:
            self._record(step)
            self._save(step)
            raise Interrupted(
                f"Stopped and saved. Continue with: {self.job.run.resume_command}",
                self.signals[0],
            )

    def _chores(self, step: Step, stage_is_over: bool) -> None:
        now = self.position.seconds
        save = now - self.saved >= self.job.checkpoint_seconds
        if stage_is_over or save or now - self.logged >= self.job.log_seconds:
            self._record(step)
        if stage_is_over or now - self.drawn >= max(GRID_SECONDS, GRID_GROWTH * now):
            step.stage.show(self.position.progress(self.stages))
            self.log.grid(self.position.images, self.job.plan.sampler)
            self.drawn = now
        if save or self.position.is_finished(self.stages):
            self._save(step)

    def _record(self, step: Step) -> None:
        if not (stats := step.take_stats()):
            return
        self._require(all(map(math.isfinite, stats.values())))
        position = self.position
        values = {
            "seconds": round(position.seconds, 3),
            "images_per_second": round(self.meter.images_per_second, 2),
            **step.stage.knobs(position.progress(self.stages), position.steps),
            **stats,
        }
        self.log.scalars(position.images, values, {"stage": step.stage.name, "mode": self.mode})
        self.logged = position.seconds

    def _save(self, step: Step) -> None:
        job, plan, began = self.job, self.job.plan, time.monotonic()
        self._require(all(bool(p.isfinite().all()) for p in plan.nets.parameters()))
        step.stage.show(self.position.progress(self.stages))
        # The model goes first: a checkpoint that says "finished" then vouches for it.
        job.save_model()
        Checkpoint(
            position=self.position,
            data=job.data_identity,
            nets=plan.nets.state_dict(),
            sampler=plan.sampler.state_dict(),
            optimizers=step.optimizer_state() if self.position.steps else {},
        ).write(job.run.checkpoint)
        # Counted from the end of a slow save, so that saving cannot crowd out training.
        self.saved = self.position.seconds + time.monotonic() - began

    def _require(self, finite: bool) -> None:
        if not finite:
            raise TrainingError(
                f"Training diverged: values were no longer finite after {self.position.images:,} "
                f"images. The last good model is {self.job.run.latest}. Train again with a lower "
                "learning rate, or with --set train.precision=fp32."
            )

    def _stage_seconds(self, step_seconds: float) -> float:
        amount = self.position.stage_amount(self.stages)
        # Only what is left can repay compiling, but an exact run must choose as it did before.
        if self.position.unit == "seconds" or self.job.device.type != "cpu":
            amount *= 1 - self.position.progress(self.stages)
        if self.position.unit == "seconds":
            return amount
        phases = self.stages[self.position.stage].phases
        return step_seconds * amount / sum(phase.reals / phase.every for phase in phases)

    def _read_clock(self) -> None:
        self.position.seconds = time.monotonic() - self.clock_zero

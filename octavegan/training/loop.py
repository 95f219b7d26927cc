"""The training loop: through a Plan's stages, step by step."""

from contextlib import closing, suppress
from dataclasses import replace

import torch

from octavegan.data.loader import BatchLoader
from octavegan.errors import Interrupted, TrainingError, is_out_of_memory
from octavegan.training import recovery
from octavegan.training.clock import Clock, deferred_signals
from octavegan.training.compile.modes import ExecutionMode
from octavegan.training.hooks import Hooks
from octavegan.training.job import Job
from octavegan.training.reporting.progress import ProgressBar
from octavegan.training.state import TrainState
from octavegan.training.step import Step
from octavegan.utils import console
from octavegan.utils.cuda import memory_limited
from octavegan.utils.devices import tuned_for_training
from octavegan.utils.rng import derive_seed


def train(job: Job, state: TrainState, optimizer_state: dict[str, torch.Tensor]) -> None:
    """Trains from `state` to the end. `optimizer_state` is their state, if a stage is under way."""
    with (
        deferred_signals() as signals,
        console.progress_bar("Starting", 1.0) as advance,
        tuned_for_training(),
        memory_limited(job.setup.device),
        torch.enable_grad(),
        closing(_Trainer(job, state, ProgressBar(state, advance), signals)) as trainer,
    ):
        try:
            trainer.run(optimizer_state)
        except (Interrupted, TrainingError) as stop:
            with suppress(OSError):  # the stop itself is the news
                ending = "Stopped" if isinstance(stop, Interrupted) else "Failed"
                trainer.hooks.report(ending, str(stop))
            raise
        trainer.hooks.report("Finished")
        if trainer.clock.signal:  # or a loop over several runs would go on to the next
            raise Interrupted("Stopped. The run had just finished.", trainer.clock.signal)


class _Trainer:
    def __init__(self, job: Job, state: TrainState, bar: ProgressBar, signals: list[int]) -> None:
        self.job, self.state, self.bar, self.stages = job, state, bar, job.plan.stages
        self.mode = ExecutionMode(job.train.mode, job.setup.device, job.compiler, self._sample)
        downscales = [stage.downscale for stage in self.stages[state.stage :]]
        self.loader = BatchLoader(
            job.setup.images, job.setup.labels, downscales, job.seed, job.setup.device, job.ranks
        )
        self.clock = Clock(state, job.ranks, signals)
        self.hooks = Hooks(job, state, self.clock, bar)

    def run(self, optimizer_state: dict[str, torch.Tensor]) -> None:
        while True:
            try:
                self._run_stage(optimizer_state)
            except recovery.NotFinite:
                optimizer_state, notice = recovery.roll_back(self.job, self.state)
                self.clock.rewind()
                self.hooks.rolled_back(notice)
                continue
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                raise TrainingError(
                    f"The device ran out of memory at {self.stages[self.state.stage].name}. "
                    "Close other programs that use it, or take fewer images at a time: "
                    f"{self.job.run.resume_command} --micro-batch B"
                ) from None
            if self.state.is_finished(self.stages):
                return
            self.state.next_stage()

    def close(self) -> None:
        for part in (self.mode, self.loader, self.hooks):
            part.close()

    def _run_stage(self, optimizer_state: dict[str, torch.Tensor]) -> None:
        job, state, unscaled = self.job, self.state, self.stages[self.state.stage]

        def schedule(progress: float, steps: int) -> dict[str, float]:
            values = unscaled.schedule(progress, steps)
            return values | {"lr": values["lr"] * state.lr_factor(unscaled)}

        stage = replace(unscaled, schedule=schedule)
        seed = derive_seed(job.seed, "retry", state.retries) if state.retries else job.seed
        with closing(Step(job.plan, stage, self.loader, seed, job.train.micro_batch)) as step:
            if state.steps:
                step.load_optimizer_state(optimizer_state)
            # Saved first, so that even a failure to set this stage up loses nothing.
            self.hooks.save(step)
            self.hooks.report()
            if not state.stage_is_over(self.stages):
                self._compile_stage(step)
                self._take_steps(step)

    def _compile_stage(self, step: Step) -> None:
        state, mode = self.state, self.mode(step, self._estimate_stage_seconds)
        label = f"Stage {state.stage + 1}/{len(self.stages)}, {step.stage.name}"
        note = f" ({step.micro_batch} at a time)" if step.accumulation_steps > 1 else ""
        console.say(f"{label}: batch {step.stage.phases[0].reals}{note}, {mode}")
        if state.steps:  # resumed: the schedule goes on from where it stopped
            state.deduct_setup_time(self.clock.seconds() - state.seconds)
            self.clock.rewind()
            self.hooks.restart()
        else:
            self.clock.tick()
            state.entered = state.fraction
        self.bar.start_stage(label)

    def _take_steps(self, step: Step) -> None:
        state, over = self.state, False
        while not over and not self.clock.signal:
            self.mode.poll(step)
            progress, images_before = state.progress(self.stages), state.images
            resets_due = sum(progress >= reset for reset in step.stage.optimizer_resets)
            if resets_due > state.resets:
                step.reset_optimizers()
                state.resets = resets_due
            state.images = step(progress, state.steps, state.images)
            state.steps += 1
            state.stage_images += state.images - images_before
            self.clock.tick()
            self.bar.tick()
            over = state.stage_is_over(self.stages)
            self.hooks.after_step(step, self.mode.name, images_before)
        if self.clock.signal and not state.is_finished(self.stages):
            self.hooks.record(step, self.mode.name)
            self.hooks.save(step)
            raise Interrupted(
                f"Stopped and saved. Continue with: {self.job.run.resume_command}",
                self.clock.signal,
            )

    def _sample(self, step: Step) -> None:
        """The most memory that the hooks cannot do without."""
        step.stage.prepare_sampler(self.state.progress(self.stages))
        self.job.plan.sampler.sample([0])

    def _estimate_stage_seconds(self, step_seconds: float) -> float:
        amount = self.state.stage_amount(self.stages)
        # Only what is left can repay compiling. A CPU's --images run counts the whole stage, so
        # that resuming picks the same mode, and ends on the same bits.
        if self.state.unit == "seconds" or self.job.setup.device.type != "cpu":
            amount *= 1 - self.state.progress(self.stages)
        if self.state.unit == "seconds":
            return amount
        return step_seconds * amount / self.stages[self.state.stage].reals_per_step

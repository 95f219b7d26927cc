"""What a run does between steps: logs, scores, draws and saves. Only rank 0 writes."""

from dataclasses import replace
from typing import Any

import numpy as np

from octavegan.storage.image_files import to_image
from octavegan.training import recovery
from octavegan.training.checkpoint import Checkpoint
from octavegan.training.clock import Clock
from octavegan.training.job import Job
from octavegan.training.reporting.callback import Progress
from octavegan.training.reporting.log import Log
from octavegan.training.reporting.progress import ProgressBar
from octavegan.training.state import TrainState
from octavegan.training.step import Step
from octavegan.training.validation import COLLAPSE_WARNING, Validator
from octavegan.utils import console

# Grids come at least this far apart, and ever more rarely: about 80 in a run of a day.
GRID_SECONDS, GRID_GROWTH = 15.0, 0.1


class Hooks:
    def __init__(self, job: Job, state: TrainState, clock: Clock, bar: ProgressBar) -> None:
        self.job, self.state, self.clock, self.bar = job, state, clock, bar
        self.stages, self.validator = job.plan.stages, Validator(job, state)
        self.log = Log(job.run, state.images) if job.ranks.is_main else None
        self.roll_backs: list[str] = []
        self.prepared_at: tuple[int, ...] = ()
        # A resumed run keeps its settings and its checkpoint until a step has worked.
        self.resumed_at = replace(state) if state.images else None
        self.has_saved_config = False
        self.restart()

    def restart(self) -> None:
        """After the clock has been set."""
        self.last_log = self.last_grid = self.last_save = self.state.seconds
        self.snapshots = self._snapshots_due()

    def after_step(self, step: Step, mode: str, images_before: int) -> None:
        job, now = self.job, self.state.seconds
        if self.resumed_at:
            self.save(step)
        over = self.state.stage_is_over(self.stages)
        score = self.validator.is_due(images_before, over)
        keep = self._snapshots_due() > self.snapshots
        save = now - self.last_save >= job.checkpoint.seconds or self.state.is_finished(self.stages)
        grid = over or now - self.last_grid >= max(GRID_SECONDS, GRID_GROWTH * now)
        if save or grid or score or keep:
            self._prepare_sampler(step)
        elif now - self.last_log < job.log.seconds:
            return
        line = self.record(step, mode, score)
        sheet = self._write_grid() if grid else None
        if keep:
            self._keep_snapshot()
        if save:
            self.save(step)
        self.report()
        if job.callback and line:
            picture = None if sheet is None else to_image(sheet)
            job.callback(Progress(job.run, self.state.share_spent, line, picture))

    def record(self, step: Step, mode: str, score: bool = False) -> dict[str, Any] | None:
        """Gives the line that it logs."""
        if not (stats := self.job.ranks.means(step.pop_stats())):
            return None
        recovery.require_finite(stats.values())
        if score:
            was_collapsed = self.validator.collapsed
            stats |= self.validator.score()
            recovery.require_finite(stats.values())
            self.bar.add_score(stats["quick_score"])
            if self.validator.collapsed and not was_collapsed:
                console.say(f"Warning: {COLLAPSE_WARNING}")
        state = self.state
        values = {
            "seconds": round(state.seconds, 3),
            "images_per_second": round(self.bar.images_per_second, 2),
            **step.stage.schedule(state.progress(self.stages), state.steps),
            **stats,
            **({"retries": state.retries} if state.retries else {}),
        }
        self.last_log, words = state.seconds, {"stage": step.stage.name, "mode": mode}
        return self.log.scalars(state.images, values, words) if self.log else None

    def save(self, step: Step) -> None:
        job, plan = self.job, self.job.plan
        if self.resumed_at and self.resumed_at.images == self.state.images:
            return
        self._prepare_sampler(step)
        if job.ranks.is_main:
            # The model goes first: a checkpoint that says "finished" then vouches for it.
            job.save_model(job.run.latest, plan.sampler.state_dict(), {})
            optimizers = step.optimizer_state() if self.state.steps else {}
            Checkpoint.of(plan, self.state, job.data_identity, optimizers).write(job.run.checkpoint)
            if not self.has_saved_config:
                job.save_config()
        self.resumed_at, self.has_saved_config = None, True
        # Counted from the end of a slow save, so that saving cannot crowd out training.
        self.last_save = self.clock.seconds()

    def rolled_back(self, notice: str) -> None:
        if self.resumed_at:  # the checkpoint does not yet know of an extension
            vars(self.state).update(vars(self.resumed_at), retries=self.state.retries)
        console.say(notice)
        self.roll_backs.append(notice)
        if self.log:
            self.log.rewind(self.state.images)
        self.restart()

    def report(self, ending: str | None = None, *news: str) -> None:
        """Updates the page if it is time to, or with an `ending` at once."""
        if not self.job.ranks.is_main:
            return
        notices = [*news, *self.roll_backs]
        if self.validator.collapsed:
            notices.insert(len(news), COLLAPSE_WARNING)
        if ending:
            self.job.report.write(ending, self.state.share_spent, notices)
        else:
            left = self.bar.seconds_left if len(self.bar.marks) > 1 else None
            self.job.report.update(self.state.share_spent, notices, left)

    def close(self) -> None:
        if self.log:
            self.log.close()

    def _write_grid(self) -> np.ndarray | None:
        self.last_grid = self.state.seconds
        return self.log.grid(self.state.images, self.job.plan.sampler) if self.log else None

    def _snapshots_due(self) -> int:
        return int(self.job.checkpoint.snapshots * self.state.share_spent)

    def _keep_snapshot(self) -> None:
        job, now = self.job, self.state
        if job.ranks.is_main:
            job.run.snapshots.mkdir(exist_ok=True)
            path = job.run.snapshots / f"images{now.images:09}.safetensors"
            point = {"images": now.images, "seconds": now.seconds}
            job.save_model(path, job.plan.sampler.state_dict(), {"point": point})
        self.snapshots = self._snapshots_due()

    def _prepare_sampler(self, step: Step) -> None:
        """Readies the sampler for the present point, once, and vouches for it."""
        point = self.state.stage, self.state.steps, self.state.retries
        if point != self.prepared_at:
            step.stage.prepare_sampler(self.state.progress(self.stages))
            recovery.require_finite_state(self.job, step.optimizer_state())
            self.prepared_at = point

"""What a run does between steps: logs, scores, draws and saves. Only the leader writes."""

from octavegan import ui
from octavegan.training import recovery
from octavegan.training.checkpoint import Checkpoint
from octavegan.training.clock import Clock
from octavegan.training.job import Job
from octavegan.training.log import Log
from octavegan.training.meter import Meter
from octavegan.training.position import Position
from octavegan.training.step import Step
from octavegan.training.watch import COLLAPSE_WARNING, Watch

# Grids come at least this far apart, and ever more rarely: about 80 in a run of a day.
GRID_SECONDS, GRID_GROWTH = 15.0, 0.1


class Chores:
    def __init__(self, job: Job, position: Position, clock: Clock, meter: Meter) -> None:
        self.job, self.position, self.clock, self.meter = job, position, clock, meter
        self.stages, self.watch = job.plan.stages, Watch(job, position)
        self.log = Log(job.run, position.images) if job.team.leads else None
        self.roll_backs: list[str] = []
        self.shown: tuple[int, ...] = ()
        self.restart()

    def restart(self) -> None:
        """After the clock has been set."""
        self.logged = self.drawn = self.saved = self.position.seconds
        self.snapshots = self._snapshots_due()

    def after_step(self, step: Step, mode: str, images_before: int) -> None:
        job, now = self.job, self.position.seconds
        over = self.position.stage_is_over(self.stages)
        score, keep = self.watch.is_due(images_before, over), self._snapshots_due() > self.snapshots
        save = now - self.saved >= job.checkpoint.seconds or self.position.is_finished(self.stages)
        draw = over or now - self.drawn >= max(GRID_SECONDS, GRID_GROWTH * now)
        if save or draw or score or keep:
            self._show(step)
        elif now - self.logged < job.log.seconds:
            return
        self.record(step, mode, score)
        if draw:
            self._draw()
        if keep:
            self._keep_snapshot()
        if save:
            self.save(step)
        self.report()

    def record(self, step: Step, mode: str, score: bool = False) -> None:
        if not (stats := self.job.team.means(step.take_stats())):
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
            **({"retries": position.retries} if position.retries else {}),
        }
        if self.log:
            self.log.scalars(position.images, values, {"stage": step.stage.name, "mode": mode})
        self.logged = position.seconds

    def save(self, step: Step) -> None:
        job, plan = self.job, self.job.plan
        self._show(step)
        if job.team.leads:
            # The model goes first: a checkpoint that says "finished" then vouches for it.
            job.save_model(job.run.latest, plan.sampler.state_dict(), {})
            optimizers = step.optimizer_state() if self.position.steps else {}
            Checkpoint.of(plan, self.position, job.data_identity, optimizers).write(
                job.run.checkpoint
            )
        # Counted from the end of a slow save, so that saving cannot crowd out training.
        self.saved = self.clock.seconds()

    def rolled_back(self, notice: str) -> None:
        ui.say(notice)
        self.roll_backs.append(notice)
        if self.log:
            self.log.rewind(self.position.images)
        self.restart()

    def report(self, ending: str | None = None, *news: str) -> None:
        """Updates the page if it is time to, or with an `ending` at once."""
        if not self.job.team.leads:
            return
        notices = [*news, *[COLLAPSE_WARNING] * self.watch.collapsed, *self.roll_backs]
        if ending:
            self.job.report.write(ending, self.position.share_spent, notices)
        else:
            self.job.report.update(self.position.share_spent, notices)

    def close(self) -> None:
        if self.log:
            self.log.close()

    def _draw(self) -> None:
        if self.log:
            self.log.grid(self.position.images, self.job.plan.sampler)
        self.drawn = self.position.seconds

    def _snapshots_due(self) -> int:
        return int(self.job.checkpoint.snapshots * self.position.share_spent)

    def _keep_snapshot(self) -> None:
        job, now = self.job, self.position
        if job.team.leads:
            job.run.snapshots.mkdir(exist_ok=True)
            path = job.run.snapshots / f"images{now.images:09}.safetensors"
            point = {"images": now.images, "seconds": now.seconds}
            job.save_model(path, job.plan.sampler.state_dict(), {"point": point})
        self.snapshots = self._snapshots_due()

    def _show(self, step: Step) -> None:
        """Readies the sampler for the present point, once, and vouches for it."""
        point = self.position.stage, self.position.steps, self.position.retries
        if point != self.shown:
            step.stage.show(self.position.progress(self.stages))
            recovery.require_sound(self.job, step.optimizer_state())
            self.shown = point

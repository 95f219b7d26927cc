"""Where a run stands, and how its length maps onto the stages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from octavegan.core.plan import Stage
from octavegan.training.settings import TrainSettings, Unit

LEAST_SHARE = 0.25


@dataclass(kw_only=True)
class TrainState:
    """The schedule goes from the fraction `start` to 1 as `unit` goes from `begins` to `ends`."""

    unit: Unit
    ends: float
    begins: float = 0.0
    start: float = 0.0
    images: int = 0
    seconds: float = 0.0
    stage: int = 0
    steps: int = 0  # within the stage
    stage_images: int = 0
    entered: float | None = None  # the fraction at the stage's first step
    resets: int = 0  # optimiser resets done within the stage
    retries: int = 0  # roll-backs after divergence, within the stage

    @classmethod
    def at_start(cls, settings: TrainSettings) -> Self:
        unit, amount = settings.length()
        return cls(unit=unit, ends=amount)

    @property
    def spent(self) -> float:
        return self.images if self.unit == "images" else self.seconds

    @property
    def share_spent(self) -> float:
        return min((self.spent - self.begins) / (self.ends - self.begins), 1.0)

    @property
    def fraction(self) -> float:
        return self.start + (1 - self.start) * self.share_spent

    def extend(self, unit: Unit, amount: float) -> None:
        """Fits what is left of the schedule into `amount` more."""
        self.start, self.unit = self.fraction, unit
        self.begins, self.ends = self.spent, self.spent + amount

    def deduct_setup_time(self, seconds: float) -> None:
        """Takes the time spent getting ready out of a timed run, but leaves it a share to train."""
        if self.unit == "seconds":
            self.ends -= min(seconds, (1 - LEAST_SHARE) * max(self.ends - self.seconds, 0))

    def progress(self, stages: Sequence[Stage]) -> float:
        """From 0 at the stage's first step to 1 at its end, so slow set-up cannot eat a fade."""
        if self.entered is None:
            return 0.0
        high = self._bounds(stages)[1]
        if self.fraction >= high:
            return 1.0
        # Rounded, so that float error cannot put the end of a fade one step late.
        return round((self.fraction - self.entered) / (high - self.entered), 12)

    def lr_factor(self, stage: Stage) -> float:
        """Each retry halves the learning rate for the rest of the stage."""
        cooling = min((1 - self.share_spent) / stage.cool_down, 1) if stage.cool_down else 1
        return cooling / 2**self.retries

    def stage_is_over(self, stages: Sequence[Stage]) -> bool:
        """However short the run, every stage takes a step."""
        if self.stage == len(stages) - 1:
            return self.steps > 0 and self.spent >= self.ends
        return self.steps > 0 and self.progress(stages) >= 1

    def is_finished(self, stages: Sequence[Stage]) -> bool:
        return self.stage == len(stages) - 1 and self.stage_is_over(stages)

    def stage_amount(self, stages: Sequence[Stage]) -> float:
        """The images or seconds that fall to the current stage."""
        low, high = self._bounds(stages)
        share = (high - max(low, self.start)) / (1 - self.start) if self.start < 1 else 1.0
        return share * (self.ends - self.begins)

    def next_stage(self) -> None:
        self.stage, self.steps, self.resets, self.entered = self.stage + 1, 0, 0, None
        self.stage_images = self.retries = 0

    def _bounds(self, stages: Sequence[Stage]) -> tuple[float, float]:
        lengths = [stage.length for stage in stages]
        low, high = (sum(lengths[:end]) / sum(lengths) for end in (self.stage, self.stage + 1))
        return low, high

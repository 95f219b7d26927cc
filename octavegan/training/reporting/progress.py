"""Training's speed and time left, as a bar on a terminal and as plain lines elsewhere."""

from collections import deque
from statistics import fmean

from octavegan.training.state import TrainState
from octavegan.utils import console

WINDOW_SECONDS = 10.0
TREND_SCORES, STEADY = 3, 0.05
PLAIN_LINE_SECONDS = 30.0


class ProgressBar:
    def __init__(self, state: TrainState, advance: console.Advance) -> None:
        self.state, self.advance = state, advance
        self.marks: deque[tuple[float, int]] = deque()
        self.next_line = state.seconds + WINDOW_SECONDS
        self.label = self.score = ""
        self.scores: deque[float] = deque(maxlen=TREND_SCORES)

    def start_stage(self, label: str) -> None:
        self.label, self.score = label, ""
        self.scores.clear()
        self.marks = deque([(self.state.seconds, self.state.images)])

    def add_score(self, score: float) -> None:
        """Its trend is against the few before, since each is noisy."""
        trend = ""
        if self.scores:
            change = score / max(fmean(self.scores), 1e-9) - 1
            trend = (
                " (steady)" if abs(change) < STEADY else " (worse)" if change > 0 else " (better)"
            )
        self.scores.append(score)
        self.score = f", score {score:.0f}{trend}"

    @property
    def seconds_left(self) -> float:
        """For a run that is counted in images, at the present rate."""
        left = max(self.state.ends - self.state.spent, 0)
        return left if self.state.unit == "seconds" else left / max(self.images_per_second, 1e-9)

    @property
    def images_per_second(self) -> float:
        seconds, images = self.marks[0]
        return (self.state.images - images) / max(self.state.seconds - seconds, 1e-9)

    def tick(self) -> None:
        now = self.state
        if now.seconds - self.marks[-1][0] < 0.2:
            return
        self.marks.append((now.seconds, now.images))
        while len(self.marks) > 2 and now.seconds - self.marks[0][0] > WINDOW_SECONDS:
            self.marks.popleft()
        rate, time_left = self.images_per_second, f"{console.duration(self.seconds_left)} left"
        if now.unit == "images":  # later stages are slower
            time_left += " at this rate"
        detail = f"{now.images:,} images, {rate:,.{0 if rate >= 10 else 1}f} images/s, {time_left}"
        detail += self.score
        self.advance(now.share_spent, self.label, detail)
        if not console.shows_bars() and now.seconds >= self.next_line:
            self.next_line = now.seconds + PLAIN_LINE_SECONDS
            console.say(f"{self.label} {now.share_spent:.0%} {detail}")

"""Training's speed and time left, as a bar on a terminal and as plain lines elsewhere."""

from collections import deque

from octavegan.training.state import TrainState
from octavegan.utils import console

WINDOW_SECONDS = 10.0
PLAIN_LINE_SECONDS = 30.0


class ProgressBar:
    def __init__(self, state: TrainState, advance: console.Advance) -> None:
        self.state, self.advance = state, advance
        self.marks: deque[tuple[float, int]] = deque()
        self.next_line = state.seconds + WINDOW_SECONDS
        self.label = ""

    def start_stage(self, label: str) -> None:
        self.label = label
        self.marks = deque([(self.state.seconds, self.state.images)])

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
        rate, left = self.images_per_second, max(now.ends - now.spent, 0)
        time_left = f"{console.duration(left)} left"
        if now.unit == "images":  # later stages are slower
            time_left = f"{console.duration(left / max(rate, 1e-9))} left at this rate"
        detail = f"{now.images:,} images, {rate:,.{0 if rate >= 10 else 1}f} images/s, {time_left}"
        self.advance(now.share_spent, self.label, detail)
        if not console.shows_bars() and now.seconds >= self.next_line:
            self.next_line = now.seconds + PLAIN_LINE_SECONDS
            console.say(f"{self.label} {now.share_spent:.0%} {detail}")

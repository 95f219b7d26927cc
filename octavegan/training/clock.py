"""The run's clock and its stop signal, which read the same in every process of a team."""

import math
import time

from octavegan.distributed.team import Team
from octavegan.training.position import Position


class Clock:
    """Whatever is decided from it is decided alike everywhere, so the processes stay in step."""

    def __init__(self, position: Position, team: Team, signals: list[int]) -> None:
        self.position, self.team, self.signals = position, team, signals
        self.signal = 0  # that any process has received
        self.zero = 0.0
        self.set()

    def seconds(self) -> float:
        now = time.monotonic() if self.team.leads else -math.inf
        now, signal = self.team.largest(now, self.signals[0] if self.signals else 0)
        self.signal = int(signal)
        return now - self.zero

    def read(self) -> None:
        self.position.seconds = self.seconds()

    def set(self) -> None:
        """To the position's seconds, as if no time had passed since."""
        self.zero += self.seconds() - self.position.seconds

"""Which picture a participant sees next, and for how long."""

import math
import secrets
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

DURATIONS_MS = (50, 75, 100, 150, 200, 300, 400, 650, 1000, 1500, 2000)

Cell = tuple[str, int]  # a source and a duration


class Progress(NamedTuple):
    done: int
    total: int


def planned_cells(sources: Sequence[str], participant: int, trials: int) -> Counter[Cell]:
    """A stretch of one cycle through all cells, in which source and duration both change each step.

    Any stretch is balanced, and each participant's begins where the last one's ended.
    """
    sizes = len(sources), len(DURATIONS_MS)
    lap, laps = math.lcm(*sizes), math.gcd(*sizes)  # with a common factor, a lap misses cells
    return Counter(
        (sources[step % len(sources)], DURATIONS_MS[(step + step // lap % laps) % sizes[1]])
        for step in range((participant - 1) * trials, participant * trials)
    )


class Schedule:
    """What is left of one participant's plan, after the trials in `past`, answered or not."""

    def __init__(
        self,
        pools: Mapping[str, int],
        participant: int,
        trials: int,
        past: Sequence[Mapping[str, Any]],
    ) -> None:
        self.participant, self.trials = participant, trials
        self.answered = Counter((t["source"], t["duration_ms"]) for t in past if t["answered"])
        self.left = planned_cells(list(pools), participant, trials) - self.answered
        self.unseen = {source: set(range(count)) for source, count in pools.items()}
        for trial in past:
            self.unseen[trial["source"]].discard(trial["picture"])

    def progress(self) -> Progress:
        """When reloads have used up a source's pictures, the study ends sooner."""
        wanted = Counter(source for source, _ in self.left.elements())
        possible = sum(min(count, len(self.unseen[source])) for source, count in wanted.items())
        done = self.answered.total()
        return Progress(done, min(done + possible, self.trials))

    def draw(self) -> tuple[str, int, int]:
        """Source, picture and duration. Each round of cells comes in a random order."""
        cells = [cell for cell in self.left if self.unseen[cell[0]]]
        least = min(self.answered[cell] for cell in cells)
        source, duration = secrets.choice([cell for cell in cells if self.answered[cell] == least])
        return source, secrets.choice(list(self.unseen[source])), duration

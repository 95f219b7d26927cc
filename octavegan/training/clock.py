"""The run's clock and its stop signal, which read the same on every rank."""

import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from octavegan.distributed.group import ProcessGroup
from octavegan.training.state import TrainState
from octavegan.utils.console import console


class Clock:
    """Whatever is decided from it is decided alike everywhere, so the processes stay in step."""

    def __init__(self, state: TrainState, ranks: ProcessGroup, signals: list[int]) -> None:
        self.state, self.ranks, self.signals = state, ranks, signals
        self.signal = 0  # that any process has received
        self.zero = 0.0
        self.rewind()

    def seconds(self) -> float:
        now = time.monotonic() if self.ranks.is_main else -math.inf
        now, received = self.ranks.all_reduce_max(now, self.signals[0] if self.signals else 0)
        self.signal = int(received)
        return now - self.zero

    def tick(self) -> None:
        self.state.seconds = self.seconds()

    def rewind(self) -> None:
        """To the position's seconds, as if no time had passed since."""
        self.zero += self.seconds() - self.state.seconds


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Ctrl-C waits for the step's end, in the list that this yields. A second acts at once."""
    received: list[int] = []
    # Only the main thread may handle signals.
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGINT, signal.SIGTERM] if is_main else []
    hangup = getattr(signal, "SIGHUP", None)  # the terminal was closed
    if is_main and hangup and signal.getsignal(hangup) != signal.SIG_IGN:  # as under nohup
        numbers.append(hangup)

    was_terminal = os.isatty(2)

    def note(number: int, frame: FrameType | None) -> None:
        if number == hangup:  # it often comes twice
            if os.isatty(2) != was_terminal:
                console.on_broken_pipe()
        elif received:
            raise KeyboardInterrupt
        received.append(number)

    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)

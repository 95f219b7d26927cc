"""A parallel map over a stream that may not fit in memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

MAX_THREADS = 16


def in_parallel[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Results in order, with only a few items in hand at once.

    Threads suffice because codecs release the interpreter's lock. Unlike processes, they need
    no `__main__` guard in the user's script and cannot outlive a killed run.
    """
    threads = min(os.cpu_count() or 1, MAX_THREADS)
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

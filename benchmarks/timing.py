"""Times two pieces of work side by side."""

import statistics
import time
from collections.abc import Callable

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

ROUNDS, SLOW_ROUNDS = 5, 3
ROUND_SECONDS = 1.0


def seconds_per_call(work: Callable[[], object], calls: int) -> float:
    synchronize()
    began = time.perf_counter()
    for _ in range(calls):
        work()
    synchronize()
    return (time.perf_counter() - began) / calls


def synchronize() -> None:
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()


def compare(*works: Callable[[], object], slow: bool = False) -> list[float]:
    """Median seconds per call of each. They take turns, so a busy spell slows all alike.

    Work that is `slow` takes so long that warming up is no part of it, and gets fewer rounds.
    """
    if slow:
        rounds = [[seconds_per_call(work, 1) for work in works] for _ in range(SLOW_ROUNDS)]
        return [statistics.median(times) for times in zip(*rounds, strict=True)]
    calls = []
    for work in works:
        seconds_per_call(work, 2)  # warms up
        calls.append(max(round(ROUND_SECONDS / seconds_per_call(work, 1)), 1))
    rounds = [list(map(seconds_per_call, works, calls)) for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def peak_flops(device: torch.device, dtype: torch.dtype) -> float:
    """Per second, in one large matrix product: the most that the device does in practice."""
    side = 8192 if device.type == "cuda" else 2048
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    return 2 * side**3 / min(seconds_per_call(lambda: matrix @ matrix, 2) for _ in range(ROUNDS))


class FlopCounter(TorchDispatchMode):
    """Counts by PyTorch's formulas. Its own counter hooks modules, and fails on `autograd.grad`."""

    flops = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if formula := flop_registry.get(func.overloadpacket):
            self.flops += formula(*args, **kwargs or {}, out_val=result)
        return result

"""Times the product's training step, in each mode, beside a peer's.

Ours also fetches its batch from the data cache. The peer is handed a batch that is already on
the device, so a slower loader costs it nothing.
"""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from benchmarks.timing import FlopCounter, compare, peak_flops
from octavegan.core.image_spec import ImageSpec
from octavegan.core.plan import Plan, Setup
from octavegan.data.loader import BatchLoader
from octavegan.data.subset import Subset
from octavegan.presets import compose
from octavegan.training.compile.modes import ExecutionMode
from octavegan.training.settings import Mode
from octavegan.training.step import Step
from octavegan.utils.devices import pick_dtype, tuned_for_training

IMAGES = 256
Work = Callable[[], None]


@dataclass(frozen=True, kw_only=True)
class Contest:
    preset: str
    side: int
    batch: int
    changes: dict[str, object] = field(default_factory=dict)
    peer_name: str
    peer: Callable[[torch.Tensor, int], Work]  # from reals [N, C, H, W] in [−1, 1], and the batch


def plan_of(
    preset: str,
    side: int,
    batch: int | None,
    changes: dict[str, object],
    device: torch.device,
    pixels: np.ndarray | None = None,
) -> tuple[Plan, Setup]:
    config = compose(preset, changes=changes)
    pixels = np.zeros((1, side, side, 3), np.uint8) if pixels is None else pixels
    setup = Setup(
        image_spec=ImageSpec(size=side, channels=3),
        images=Subset.of(pixels),
        labels=np.zeros(len(pixels), np.int64),
        batch=batch,
        mirror=config.data.mirror,
        device=device,
        dtype=pick_dtype(config.train.precision, device),
    )
    plan = config.with_auto_settings(setup).method.plan(setup)
    plan.move_to(device)
    return plan, setup


def ours(
    contest: Contest, pixels: np.ndarray, device: torch.device, mode: Mode
) -> tuple[Work, Step, str]:
    shape = contest.preset, contest.side, contest.batch
    plan, setup = plan_of(*shape, contest.changes, device, pixels)
    stage = plan.stages[-1]
    step = Step(plan, stage, BatchLoader(setup.images, setup.labels, [1], 0, device), seed=0)
    chosen = ExecutionMode(mode, device)(step, lambda one_step: 0.0)
    progress, steps = sum(stage.optimizer_resets) / 2, 0  # halfway through a fade, if there is one

    def work() -> None:
        nonlocal steps
        step(progress, steps, steps * contest.batch)
        steps += 1

    return work, step, f"{chosen}, {str(setup.dtype).removeprefix('torch.')}"


def measure(contest: Contest, device: torch.device, modes: list[Mode]) -> list[dict]:
    """A row per mode. The first mode's row has the plain name."""
    name, shape = f"step/{contest.preset}-{contest.side}", (IMAGES, contest.side, contest.side, 3)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, tuned_for_training():
        pixels = np.memmap(Path(folder) / "pixels", np.uint8, "w+", shape=shape)
        pixels[:] = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        works, steps, rows = [], [], []
        for mode in modes:
            began, held = time.perf_counter(), _reset_memory(device)
            work, step, label = ours(contest, pixels, device, mode)
            works.append(work)
            steps.append(step)
            row = {"name": f"{name}/{mode}" if rows else name, "mode": label}
            row |= {"setup": time.perf_counter() - began}
            if device.type == "cuda":
                work()
                row |= {"peak_gib": (torch.cuda.max_memory_allocated() - held) / 2**30}
            rows.append(row)
        works[-1]()  # the first step also has any lazy phase
        with FlopCounter() as counter:
            works[-1]()  # eager, so that its operations can be seen
        reals = torch.tensor(pixels[: 4 * contest.batch]).permute(0, 3, 1, 2).contiguous()
        peer = contest.peer(reals.to(device) / 127.5 - 1, contest.batch)
        *our_times, peer_time = compare(*works, peer)
    for step in steps:
        if not np.isfinite(list(step.pop_stats().values())).all():
            raise RuntimeError(f"{name} diverged, so its time means nothing.")
        step.close()
    shared = {"batch": contest.batch, "peer_name": contest.peer_name, "peer": peer_time}
    least = counter.flops / peak_flops(device, pick_dtype("auto", device))
    return [
        row | shared | {"ours": seconds, "share_of_peak": least / seconds}
        for row, seconds in zip(rows, our_times, strict=True)
    ]


def _reset_memory(device: torch.device) -> int:
    if device.type != "cuda":
        return 0
    torch.cuda.reset_peak_memory_stats()
    return torch.cuda.memory_allocated()

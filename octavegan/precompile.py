"""The process that compiles a stage for a run: `python -m octavegan.precompile SPEC …`.

It builds the same nets with random weights and blank images, so it needs nothing of the run's.
"""

import hashlib
import os
import sys
import threading
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock

from octavegan.config import Settings
from octavegan.data.batches import Batches
from octavegan.data.locate import cache_root
from octavegan.data.view import View
from octavegan.distributed.team import Team
from octavegan.hardware import describe
from octavegan.methods import AnyMethod
from octavegan.methods.base import Setup
from octavegan.sampler import Pictures
from octavegan.training.background import Compiler, frequent, program_path
from octavegan.training.step import Step


class Specification(Settings):
    """All that a traced step depends on."""

    method: AnyMethod
    pictures: Pictures
    batch: int | None
    mirror: bool
    dtype: str
    weights: Path | None
    device: str
    processes: int


def compiler_for(method: AnyMethod, setup: Setup, device: torch.device) -> Compiler:
    classes = tuple(map(str, range(len(setup.pictures.classes))))  # their names do not matter
    weights = method.frozen_weights(setup.weights)
    text = Specification(
        method=method,
        pictures=Pictures(
            size=setup.pictures.size, channels=setup.pictures.channels, classes=classes
        ),
        batch=setup.batch,
        mirror=setup.mirror,
        dtype=str(setup.dtype).removeprefix("torch."),
        weights=weights and weights.absolute(),
        # Compiled code names its GPU.
        device=f"cuda:{torch.cuda.current_device()}" if device.type == "cuda" else device.type,
        processes=setup.processes,
    ).model_dump_json()
    key = hashlib.sha256(f"{text} {torch.__version__} {sys.version} {describe(device)}".encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        key.update(source.read_bytes())
    cache = cache_root().resolve() / "compiled" / key.hexdigest()[:24]
    return Compiler([sys.executable, "-m", __name__, text], cache)


def compile_stage(wanted: Specification, name: str, micro_batch: int, folder: Path) -> None:
    from octavegan.training.trace import trace

    pictures, device = wanted.pictures, torch.device(wanted.device)
    setup = Setup(
        pictures=pictures,
        images=View.of(np.zeros((1, *reversed(pictures.size), pictures.channels), np.uint8)),
        labels=np.zeros(1, np.int64),
        batch=wanted.batch,
        mirror=wanted.mirror,
        dtype=getattr(torch, wanted.dtype),
        weights=wanted.weights,
        processes=wanted.processes,
    )
    if device.type == "cuda":
        torch.cuda.set_device(device)
    plan = wanted.method.plan(setup)
    plan.move_to(device)
    (stage,) = (stage for stage in plan.stages if stage.name == name)
    batches = Batches(setup.images, setup.labels, [], 0, device, Team(size=wanted.processes))
    step = Step(plan, stage, batches, 0, micro_batch)
    with FileLock(folder / ".lock"):  # machines may share the cache
        for index, phase in enumerate(frequent(stage)):
            if not (path := program_path(folder, index)).exists():
                trace(step, phase).save(path)


def _end_with_the_run() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_run, daemon=True).start()
    text, stage_name, images, target = sys.argv[1:]
    compile_stage(Specification.model_validate_json(text), stage_name, int(images), Path(target))

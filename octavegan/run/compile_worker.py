"""The process that compiles a stage for a run. The run starts it as a module.

It builds the same nets with random weights and blank images, so it needs nothing of the run's.
"""

import hashlib
import os
import pickle
import sys
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock

from octavegan.core.image_spec import ImageSpec
from octavegan.core.optim import DampenedSGD
from octavegan.core.plan import Setup
from octavegan.data.loader import BatchLoader
from octavegan.data.subset import Subset
from octavegan.distributed.group import ProcessGroup
from octavegan.methods.base import Method
from octavegan.training.compile.background import PACKAGE, Compiler, compiled_path, non_lazy_phases
from octavegan.training.step import Step
from octavegan.utils.devices import describe, to_device
from octavegan.utils.files import cache_root


def compiler_for(method: Method, setup: Setup) -> Compiler:
    spec, device, weights = setup.image_spec, setup.device, method.frozen_weights(setup.weights)
    classes = tuple(map(str, range(len(spec.classes))))  # their names do not matter
    if device.type == "cuda":  # compiled code names its GPU
        device = torch.device("cuda", torch.cuda.current_device())
    # Without all that a traced step does not depend on, so that runs share compiled code.
    setup = replace(
        setup,
        image_spec=ImageSpec(size=spec.size, channels=spec.channels, classes=classes),
        images=Subset.of(np.zeros((1, 1, 1, spec.channels), np.uint8)),
        held_out=None,
        labels=np.zeros(1, np.int64),
        weights=weights and weights.absolute(),
        device=device,
        minutes=None,
        total_images=None,
    )
    key = hashlib.sha256(
        repr((method, setup, torch.__version__, sys.version, describe(device))).encode()
    )
    for source in sorted(PACKAGE.rglob("*.py")):
        key.update(source.read_bytes())
    command = [sys.executable, "-m", __name__, pickle.dumps((method, setup)).hex()]
    return Compiler(command, cache_root().resolve() / "compiled" / key.hexdigest()[:24])


def compile_stage(method: Method, setup: Setup, name: str, micro_batch: int, folder: Path) -> None:
    from octavegan.training.compile.trace import trace

    spec, device = setup.image_spec, setup.device
    blank = Subset.of(np.zeros((1, *reversed(spec.size), spec.channels), np.uint8))
    if device.type == "cuda":
        torch.cuda.set_device(device)
    plan = method.plan(replace(setup, images=blank))
    (stage,) = (stage for stage in plan.stages if stage.name == name)
    # The GPU is the run's. A trace reads neither the averaged weights nor an optimiser's state.
    for module in (plan.nets, plan.frozen):
        to_device(module, device)
    groups = {
        name: replace(group, optimizer=lambda parameters: DampenedSGD([]))
        for name, group in stage.groups.items()
    }
    stage = replace(stage, groups=groups)
    loader = BatchLoader(blank, setup.labels, [], 0, device, ProcessGroup(0, setup.world_size))
    step = Step(plan, stage, loader, 0, micro_batch)
    with FileLock(folder / ".lock"):  # machines may share the cache
        for index, phase in enumerate(non_lazy_phases(stage)):
            if not (path := compiled_path(folder, index)).exists():
                trace(step, phase).save(path)


def _end_with_the_run() -> None:
    """The run holds the other end of standard input."""
    # On Windows, loading a library or starting a process stalls while standard input is being
    # read. So the pipe moves to a descriptor that nothing else looks at.
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def wait() -> None:
        os.read(pipe, 1)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


if __name__ == "__main__":
    _end_with_the_run()
    pickled, stage_name, images, target = sys.argv[1:]
    method, setup = pickle.loads(bytes.fromhex(pickled))
    compile_stage(method, setup, stage_name, int(images), Path(target))

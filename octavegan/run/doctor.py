"""`octavegan doctor`: trains a small Progressive GAN by every route, and says what it found."""

import math
import platform
import subprocess
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import numpy as np
import torch

from octavegan import model_io
from octavegan.data import cache
from octavegan.data.imageset import ImageSet
from octavegan.data.loader import BatchLoader
from octavegan.presets import RunConfig, compose
from octavegan.run import build
from octavegan.run.compile_worker import compiler_for
from octavegan.run.start import new_run
from octavegan.storage.run_dir import Run
from octavegan.training.compile.agreement import Reference, gradient_error
from octavegan.training.compile.modes import ExecutionMode
from octavegan.training.step import Step
from octavegan.utils import console, cuda
from octavegan.utils.devices import describe, pick_device, timed_call, tuned_for_training

# It needs no download, and its gradient penalty is the hardest thing that a route has to do.
SETTINGS = {"data.size": 8, "train.images": 64, "train.model_size": "small"}
PACKAGES = ("octavegan", "torch", "triton", "triton-windows", "timm", "numpy", "pillow")
COMPILE_SECONDS = 60
TIMED_STEPS = 10
MAX_PRECISION_ERROR = 0.3


def diagnose(device_name: str, show: Callable[[str], None]) -> bool:
    """Shows its findings line by line, as it goes. True if training works."""
    show(f"System: Python {platform.python_version()} on {platform.platform()}")
    show(f"Versions: {', '.join(_versions())}")
    device = pick_device(device_name)
    show(f"Device: {', '.join(_device_facts(device))}")
    advice = [problem] if device_name == "auto" and (problem := cuda.problem()) else []
    try:
        config = compose("pggan-quick", changes=SETTINGS | {"train.device": device.type})
        noise = np.random.default_rng(0).integers(256, size=(32, 8, 8, 3), dtype=np.uint8)
        dataset = cache.prepare_any(noise, config.data)
        with console.silenced(), tuned_for_training(), torch.enable_grad():
            _train_and_sample(config, dataset)
            show("Training, saving and sampling: work")
            advice += _check_precision(config, dataset, show)
            advice += _check_routes(config, dataset, show)
    except Exception:  # whatever it is, the report needs it
        show(f"Training fails:\n{traceback.format_exc().rstrip()}")
        remedy = "" if device.type == "cpu" else ", and meanwhile use --device cpu"
        advice.append(f"Report this output as a bug{remedy}.")
        works = False
    else:
        works = True
    show("\n  ".join(["What to change:", *advice]) if advice else "Nothing needs changing.")
    return works


def _versions() -> Iterator[str]:
    for name in PACKAGES:
        with suppress(PackageNotFoundError):
            yield f"{name} {version(name)}"
    yield f"built for CUDA {torch.version.cuda}" if torch.version.cuda else "built without CUDA"


def _device_facts(device: torch.device) -> Iterator[str]:
    yield describe(device)
    if device.type == "cpu":
        yield torch.backends.cpu.get_cpu_capability()
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        yield "compute capability {}.{}".format(*torch.cuda.get_device_capability(device))
        yield f"{free / 2**30:.1f} of {total / 2**30:.1f} GiB free"
        yield f"{console.counted(torch.cuda.device_count(), 'GPU')} in all"
        yield f"driver {cuda.nvidia_smi('driver_version') or 'unknown'}"


def _train_and_sample(config: RunConfig, dataset: ImageSet) -> None:
    eager = config.with_overrides({"train.mode": "eager"})
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        run = new_run(eager, dataset, Run(Path(folder, "run")), time.monotonic())
        model_io.load(run.path, config.train.device).sample(range(4))


@contextmanager
def _step(config: RunConfig, dataset: ImageSet) -> Iterator[Step]:
    setup = build.make_setup(config, dataset)
    plan = build.make_plan(config, setup, fresh=False)
    with (
        closing(BatchLoader(setup.images, setup.labels, [1], 0, setup.device)) as loader,
        closing(Step(plan, plan.stages[-1], loader, 0)) as step,
    ):
        yield step


def _check_precision(
    config: RunConfig, dataset: ImageSet, show: Callable[[str], None]
) -> list[str]:
    with _step(config, dataset) as step:
        name = str(step.plan.dtype).removeprefix("torch.")
        if step.plan.dtype == torch.float32:
            show(f"Precision: {name}, since this device has no quicker type")
            return []
        found = Reference(step).batches[0].results
    with _step(config.with_overrides({"train.precision": "fp32"}), dataset) as step:
        error = gradient_error(found, Reference(step).batches[0].results)
    show(f"Precision: {name}, with gradients {error:.1%} from float32's")
    if error > MAX_PRECISION_ERROR:
        return [f"This device's {name} is wrong. Train with --set train.precision=fp32."]
    return []


def _check_routes(config: RunConfig, dataset: ImageSet, show: Callable[[str], None]) -> list[str]:
    setup, advice = build.make_setup(config, dataset), []
    device = setup.device
    routes = {"eager": ExecutionMode("eager", device)}
    if device.type == "cuda":
        routes["CUDA graph"] = ExecutionMode("graph", device)
    if device.type != "mps":
        routes["compiled"] = ExecutionMode("auto", device, compiler_for(config.method, setup))
    show(f"{'Route':22}{'Gradients from eager':>22}{'Step':>12}{'GPU memory':>14}")
    for name, mode in routes.items():
        with _step(config, dataset) as step, closing(mode):
            failure = _take_route(mode, step)
            if name in mode.name:
                show(f"{mode.name:22}{mode.error:22.2%}{_speed_and_memory(step)}")
            else:
                show(f"{name:22}not used: {failure}")
                advice.append(_remedy(name, failure, device))
    return list(dict.fromkeys(advice))


def _take_route(mode: ExecutionMode, step: Step) -> str:
    """Gives the reason, if the route was not taken."""
    mode(step, lambda one_step: math.inf)
    if mode.compile_job and mode.compile_job.process:
        try:
            mode.compile_job.process.wait(COMPILE_SECONDS)
        except subprocess.TimeoutExpired:
            return f"it was still compiling after {COMPILE_SECONDS} s"
    mode.poll(step)
    return "; ".join(reason for _, reason in mode.failures)


def _speed_and_memory(step: Step) -> str:
    if is_cuda := step.device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    seconds = min(timed_call(step, 0.5, steps, 0) for steps in range(TIMED_STEPS))
    memory = f"{torch.cuda.max_memory_reserved() / 2**20:,.0f} MiB" if is_cuda else "-"
    return f"{seconds * 1e3:9.1f} ms{memory:>14}"


def _remedy(route: str, failure: str, device: torch.device) -> str:
    if "still compiling" in failure:
        return "Run this again to let the compiler finish. It keeps what it has done."
    if failure == cuda.NO_TRITON:
        return f"Training works, but compiling would make it quicker: {failure}"
    if route == "compiled" and "ompiler" in failure:
        language = "C" if device.type == "cuda" else "C++"
        return f"Training works, but long runs would be quicker with a {language} compiler."
    return f"Training works, but more slowly without the {route} route. Report this output."

"""Chooses a timed run's model size: the largest for which its minutes buy enough images."""

import gc
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import cache

import numpy as np
import torch

from octavegan.config import MAX_SIDE
from octavegan.core.image_spec import ImageSpec
from octavegan.core.plan import MODEL_SIZES, Setup, usual_model_size
from octavegan.data.loader import BatchLoader
from octavegan.data.subset import Subset
from octavegan.errors import is_out_of_memory
from octavegan.presets import RunConfig
from octavegan.training.step import Step
from octavegan.utils import console
from octavegan.utils.cuda import memory_limited
from octavegan.utils.devices import pick_device, pick_dtype, timed_call
from octavegan.utils.rng import seeded

GROWTH = 4.0  # each model size costs at least so many times as much per image as the one before
MOST_PER_THREAD = 60.0  # images a second of the small octave; a fast core with bf16 trains 43
TIMED_STEPS, TIMED_SECONDS = 3, 1.0  # whichever comes first

Compose = Callable[[Mapping[str, object]], RunConfig]


def sized(compose: Compose, world_size: int = 1) -> RunConfig:
    """`compose` gives the run's settings, with further ones by dotted name.

    A run that is counted in images keeps its device's usual size, so that it can be repeated.
    """
    usual = compose({})
    if usual.train.model_size or usual.train.images:
        return usual
    if getattr(usual.method, "generator", None) or usual.method.tasks.own:
        return usual  # a user's own code may suit only their data, which a trial has not seen
    configs = [compose({"train.model_size": name}) for name in MODEL_SIZES]
    trials = list(map(_trial, configs))
    (smallest, setup), (largest, _) = trials[0], trials[-1]
    if smallest.method == largest.method or not smallest.train.minutes:
        return usual  # a paper's preset, or the whole config.toml of an earlier run
    enough, minutes = usual.method.ENOUGH_IMAGES, smallest.train.minutes
    index = MODEL_SIZES.index(usual_model_size(setup.device))
    most = 60 * minutes * world_size * torch.get_num_threads() * MOST_PER_THREAD
    if setup.device.type == "cpu" and most < GROWTH * enough:
        console.say(f"Model size: small, as on any CPU like this in {minutes:g} minutes")
        return configs[0]

    @cache
    def images(index: int) -> float:
        return 60 * minutes * world_size * images_per_second(*trials[index])

    while index + 1 < len(configs) and images(index) >= GROWTH * enough:
        index += 1
    while index > 0 and images(index) < enough:
        index -= 1
    console.say(
        f"Model size: {MODEL_SIZES[index]}, of which {minutes:g} minutes train about "
        f"{float(f'{images(index):.2g}'):,.0f} images here. --set train.model_size changes it."
    )
    return configs[index]


def _trial(config: RunConfig) -> tuple[RunConfig, Setup]:
    """The whole settings for noise at the largest size that `config` allows."""
    size = config.data.crop or config.data.size or config.data.size_for(MAX_SIDE)
    device, channels = pick_device(config.train.device), config.data.channels or 3
    shape = (1, size.height, size.width, channels)
    noise = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    setup = Setup(
        image_spec=ImageSpec(size=size, channels=channels),
        images=Subset.of(noise),
        labels=np.zeros(1, np.int64),
        batch=config.train.batch,
        mirror=config.data.mirror,
        device=device,
        dtype=pick_dtype(config.train.precision, device),
        weights=config.train.weights,
        minutes=config.train.minutes,
    )
    return config.with_auto_settings(setup), setup


def images_per_second(config: RunConfig, setup: Setup) -> float:
    """Of the last stage's eager step. It is 0 if even one image at a time does not fit."""
    try:
        with console.silenced(), memory_limited(setup.device), torch.enable_grad():
            return _time_steps(config, setup)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        return 0.0
    finally:
        gc.collect()  # the trial's nets


def _time_steps(config: RunConfig, setup: Setup) -> float:
    with seeded(0):
        plan = config.method.plan(setup)
    plan.move_to(setup.device)
    stage, times = plan.stages[-1], list[float]()
    with (
        closing(BatchLoader(setup.images, setup.labels, [1], 0, setup.device)) as loader,
        closing(Step(plan, stage, loader, 0, config.train.micro_batch)) as step,
    ):
        timed_call(step, 1.0, 1, 0)  # warms up; step 1 has no lazy phase
        while len(times) < TIMED_STEPS and sum(times) < TIMED_SECONDS:
            times.append(timed_call(step, 1.0, 1, 0))
    return stage.reals_per_step / min(times)

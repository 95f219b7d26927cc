import atexit
import json
import shutil
import sys
import tempfile
from copy import deepcopy
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch

import octavegan
from octavegan.config import Size
from octavegan.core.image_spec import ImageSpec
from octavegan.core.plan import Setup
from octavegan.data.decoding.decode import decode
from octavegan.data.loader import BatchLoader
from octavegan.data.sources.demo import demo_source
from octavegan.data.subset import Subset
from octavegan.distributed.group import SINGLE_PROCESS
from octavegan.presets import compose
from octavegan.training.step import Step
from octavegan.utils.rng import seeded

TINY = {"method.latent": 8, "method.max_width": 8}
COMMAND = [sys.executable, "-m", "octavegan"]
TINY_FLAGS = ["--preset=pggan-quick", *(f"--set={name}={value}" for name, value in TINY.items())]


def noise_images(count, side=16, channels=3, seed=0):
    shape = (count, side, side, channels)
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def tiny_settings(preset):
    if preset.startswith("octave"):
        frozen = {"method.frozen_side": 28, "method.taps": (0, 2), "method.head_width": 8}
        frozen["method.pair_weight"] = 6  # which so few images would not get
        return TINY | frozen | ({"train.weights": str(dino_folder())} if preset == "octave" else {})
    return TINY if preset.startswith("pggan") else {"method.latent": 8, "method.width_scale": 0.02}


def train_tiny(data, settings=None, **flags):
    flags = {"device": "cpu", "batch": 4} | ({} if "minutes" in flags else {"images": 64}) | flags
    preset = flags.setdefault("preset", "pggan-quick")
    return octavegan.train(data, settings=tiny_settings(preset) | (settings or {}), **flags)


def random_dino():
    """The transformers library's DINOv2-small, with weights that need no download."""
    from transformers import Dinov2Config, Dinov2Model

    with seeded(0):
        model = Dinov2Model(Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518))
        for parameter in model.requires_grad_(False).parameters():
            parameter += 0.02 * torch.randn_like(parameter)
    return model.eval()


@cache
def dino_folder():
    folder = tempfile.mkdtemp(prefix="dino")
    atexit.register(shutil.rmtree, folder)
    random_dino().save_pretrained(folder)
    return Path(folder).resolve()


def read_log(run):
    return [json.loads(line) for line in run.log.read_text().splitlines()]


def setup_of(size, classes=(), dtype=torch.float32, batch=None, mirror=False):
    pictures = ImageSpec(size=size, channels=3, classes=classes)
    images = Subset.of(noise_images(20, max(pictures.size)), crop=pictures.size)
    labels = np.arange(20) % max(len(classes), 1)
    return Setup(
        image_spec=pictures,
        images=images,
        labels=labels,
        batch=batch,
        device=torch.device("cpu"),
        mirror=mirror,
        dtype=dtype,
    )


def full_plan(preset, size=None, batch=None, changes=None, classes=()):
    """The preset's own nets, without memory for their weights."""
    config = compose(preset, changes=changes)
    setup = setup_of(size or config.data.crop or config.data.size, classes, batch=batch)
    with torch.device("meta"):
        return config.method.plan(setup)


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def tiny_plan(preset="pggan", size=16, classes=(), dtype=torch.float32, changes=None):
    """Narrow nets, with no layer at zero, so that mistakes show."""
    narrow = tiny_settings(preset)
    if preset.startswith("pggan"):  # widths 16, 8, 4 and so on
        narrow = {"method.latent": 6, "method.base_width": 32, "method.max_width": 16}
        narrow["method.lr_ramp_images"] = 0
    config = compose(preset, changes=narrow | (changes or {}))
    with seeded(0), torch.no_grad():
        setup = setup_of(size, classes, dtype, 8, config.data.mirror)
        config = config.with_auto_settings(setup)
        plan = config.method.plan(
            replace(setup, weights=dino_folder() if preset == "octave" else None)
        )
        if dtype == torch.float64:
            plan.frozen.double()
        plan.init_from_data()
        for name, parameter in plan.nets.named_parameters():
            if name.endswith("picture.conv.weight") and not parameter.any():
                parameter.normal_()
            if name.endswith("bias"):
                parameter.normal_(0, 0.2)
        if "noise" in plan.nets:
            plan.nets["noise"].confidence.fill_(0.95)  # switches LSGAN's noise on
        for stage in plan.stages:
            group = stage.groups["g"]
            for average, parameter in zip(group.ema_parameters, group.parameters, strict=True):
                average.copy_(parameter)
    return config, plan


def step_of(plan, stage=-1, device="cpu", micro_batch=None, ranks=SINGLE_PROCESS):
    device = torch.device(device)
    plan.move_to(device)
    stage = plan.stages[stage]
    setup = setup_of(plan.sampler.size, plan.sampler.classes)
    batches = BatchLoader(setup.images, setup.labels, [stage.downscale], 0, device, ranks)
    return Step(plan, stage, batches, 0, micro_batch)


def watched(step, nets):
    """Where a step's latest gradients, and a copy of each phase's inputs, will appear."""
    gradients, batches = {}, []
    names = {parameter: name for name, parameter in nets.named_parameters()}
    for optimizer in step.optimizers.values():

        def step_and_record(found, hparams, optimizer=optimizer, plain=optimizer.step):
            gradients.update({names[optimizer.parameters[i]]: g for i, g in found.items()})
            plain(found, hparams)

        optimizer.step = step_and_record
    for phase, inputs in step.inputs.items():
        for tensors in (inputs.random, inputs.hparams):
            tensors.update({name: t.to(next(iter(names)).dtype) for name, t in tensors.items()})

        def run(inputs=inputs, run=step.runners[phase]):
            batches.append(deepcopy(inputs))
            run()

        step.runners[phase] = run
    return gradients, batches


def take_steps(step, count):
    """Every knob changes from step to step, which exposes a value frozen by tracing."""
    images = 0
    for index in range(count):
        images = step(0.01 * (index + 1), index, images)


def state_of(step):
    parts = {"nets": step.plan.nets.state_dict(), "sampler": step.plan.sampler.state_dict()}
    parts["optimizers"] = step.optimizer_state()
    return {f"{p}/{n}": t.clone() for p, tensors in parts.items() for n, t in tensors.items()}


def relative_error(actual, expected):
    actual, expected = (torch.cat([t.double().flatten() for t in ts]) for ts in (actual, expected))
    return ((actual - expected).norm() / expected.norm()).item()


@cache
def drawings():
    """600 pictures of the demo set, 32 px."""
    source = demo_source()
    return np.stack([decode(source.read(index), Size(32, 32)).pixels for index in range(600)])

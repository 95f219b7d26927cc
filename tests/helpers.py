import json
import sys

import numpy as np
import torch

import octavegan
from octavegan.data.batches import Batches
from octavegan.hardware import place
from octavegan.presets import compose
from octavegan.rng import seeded
from octavegan.sampler import Pictures
from octavegan.training.step import Step

TINY = {"method.latent": 8, "method.max_width": 8}
COMMAND = [sys.executable, "-m", "octavegan"]
TINY_FLAGS = [f"--set={name}={value}" for name, value in TINY.items()]


def noise_images(count, side=16, channels=3, seed=0):
    shape = (count, side, side, channels)
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def train_tiny(data, settings=None, **flags):
    flags = {"device": "cpu", "batch": 4} | ({} if "minutes" in flags else {"images": 64}) | flags
    return octavegan.train(data, settings=TINY | (settings or {}), **flags)


def read_log(run):
    return [json.loads(line) for line in run.log.read_text().splitlines()]


def tiny_plan(preset="pggan", size=16, classes=(), dtype=torch.float32, changes=None):
    """Widths 16, 8, 4 and so on, with biases that are not zero, so that mistakes show."""
    narrow = {"method.latent": 6, "method.base_width": 32, "method.max_width": 16}
    config = compose(preset, changes=narrow | {"method.lr_ramp_images": 0} | (changes or {}))
    pictures = Pictures(size=size, channels=3, classes=classes)
    with seeded(0), torch.no_grad():
        plan = config.method.plan(pictures, batch=8, mirror=config.data.mirror, dtype=dtype)
        for name, parameter in plan.nets.named_parameters():
            if name.endswith("bias"):
                parameter.normal_(0, 0.2)
        for buffer in plan.nets.buffers():
            buffer.fill_(0.95)  # switches LSGAN's noise on
    return config, plan


def step_of(plan, stage=-1, device="cpu"):
    device = torch.device(device)
    place(plan.nets, device)
    place(plan.sampler, device)
    stage = plan.stages[stage]
    labels = np.arange(20) % max(len(plan.sampler.classes), 1)
    batches = Batches(noise_images(20, plan.sampler.size.width), labels, [stage.shrink], 0, device)
    return Step(plan, stage, batches, seed=0)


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

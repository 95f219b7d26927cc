"""One Progressive GAN step, ours and pro-gan-pth's.

Both sides do the same work: full-width nets halfway through a fade, one WGAN-GP update of D,
one of G, Adam and the moving average. Ours also fetches its batch from the data cache. The
peer is handed a batch that is already on the device, so its slower loader costs it nothing.
"""

import contextlib
import io
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from pro_gan_pytorch import custom_layers, gan, losses, networks

from benchmarks.timing import compare
from octavegan.data.batches import Batches
from octavegan.hardware import pick_dtype, place, training_kernels
from octavegan.presets import compose
from octavegan.sampler import Pictures
from octavegan.training.accelerate import Accelerator
from octavegan.training.settings import Mode
from octavegan.training.step import Step

IMAGES = 256


def ours(
    pixels: np.ndarray, batch: int, device: torch.device, mode: Mode
) -> tuple[Callable[[], None], Step, str]:
    pictures = Pictures(size=pixels.shape[1], channels=3)
    dtype = pick_dtype("auto", device)
    plan = compose("pggan").method.plan(pictures, batch=batch, mirror=True, dtype=dtype)
    place(plan.nets, device)
    place(plan.sampler, device)
    stage = plan.stages[-1]
    step = Step(plan, stage, Batches(pixels, np.zeros(len(pixels)), [1], 0, device), seed=0)
    chosen = Accelerator(mode, device)(step, lambda one_step: 0.0)
    steps = 0

    def work() -> None:
        nonlocal steps
        step(stage.resets[0] / 2, steps, steps * batch)
        steps += 1

    return work, step, f"{chosen}, {str(dtype).removeprefix('torch.')}"


def peer(pixels: np.ndarray, batch: int, device: torch.device) -> Callable[[], None]:
    # Its call of this private method dates from PyTorch 1.10.
    custom_layers.EqualizedConvTranspose2d._output_padding = lambda *_: [0, 0]
    depth = pixels.shape[1].bit_length() - 1
    with contextlib.redirect_stdout(io.StringIO()):
        # With an index, "cuda" does not get wrapped in DataParallel, which would only slow it.
        pair = networks.Generator(depth), networks.Discriminator(depth)
        model = gan.ProGAN(*pair, device=torch.device(device.type, 0))
    g_adam, d_adam = (torch.optim.Adam(net.parameters(), 0.001, (0.0, 0.99)) for net in pair)
    reals = (torch.tensor(pixels[:batch]).permute(0, 3, 1, 2).contiguous() / 127.5 - 1).to(device)
    loss = losses.WganGP()

    def work() -> None:
        noise = torch.randn(batch, 512, device=device)
        model.optimize_discriminator(loss, d_adam, noise, reals, depth, 0.5)
        custom_layers.update_average(model.gen_shadow, model.gen, 0.999)
        model.optimize_generator(loss, g_adam, noise, reals, depth, 0.5)

    return work


def measure(side: int, batch: int, device: torch.device, modes: list[Mode]) -> list[dict]:
    """A row per mode. The first mode's row has the plain name."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, training_kernels():
        pixels = np.memmap(Path(folder) / "pixels", np.uint8, "w+", shape=(IMAGES, side, side, 3))
        pixels[:] = np.random.default_rng(0).integers(256, size=pixels.shape, dtype=np.uint8)
        works, steps, rows = [], [], []
        for mode in modes:
            began = time.perf_counter()
            work, step, label = ours(pixels, batch, device, mode)
            works.append(work)
            steps.append(step)
            name = f"step/pggan-{side}" + (f"/{mode}" if rows else "")
            rows.append({"name": name, "mode": label, "setup": time.perf_counter() - began})
        *our_times, peer_time = compare(*works, peer(pixels, batch, device))
    for step in steps:
        if not np.isfinite(list(step.take_stats().values())).all():
            raise RuntimeError(f"The step at {side} px diverged, so its time means nothing.")
        step.close()
    shared = {"device": device.type, "batch": batch, "peer_name": "pro-gan-pth 3.4", "unit": "s"}
    return [
        row | shared | {"ours": seconds, "peer": peer_time, "ratio": peer_time / seconds}
        for row, seconds in zip(rows, our_times, strict=True)
    ]

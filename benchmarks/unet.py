"""The peer in quality per minute: a diffusers U-Net, trained by v-prediction for the same time."""

import time
from copy import deepcopy

import numpy as np
import torch
import torch.nn.functional as F
from diffusers import DDIMScheduler, UNet2DModel

from octavegan.losses.augment import random_hflip
from octavegan.utils.devices import pick_dtype, tuned_for_training
from octavegan.utils.ops import from_pixels, to_pixels

SAMPLING_STEPS, LEARNING_RATE, WARM_UP = 12, 1e-3, 20


def train_and_sample(
    pixels: np.ndarray, seconds: float, count: int, device: torch.device
) -> tuple[np.ndarray, int]:
    """`count` pictures, whose drawing is not timed, and the number of images that it trained on."""
    torch.manual_seed(0)
    cuda, (_, side, _, channels) = device.type == "cuda", pixels.shape
    widths = (64, 128, 128, 256, 256) if cuda else (32, 64, 64, 64)
    net = UNet2DModel(
        side,
        channels,
        channels,
        block_out_channels=widths,
        down_block_types=["DownBlock2D"] * len(widths),
        up_block_types=["UpBlock2D"] * len(widths),
        layers_per_block=1,
        norm_num_groups=8,
    ).to(device, memory_format=torch.channels_last)
    scheduler = DDIMScheduler(
        beta_schedule="squaredcos_cap_v2",
        prediction_type="v_prediction",
        timestep_spacing="trailing",
    )
    bf16 = pick_dtype("auto", device) == torch.bfloat16
    average, batch = deepcopy(net), 32 if cuda else 16
    adam = torch.optim.Adam(net.parameters(), betas=(0.9, 0.99), fused=True)

    def predict(model: UNet2DModel, noisy: torch.Tensor, times: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device.type, torch.bfloat16, bf16):
            return model(noisy, times).sample.float()

    began, steps = time.monotonic(), 0
    with tuned_for_training():
        while (left := 1 - (time.monotonic() - began) / seconds) > 0:
            steps += 1
            adam.param_groups[0]["lr"] = LEARNING_RATE * min(steps / WARM_UP, 2 * left, 1)
            some = torch.tensor(pixels[torch.randint(len(pixels), (batch,)).numpy()], device=device)
            reals = from_pixels(random_hflip(some, torch.rand(batch, device=device)))
            noise, times = torch.randn_like(reals), torch.randint(1000, (batch,), device=device)
            guess = predict(net, scheduler.add_noise(reals, noise, times), times)
            adam.zero_grad()
            F.mse_loss(guess, scheduler.get_velocity(reals, noise, times)).backward()
            adam.step()
            with torch.no_grad():
                for old, new in zip(average.parameters(), net.parameters(), strict=True):
                    old.lerp_(new, 1 - 0.5 ** (20 / steps))  # the same half-life as octave's

        scheduler.set_timesteps(SAMPLING_STEPS, device)
        pictures = []
        for places in torch.arange(count).split(batch):
            x = torch.randn(len(places), channels, side, side, device=device)
            with torch.no_grad():
                for now in scheduler.timesteps:
                    x = scheduler.step(predict(average, x, now), now, x).prev_sample
            pictures.append(to_pixels(x).cpu().numpy())
    return np.concatenate(pictures), steps * batch

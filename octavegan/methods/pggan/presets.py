"""`--preset` names these, with hyphens. `octavegan presets` prints their docstrings."""

from octavegan.config import Size
from octavegan.core.plan import ModelSize
from octavegan.data.imageset import DataSettings
from octavegan.losses.adversarial import LossSettings
from octavegan.methods.base import QUICK_SIZES, Preset
from octavegan.methods.pggan.method import PGGAN

# Narrow nets bear a higher rate, and a slow device does best to stay long at the cheap sizes.
QUICK: dict[ModelSize, dict[str, object]] = {
    "small": {
        "latent": 64,
        "base_width": 512,
        "max_width": 32,
        "lr": 0.012,
        "phase_images": 1_500_000,
    },
    "medium": {"latent": 128, "base_width": 1024, "max_width": 128},
    "large": {"latent": 256, "base_width": 4096, "max_width": 256},
}


def pggan_quick(model_size: ModelSize) -> Preset:
    """Progressive GAN, narrowed to suit the hardware and a ten-minute run."""
    method = PGGAN(
        phase_images=600_000, total_images=12_000_000, batch=(16,), lr=(0.004,), lr_ramp_images=0
    )
    data = DataSettings(max_size=QUICK_SIZES[model_size])
    return Preset(method.with_overrides(QUICK[model_size]), data, minutes=10)


def pggan(model_size: ModelSize) -> Preset:
    """Progressive GAN as in the paper: WGAN-GP, 19 million images."""
    return Preset(PGGAN())


def pggan_lsgan(model_size: ModelSize) -> Preset:
    """The same with the least-squares loss and adaptive noise in the critic."""
    return Preset(PGGAN(loss=LossSettings(kind="lsgan")))


def pggan_cifar10(model_size: ModelSize) -> Preset:
    """The paper's CIFAR-10 settings: 32 px, 128 channels, simultaneous updates."""
    method = PGGAN(
        latent=128,
        max_width=128,
        phase_images=400_000,
        total_images=20_000_000,
        batch=(16,),
        lr_ramp_images=0,
        simultaneous=True,
        loss=LossSettings(penalty_target=750),
    )
    return Preset(data=DataSettings(size=Size(32, 32), mirror=False), method=method)


def pggan_release(model_size: ModelSize) -> Preset:
    """The authors' later schedule: larger batches at low resolution, 12 million images."""
    method = PGGAN(
        stddev_group=4,
        phase_images=600_000,
        total_images=12_000_000,
        batch=(128, 128, 128, 64, 32, 16, 8, 4),
        lr=(*[0.001] * 8, 0.0015),
        lr_ramp_images=0,
    )
    return Preset(method)


PRESETS = [pggan_quick, pggan, pggan_lsgan, pggan_cifar10, pggan_release]

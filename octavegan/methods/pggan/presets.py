"""`--preset` names these, with hyphens. `octavegan presets` prints their docstrings."""

from octavegan.config import Size
from octavegan.data.imageset import DataSettings
from octavegan.losses.adversarial import LossSettings
from octavegan.methods.base import Preset
from octavegan.methods.pggan.method import PGGAN


def pggan_quick(cuda: bool) -> Preset:
    """Progressive GAN, narrowed to suit the hardware and a ten-minute run."""
    method = PGGAN(
        latent=256 if cuda else 64,
        base_width=4096 if cuda else 512,
        max_width=256 if cuda else 64,
        phase_images=600_000,
        total_images=12_000_000,
        batch=(16,),
        lr=(0.004,),
        lr_ramp_images=0,
    )
    data = DataSettings(max_size=256 if cuda else 64)
    return Preset(method, data, minutes=10)


def pggan(cuda: bool) -> Preset:
    """Progressive GAN as in the paper: WGAN-GP, 19 million images."""
    return Preset(PGGAN())


def pggan_lsgan(cuda: bool) -> Preset:
    """The same with the least-squares loss and adaptive noise in the critic."""
    return Preset(PGGAN(loss=LossSettings(kind="lsgan")))


def pggan_cifar10(cuda: bool) -> Preset:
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


def pggan_release(cuda: bool) -> Preset:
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

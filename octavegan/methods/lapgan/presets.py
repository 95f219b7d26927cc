"""`--preset` names these, with hyphens. `octavegan presets` prints their docstrings."""

from octavegan.config import MAX_SIDE, Size
from octavegan.core.plan import ModelSize
from octavegan.core.soap import MAX_AXIS
from octavegan.data.imageset import DataSettings
from octavegan.methods.base import QUICK_SIZES, Preset
from octavegan.methods.lapgan.method import LAPGAN


def lapgan_quick(model_size: ModelSize) -> Preset:
    """LAPGAN with SOAP and R1, narrowed to suit the hardware and a ten-minute run."""
    scale = 0.5 if model_size == "small" else 1.0
    base_width = round(MAX_AXIS / scale)  # wider than SOAP rotates, the base learns far worse
    method = LAPGAN(
        latent=32,
        base_widths=(base_width, base_width),
        width_scale=scale,
        optimizer="soap",
        lr=0.0002,
        momentum=0,
        batch=(128, 32, 16),  # a small batch leaves the base speckled
        gamma=0.6,  # without R1, the base keeps only one kind of picture
    )
    return Preset(method, DataSettings(max_size=QUICK_SIZES[model_size]), minutes=10)


def lapgan(model_size: ModelSize) -> Preset:
    """LAPGAN for CIFAR-10: sizes 8, 14 and 28, on corner crops of 32 px images."""
    data = DataSettings(size=Size(32, 32), crop=Size(28, 28), holdout=5000, mirror=False)
    return Preset(data=data, method=LAPGAN())


def lapgan_stl10(model_size: ModelSize) -> Preset:
    """LAPGAN for STL-10: sizes 8, 16, 32, 64 and 96."""
    data = DataSettings(size=Size(96, 96), holdout=500, mirror=False)
    return Preset(data=data, method=LAPGAN())


def lapgan_lsun(model_size: ModelSize) -> Preset:
    """LAPGAN for one LSUN scene: sizes 4 to 64, with the deeper nets, on random crops."""
    method = LAPGAN(base_side=4, refiner="large", lr=0.01, momentum=0, pause_margin=0.3)
    data = DataSettings(size=Size(96, 96), crop=Size(64, 64), random_crop=True, holdout=500)
    return Preset(method, data)


def gan_dense(model_size: ModelSize) -> Preset:
    """LAPGAN's baseline: one pair of dense nets at full size."""
    return Preset(LAPGAN(base_side=MAX_SIDE, base_widths=(8000, 1600)), lapgan(model_size).data)


PRESETS = [lapgan_quick, lapgan, lapgan_stl10, lapgan_lsun, gan_dense]

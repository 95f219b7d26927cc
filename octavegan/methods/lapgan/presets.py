"""`--preset` names these, with hyphens. `octavegan presets` prints their docstrings."""

from octavegan.config import MAX_SIDE, Size
from octavegan.core.plan import ModelSize
from octavegan.data.imageset import DataSettings
from octavegan.methods.base import Preset
from octavegan.methods.lapgan.method import LAPGAN


def lapgan(model_size: ModelSize) -> Preset:
    """LAPGAN for CIFAR-10: sizes 8, 14 and 28, on corner crops of 32 px images."""
    data = DataSettings(size=Size(32, 32), crop=Size(28, 28), holdout=5000, mirror=False)
    return Preset(data=data, method=LAPGAN())


def lapgan_stl10(model_size: ModelSize) -> Preset:
    """LAPGAN for STL-10: sizes 8, 16, 32, 64 and 96."""
    data = DataSettings(size=Size(96, 96), holdout=500, mirror=False)
    return Preset(data=data, method=LAPGAN())


def lapgan_lsun(model_size: ModelSize) -> Preset:
    """LAPGAN for one LSUN scene: sizes 4 to 64, with the deeper nets."""
    method = LAPGAN(base_side=4, refiner="large", lr=0.01)
    data = DataSettings(size=Size(64, 64), holdout=500, mirror=False)
    return Preset(method, data)


def gan_dense(model_size: ModelSize) -> Preset:
    """LAPGAN's baseline: one pair of dense nets at full size."""
    return Preset(LAPGAN(base_side=MAX_SIDE, base_widths=(8000, 1600)), lapgan(model_size).data)


PRESETS = [lapgan, lapgan_stl10, lapgan_lsun, gan_dense]

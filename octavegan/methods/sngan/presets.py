"""`--preset` names these, with hyphens. `octavegan presets` prints their docstrings."""

from octavegan.config import Size
from octavegan.core.plan import ModelSize
from octavegan.data.imageset import DataSettings
from octavegan.losses.pretext import TaskSettings
from octavegan.methods.base import MAX_SIZES, Preset
from octavegan.methods.sngan.method import SNGAN

# With momentum, or Adam at 0.001, whole kinds of picture are dropped.
QUICK: dict[ModelSize, dict[str, object]] = {
    "small": {"width_scale": 0.125, "optimizer": "soap", "lr": 0.0005},
    "medium": {"width_scale": 0.5, "lr": 0.0004},
    "large": {"lr": 0.0004},
}


def _resnet(tasks: TaskSettings, side: int = 32) -> Preset:
    return Preset(data=DataSettings(size=Size(side, side), mirror=False), method=SNGAN(tasks=tasks))


def ssgan_quick(model_size: ModelSize) -> Preset:
    """ssgan with one critic step, narrowed to suit the hardware and a ten-minute run."""
    # At the published weight, G may drop the kinds of picture that are hard to orient.
    tasks = TaskSettings(rotation=True, rotation_weights=(1.0, 0.1))
    method = SNGAN(tasks=tasks, critic_steps=1, batch=16)
    data = DataSettings(max_size=MAX_SIZES[model_size] // 2)
    return Preset(method.with_overrides(QUICK[model_size]), data, minutes=10)


def gan_resnet(model_size: ModelSize) -> Preset:
    """A ResNet GAN with spectral norm and the hinge loss, at 32 px."""
    return _resnet(TaskSettings())


def ssgan(model_size: ModelSize) -> Preset:
    """gan-resnet with the rotation task."""
    return _resnet(TaskSettings(rotation=True))


def sscgan(model_size: ModelSize) -> Preset:
    """gan-resnet with the patch-position task."""
    return _resnet(TaskSettings(position=True))


def ss_sscgan(model_size: ModelSize) -> Preset:
    """gan-resnet with both tasks."""
    return _resnet(TaskSettings(rotation=True, position=True))


def ss_sscgan_overlap(model_size: ModelSize) -> Preset:
    """gan-resnet with both tasks, and patches that overlap at their edges."""
    return _resnet(TaskSettings(rotation=True, position=True, overlap=1 / 8))


def ss_sscgan_stl10(model_size: ModelSize) -> Preset:
    """ss-sscgan for STL-10: the deeper nets, at 48 px."""
    return _resnet(TaskSettings(rotation=True, position=True), side=48)


PRESETS = [ssgan_quick, gan_resnet, ssgan, sscgan, ss_sscgan, ss_sscgan_overlap, ss_sscgan_stl10]

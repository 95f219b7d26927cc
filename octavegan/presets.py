"""The settings of a whole run, and the named recipes."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

import torch
from pydantic import NonNegativeInt, PositiveInt

from octavegan.config import MAX_SIDE, Settings, Size, flatten, read_toml
from octavegan.data.imageset import DataSettings
from octavegan.errors import InputError, unknown
from octavegan.hardware import pick_device
from octavegan.methods import AnyMethod
from octavegan.methods.base import Setup
from octavegan.methods.laplacian import Laplacian
from octavegan.methods.octave import Octave
from octavegan.methods.progressive import Progressive
from octavegan.methods.resnet import ResNet
from octavegan.objective.losses import LossSettings
from octavegan.objective.tasks import TaskSettings
from octavegan.storage import FORMAT_VERSION, check_version
from octavegan.training.settings import CheckpointSettings, LogSettings, TrainSettings

DEFAULT = "octave"
LENGTHS = ("train.images", "train.minutes")


class Start(Settings):
    """The model that a run starts from. Set by --from and by `retrain`."""

    model: str | None = None  # an absolute path
    levels: PositiveInt | None = None  # that it has already grown
    level: str | None = None  # the only one that trains, afresh


class RunConfig(Settings):
    format_version: int = FORMAT_VERSION
    preset: str = DEFAULT
    seed: NonNegativeInt = 0
    data: DataSettings = DataSettings()
    train: TrainSettings = TrainSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    log: LogSettings = LogSettings()
    start: Start = Start()
    method: AnyMethod = Octave()

    def filled(self, setup: Setup, device: torch.device) -> Self:
        """With the method's own choice for whatever is still None."""
        given = flatten(self.model_dump()) | {
            "train.minutes": self.train.minutes or self.train.images
        }
        chosen = self.method.automatic(setup, device)
        return self.changed({name: value for name, value in chosen.items() if given[name] is None})


def octave(cuda: bool) -> RunConfig:
    """Octaves of detail on a fitted base, judged through a frozen DINOv2."""
    method = Octave(base=None, pixel_critic=None, optimizer=None, moment_weight=25)
    return RunConfig(data=DataSettings(max_size=256 if cuda else 64), method=method)


def octave_scratch(cuda: bool) -> RunConfig:
    """The same generator and base, before a pixel critic alone. It needs no download."""
    return octave(cuda).changed({"method.frozen": False})


def pggan_quick(cuda: bool) -> RunConfig:
    """Progressive GAN, narrowed to suit the hardware and a ten-minute run."""
    method = Progressive(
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
    return RunConfig(data=data, train=TrainSettings(minutes=10), method=method)


def pggan(cuda: bool) -> RunConfig:
    """Progressive GAN as in the paper: WGAN-GP, 19 million images."""
    return RunConfig(method=Progressive())


def pggan_lsgan(cuda: bool) -> RunConfig:
    """The same with the least-squares loss and adaptive noise in the critic."""
    return RunConfig(method=Progressive(loss=LossSettings(kind="lsgan")))


def pggan_cifar10(cuda: bool) -> RunConfig:
    """The paper's CIFAR-10 settings: 32 px, 128 channels, simultaneous updates."""
    method = Progressive(
        latent=128,
        max_width=128,
        phase_images=400_000,
        total_images=20_000_000,
        batch=(16,),
        lr_ramp_images=0,
        simultaneous=True,
        loss=LossSettings(penalty_target=750),
    )
    return RunConfig(data=DataSettings(size=Size(32, 32), mirror=False), method=method)


def pggan_release(cuda: bool) -> RunConfig:
    """The authors' later schedule: larger batches at low resolution, 12 million images."""
    method = Progressive(
        stddev_group=4,
        phase_images=600_000,
        total_images=12_000_000,
        batch=(128, 128, 128, 64, 32, 16, 8, 4),
        lr=(*[0.001] * 8, 0.0015),
        lr_ramp_images=0,
    )
    return RunConfig(method=method)


def lapgan(cuda: bool) -> RunConfig:
    """LAPGAN for CIFAR-10: sizes 8, 14 and 28, on corner crops of 32 px images."""
    data = DataSettings(size=Size(32, 32), crop=Size(28, 28), holdout=5000, mirror=False)
    return RunConfig(data=data, method=Laplacian())


def lapgan_stl10(cuda: bool) -> RunConfig:
    """LAPGAN for STL-10: sizes 8, 16, 32, 64 and 96."""
    data = DataSettings(size=Size(96, 96), holdout=500, mirror=False)
    return RunConfig(data=data, method=Laplacian())


def lapgan_lsun(cuda: bool) -> RunConfig:
    """LAPGAN for one LSUN scene: sizes 4 to 64, with the deeper nets."""
    method = Laplacian(base_side=4, refiner="large", lr=0.01)
    data = DataSettings(size=Size(64, 64), holdout=500, mirror=False)
    return RunConfig(data=data, method=method)


def gan_dense(cuda: bool) -> RunConfig:
    """LAPGAN's baseline: one pair of dense nets at full size."""
    return lapgan(cuda).changed({"method.base_side": MAX_SIDE, "method.base_widths": (8000, 1600)})


def _resnet(tasks: TaskSettings) -> RunConfig:
    return RunConfig(data=DataSettings(size=Size(32, 32), mirror=False), method=ResNet(tasks=tasks))


def gan_resnet(cuda: bool) -> RunConfig:
    """A ResNet GAN with spectral norm and the hinge loss, at 32 px."""
    return _resnet(TaskSettings())


def ssgan(cuda: bool) -> RunConfig:
    """gan-resnet with the rotation task."""
    return _resnet(TaskSettings(rotation=True))


def sscgan(cuda: bool) -> RunConfig:
    """gan-resnet with the patch-position task."""
    return _resnet(TaskSettings(position=True))


def ss_sscgan(cuda: bool) -> RunConfig:
    """gan-resnet with both tasks."""
    return _resnet(TaskSettings(rotation=True, position=True))


def ss_sscgan_overlap(cuda: bool) -> RunConfig:
    """gan-resnet with both tasks, and patches that overlap at their edges."""
    return _resnet(TaskSettings(rotation=True, position=True, overlap=1 / 8))


PRESETS: dict[str, Callable[[bool], RunConfig]] = {
    recipe.__name__.replace("_", "-"): recipe
    for recipe in (
        *(octave, octave_scratch),
        *(pggan_quick, pggan, pggan_lsgan, pggan_cifar10, pggan_release),
        *(lapgan, lapgan_stl10, lapgan_lsun, gan_dense),
        *(gan_resnet, ssgan, sscgan, ss_sscgan, ss_sscgan_overlap),
    )
}


def compose(
    preset: str | None = None,
    file: Path | None = None,
    changes: Mapping[str, object] | None = None,
    inherited: Mapping[str, object] | None = None,
) -> RunConfig:
    """A preset, then what is `inherited` from a model, then a TOML file, then `changes`.

    All are by dotted name, and the later wins.
    """
    from_file, inherited = flatten(read_toml(file)) if file else {}, inherited or {}
    if file:
        check_version(file, from_file.get("format_version", FORMAT_VERSION))
    # Another run's settings serve for a new one, but its starting point does not come along.
    from_file = {name: value for name, value in from_file.items() if not name.startswith("start.")}
    layers = _uncropped(one_length(from_file)) | _uncropped(one_length(changes or {}))
    if preset and layers.get("preset", preset) != preset:
        raise InputError(
            f"The settings are for the preset {layers['preset']}, and --preset says {preset}. "
            "Keep one of them."
        )
    name = preset or str(layers.get("preset", inherited.get("preset", DEFAULT)))
    if name not in PRESETS:
        raise unknown("preset", name, PRESETS)
    recipe = PRESETS[name](pick_device(str(layers.get("train.device", "auto"))).type == "cuda")
    if (kind := inherited.get("method.kind", recipe.method.kind)) != recipe.method.kind:
        raise InputError(
            f"Cannot start {name} from that model: method.kind is {kind} there and "
            f"{recipe.method.kind} here. Drop --preset."
        )
    if layers.get("method.kind", kind) != kind:
        raise InputError(f"method.kind is {kind} in {name}. Choose another --preset instead.")
    return recipe.changed({**inherited, **layers, "preset": name})


def one_length(layer: Mapping[str, object]) -> dict[str, object]:
    """A length in one unit replaces an earlier layer's length in the other."""
    given = [name for name in LENGTHS if layer.get(name) is not None]
    if len(given) > 1:
        raise InputError("Both a number of images and of minutes is given. Keep one of them.")
    return (dict.fromkeys(LENGTHS) if given else {}) | dict(layer)


def _uncropped(layer: dict[str, object]) -> dict[str, object]:
    """A size is the size of the pictures drawn, so it replaces an earlier layer's crop."""
    return ({"data.crop": None} if "data.size" in layer else {}) | layer

"""The settings of a whole run, and the named recipes."""

from collections.abc import Callable, Mapping
from pathlib import Path

from pydantic import NonNegativeInt

from octavegan.config import Settings, Size, flatten, read_toml
from octavegan.data.imageset import DataSettings
from octavegan.errors import InputError, unknown
from octavegan.hardware import pick_device
from octavegan.methods.progressive import Progressive
from octavegan.objective.losses import LossSettings
from octavegan.storage import FORMAT_VERSION, check_version
from octavegan.training.settings import CheckpointSettings, LogSettings, TrainSettings

DEFAULT = "pggan-quick"
LENGTHS = ("train.images", "train.minutes")


class RunConfig(Settings):
    format_version: int = FORMAT_VERSION
    preset: str = DEFAULT
    seed: NonNegativeInt = 0
    data: DataSettings = DataSettings()
    train: TrainSettings = TrainSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    log: LogSettings = LogSettings()
    method: Progressive = Progressive()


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
    return RunConfig()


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


PRESETS: dict[str, Callable[[bool], RunConfig]] = {
    recipe.__name__.replace("_", "-"): recipe
    for recipe in (pggan_quick, pggan, pggan_lsgan, pggan_cifar10, pggan_release)
}


def compose(
    preset: str | None = None,
    file: Path | None = None,
    changes: Mapping[str, object] | None = None,
) -> RunConfig:
    """A preset, then a TOML file, then `changes` by dotted name; the later wins."""
    from_file = flatten(read_toml(file)) if file else {}
    if file:
        check_version(file, from_file.get("format_version", FORMAT_VERSION))
    layers = one_length(from_file) | one_length(changes or {})
    if preset and layers.get("preset", preset) != preset:
        raise InputError(
            f"The settings are for the preset {layers['preset']}, and --preset says {preset}. "
            "Keep one of them."
        )
    name = preset or str(layers.get("preset", DEFAULT))
    if name not in PRESETS:
        raise unknown("preset", name, PRESETS)
    cuda = pick_device(str(layers.get("train.device", "auto"))).type == "cuda"
    return PRESETS[name](cuda).changed(layers | {"preset": name})


def one_length(layer: Mapping[str, object]) -> dict[str, object]:
    """A length in one unit replaces an earlier layer's length in the other."""
    given = [name for name in LENGTHS if layer.get(name) is not None]
    if len(given) > 1:
        raise InputError("Both a number of images and of minutes is given. Keep one of them.")
    return (dict.fromkeys(LENGTHS) if given else {}) | dict(layer)

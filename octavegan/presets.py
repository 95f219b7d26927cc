"""The settings of a whole run, and how a preset, a file and flags combine into them."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Self, cast

from pydantic import NonNegativeInt, PositiveInt

from octavegan.config import Settings, flatten, read_toml
from octavegan.core.plan import MODEL_SIZES, ModelSize, Setup, usual_model_size
from octavegan.data.imageset import DataSettings
from octavegan.errors import InputError, require_choice
from octavegan.methods import AnyMethod
from octavegan.methods.lapgan import presets as lapgan
from octavegan.methods.octave import presets as octave
from octavegan.methods.octave.method import Octave
from octavegan.methods.pggan import presets as pggan
from octavegan.methods.sngan import presets as sngan
from octavegan.storage.tensor_files import FORMAT_VERSION, check_version
from octavegan.training.settings import CheckpointSettings, LogSettings, TrainSettings
from octavegan.utils.devices import pick_device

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

    def with_auto_settings(self, setup: Setup) -> Self:
        """With the method's own choice for whatever is still None."""
        given = flatten(self.model_dump()) | {
            "train.minutes": self.train.minutes or self.train.images
        }
        chosen = self.method.auto_settings(replace(setup, model_size=self.train.model_size))
        return self.with_overrides(
            {name: value for name, value in chosen.items() if given[name] is None}
        )


PRESETS = {
    preset.__name__.replace("_", "-"): preset
    for module in (octave, pggan, lapgan, sngan)
    for preset in module.PRESETS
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
    # Another run's settings serve for a new one, but its starting point does not come along,
    # nor the rules by which its images were read.
    left_behind = ("start.", "data.version")
    from_file = {name: v for name, v in from_file.items() if not name.startswith(left_behind)}
    layers = _uncropped(one_length(from_file)) | _uncropped(one_length(changes or {}))
    if preset and layers.get("preset", preset) != preset:
        raise InputError(
            f"The settings are for the preset {layers['preset']}, and --preset says {preset}. "
            "Keep one of them."
        )
    name = preset or str(layers.get("preset", inherited.get("preset", DEFAULT)))
    require_choice("preset", name, PRESETS)
    device = pick_device(str(layers.get("train.device", "auto")))
    model_size = str(layers.get("train.model_size") or usual_model_size(device))
    require_choice("model size", model_size, MODEL_SIZES)
    method, data, minutes = PRESETS[name](cast(ModelSize, model_size))
    recipe = RunConfig.parse({"method": method, "data": data, "train": {"minutes": minutes}})
    if (kind := inherited.get("method.kind", recipe.method.kind)) != recipe.method.kind:
        raise InputError(
            f"Cannot start {name} from that model: method.kind is {kind} there and "
            f"{recipe.method.kind} here. Drop --preset."
        )
    if layers.get("method.kind", kind) != kind:
        raise InputError(f"method.kind is {kind} in {name}. Choose another --preset instead.")
    return recipe.with_overrides({**inherited, **layers, "preset": name})


def one_length(layer: Mapping[str, object]) -> dict[str, object]:
    """A length in one unit replaces an earlier layer's length in the other."""
    given = [name for name in LENGTHS if layer.get(name) is not None]
    if len(given) > 1:
        raise InputError("Both a number of images and of minutes is given. Keep one of them.")
    return (dict.fromkeys(LENGTHS) if given else {}) | dict(layer)


def _uncropped(layer: dict[str, object]) -> dict[str, object]:
    """A size is the size of the pictures drawn, so it replaces an earlier layer's crop."""
    return ({"data.crop": None} if "data.size" in layer else {}) | layer

"""`--preset` names these, with hyphens. `octavegan presets` prints their docstrings."""

from octavegan.core.plan import ModelSize
from octavegan.data.imageset import DataSettings
from octavegan.methods.base import MAX_SIZES, Preset
from octavegan.methods.octave.method import Octave


def octave(model_size: ModelSize) -> Preset:
    """Octaves of detail on a fitted base, judged through a frozen DINOv2."""
    method = Octave(base=None, pixel_critic=None, optimizer=None, moment_weight=25)
    return Preset(data=DataSettings(max_size=MAX_SIZES[model_size]), method=method)


def octave_scratch(model_size: ModelSize) -> Preset:
    """The same generator and base, before a pixel critic alone. It needs no download."""
    method, data, _ = octave(model_size)
    return Preset(method.with_overrides({"frozen": False}), data)


PRESETS = [octave, octave_scratch]

"""`--preset` names these, with hyphens. `octavegan presets` prints their docstrings."""

from octavegan.data.imageset import DataSettings
from octavegan.methods.base import Preset
from octavegan.methods.octave.method import Octave


def octave(cuda: bool) -> Preset:
    """Octaves of detail on a fitted base, judged through a frozen DINOv2."""
    method = Octave(base=None, pixel_critic=None, optimizer=None, moment_weight=25)
    return Preset(data=DataSettings(max_size=256 if cuda else 64), method=method)


def octave_scratch(cuda: bool) -> Preset:
    """The same generator and base, before a pixel critic alone. It needs no download."""
    method, data, _ = octave(cuda)
    return Preset(method.with_overrides({"frozen": False}), data)


PRESETS = [octave, octave_scratch]

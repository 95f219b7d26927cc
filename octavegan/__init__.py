"""Turn a folder of images into a generator.

run = octavegan.train("photos/", minutes=5)
images = octavegan.load(run.path).sample(seeds=range(16))
"""

from importlib import import_module
from typing import TYPE_CHECKING

from octavegan.errors import InputError, Interrupted, TrainingError

__version__ = "0.2.0"
__all__ = [
    "ImageSet",
    "InputError",
    "Interrupted",
    "Run",
    "Sampler",
    "TrainingError",
    "evaluate",
    "inspect",
    "interpolate",
    "levels",
    "load",
    "nearest",
    "refine",
    "resume",
    "retrain",
    "train",
]

if TYPE_CHECKING:
    from octavegan.api import inspect, resume, retrain, train
    from octavegan.data.imageset import ImageSet
    from octavegan.evaluation.evaluate import evaluate
    from octavegan.evaluation.nearest import nearest
    from octavegan.model import load
    from octavegan.sampler import Sampler
    from octavegan.training.folder import Run
    from octavegan.views import interpolate, levels, refine
else:
    _HOMES = {
        "ImageSet": "data.imageset",
        "Run": "training.folder",
        "Sampler": "sampler",
        "evaluate": "evaluation.evaluate",
        "inspect": "api",
        "interpolate": "views",
        "levels": "views",
        "load": "model",
        "nearest": "evaluation.nearest",
        "refine": "views",
        "resume": "api",
        "retrain": "api",
        "train": "api",
    }

    def __getattr__(name: str) -> object:
        """Imports on first use: PyTorch takes seconds to load, and `--help` does not need it."""
        if name not in _HOMES:
            raise AttributeError(f"module 'octavegan' has no attribute {name!r}")
        return getattr(import_module(f"octavegan.{_HOMES[name]}"), name)

"""Turn a folder of images into a generator.

run = octavegan.train("photos/", minutes=5)
images = octavegan.load(run.path).sample(seeds=range(16))
"""

from importlib import import_module
from typing import TYPE_CHECKING

from octavegan.errors import InputError, Interrupted, TrainingError
from octavegan.extensions import register

__version__ = "0.3.0"
__all__ = [
    "ImageSet",
    "InputError",
    "Interrupted",
    "Latent",
    "Projection",
    "Run",
    "Sampler",
    "TrainingError",
    "evaluate",
    "experiment",
    "export",
    "grid",
    "inspect",
    "interpolate",
    "levels",
    "load",
    "nearest",
    "project",
    "refine",
    "register",
    "resume",
    "retrain",
    "train",
    "write_samples",
    "write_walk",
]

if TYPE_CHECKING:
    from octavegan.api import inspect, resume, retrain, train
    from octavegan.data.imageset import ImageSet
    from octavegan.evaluation.evaluate import evaluate
    from octavegan.evaluation.nearest import nearest
    from octavegan.experiments.run import experiment
    from octavegan.latent import Latent
    from octavegan.model import load
    from octavegan.sampler import Sampler
    from octavegan.training.folder import Run
    from octavegan.using.exporting import export
    from octavegan.using.grids import grid
    from octavegan.using.outputs import write_samples, write_walk
    from octavegan.using.projection import Projection, project
    from octavegan.using.views import levels, refine
    from octavegan.using.walks import interpolate
else:
    _HOMES = {
        "ImageSet": "data.imageset",
        "Latent": "latent",
        "Projection": "using.projection",
        "Run": "training.folder",
        "Sampler": "sampler",
        "evaluate": "evaluation.evaluate",
        "experiment": "experiments.run",
        "export": "using.exporting",
        "grid": "using.grids",
        "inspect": "api",
        "interpolate": "using.walks",
        "levels": "using.views",
        "load": "model",
        "nearest": "evaluation.nearest",
        "project": "using.projection",
        "refine": "using.views",
        "resume": "api",
        "retrain": "api",
        "train": "api",
        "write_samples": "using.outputs",
        "write_walk": "using.outputs",
    }

    def __getattr__(name: str) -> object:
        """Imports on first use: PyTorch takes seconds to load, and `--help` does not need it."""
        if name not in _HOMES:
            raise AttributeError(f"module 'octavegan' has no attribute {name!r}")
        return getattr(import_module(f"octavegan.{_HOMES[name]}"), name)

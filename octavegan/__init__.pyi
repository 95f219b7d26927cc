from . import pyramids as pyramids
from .api import inspect as inspect
from .api import resume as resume
from .api import retrain as retrain
from .api import train as train
from .core.latent import Latent as Latent
from .core.sampler import Sampler as Sampler
from .data.imageset import ImageSet as ImageSet
from .errors import InputError as InputError
from .errors import Interrupted as Interrupted
from .errors import TrainingError as TrainingError
from .evaluation.evaluate import evaluate as evaluate
from .evaluation.nearest import nearest as nearest
from .experiments.run import experiment as experiment
from .extensions import register as register
from .inference.by_level import levels as levels
from .inference.by_level import refine as refine
from .inference.export import export as export
from .inference.grids import grid as grid
from .inference.interpolation import interpolate as interpolate
from .inference.outputs import write_samples as write_samples
from .inference.outputs import write_walk as write_walk
from .inference.projection import Projection as Projection
from .inference.projection import project as project
from .model_io import load as load
from .storage.run_dir import Run as Run

__version__: str

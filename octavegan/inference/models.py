"""A model, as the public functions take one."""

from octavegan.core.sampler import Sampler
from octavegan.model_io import load
from octavegan.utils.files import AnyPath

AnyModel = Sampler | AnyPath


def opened(model: AnyModel, device: str = "auto") -> Sampler:
    return model if isinstance(model, Sampler) else load(model, device)

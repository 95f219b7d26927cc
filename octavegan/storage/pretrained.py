"""Where pretrained weights come from: a path, the Hugging Face hub, or torch-fidelity's release."""

from collections.abc import Callable
from pathlib import Path
from pickle import UnpicklingError

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from octavegan.errors import InputError, is_out_of_memory
from octavegan.storage import hub
from octavegan.storage.downloads import fetch
from octavegan.utils.files import AnyPath, expanded

STANDARD_INCEPTION_SHA256 = "6726825d0af5f729cebd5821db510b11b1cfad8faad88a03f1befd49fb9129b2"


def from_hub(repository: str, given: AnyPath | None, remedy: str) -> Path:
    """It is fetched once, unless its file or that file's folder is `given`."""
    return _given(given, hub.MODEL_FILE) if given else hub.download(repository, remedy)


def standard_inception(given: AnyPath | None, remedy: str) -> Path:
    """The 2015 weights, kept where torch-fidelity itself keeps them."""
    from torch_fidelity.feature_extractor_inceptionv3 import URL_INCEPTION_V3

    name = URL_INCEPTION_V3.rpartition("/")[2]
    path = Path(torch.hub.get_dir()) / "checkpoints" / name
    if given or path.exists():
        return _given(given or path, name)
    return fetch(URL_INCEPTION_V3, path, "sha256", STANDARD_INCEPTION_SHA256, remedy)


def built[T](
    build: Callable[[dict[str, Tensor]], T], path: Path, name: str, pickled: bool = False
) -> T:
    """A network from the tensors in `path`. No code in the file is run."""
    try:
        return build(torch.load(path, "cpu", weights_only=True) if pickled else load_file(path))
    except (SafetensorError, UnpicklingError, EOFError, KeyError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise
        raise InputError(
            f"{path} does not hold the weights of {name}, or is cut short. Fetch it again."
        ) from error


def _given(given: AnyPath, name: str) -> Path:
    path = expanded(given)
    if not (path := path / name if path.is_dir() else path).is_file():
        raise InputError(f"There are no weights at {path}. Check the path.")
    return path

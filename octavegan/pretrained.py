"""Where pretrained weights come from: a path, the Hugging Face hub, or torch-fidelity's release."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from pickle import UnpicklingError
from typing import TypeVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from octavegan import hub, ui
from octavegan.downloads import fetch
from octavegan.errors import InputError, first_line, is_out_of_memory

STANDARD_INCEPTION_SHA256 = "6726825d0af5f729cebd5821db510b11b1cfad8faad88a03f1befd49fb9129b2"

T = TypeVar("T")


def from_hub(repository: str, given: Path | None, remedy: str) -> Path:
    """Its `model.safetensors`, which is fetched once unless that file or its folder is `given`."""
    if given:
        return _existing(given / "model.safetensors" if given.is_dir() else given)
    from huggingface_hub import try_to_load_from_cache

    # The cached copy comes first: it needs no network, and scores stay comparable.
    if isinstance(cached := try_to_load_from_cache(repository, "model.safetensors"), str):
        return Path(cached)
    ui.say(f"Downloading {repository} from the Hugging Face hub, once.")
    try:
        return hub.download(repository, "model.safetensors")
    except Exception as error:  # the hub and its HTTP client share no base class
        raise InputError(f"Cannot download {repository}: {first_line(error)}\n{remedy}") from None


def standard_inception(given: Path | None, remedy: str) -> Path:
    """The 2015 weights, kept where torch-fidelity itself keeps them."""
    from torch_fidelity.feature_extractor_inceptionv3 import URL_INCEPTION_V3

    name = URL_INCEPTION_V3.rpartition("/")[2]
    if given:
        return _existing(given / name if given.is_dir() else given)
    path = Path(torch.hub.get_dir()) / "checkpoints" / name
    if not path.exists():
        fetch(URL_INCEPTION_V3, path, "sha256", STANDARD_INCEPTION_SHA256, remedy)
    return path


def built(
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


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise InputError(f"There are no weights at {path}. Check the path.")
    return path

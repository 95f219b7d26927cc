"""Where pretrained weights come from: a path, the Hugging Face hub, or torch-fidelity's release."""

import hashlib
from pathlib import Path

import torch

from octavegan import ui
from octavegan.downloads import fetch
from octavegan.errors import InputError

STANDARD_INCEPTION_SHA256 = "6726825d0af5f729cebd5821db510b11b1cfad8faad88a03f1befd49fb9129b2"


def from_hub(repository: str, given: Path | None, remedy: str) -> Path:
    """Its `model.safetensors`, which is fetched once unless that file or its folder is `given`."""
    if given:
        return _existing(given / "model.safetensors" if given.is_dir() else given)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # The cached copy comes first: it needs no network, and scores stay comparable.
    if isinstance(cached := try_to_load_from_cache(repository, "model.safetensors"), str):
        return Path(cached)
    ui.say(f"Downloading {repository} from the Hugging Face hub, once.")
    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # the hub and its HTTP client share no base class
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise InputError(f"Cannot download {repository}: {cause}\n{remedy}") from None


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


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise InputError(f"There are no weights at {path}. Check the path.")
    return path

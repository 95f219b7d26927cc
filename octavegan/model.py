"""Model files: a Sampler's weights, with the settings that rebuild it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from octavegan.config import Settings
from octavegan.errors import InputError
from octavegan.hardware import pick_device, place
from octavegan.methods import AnyMethod
from octavegan.sampler import Pictures, Sampler
from octavegan.storage import read_tensors, write_tensors
from octavegan.training.folder import Run


class Blueprint(Settings):
    """A model's header. It names no path, so a model can be shared as it is."""

    preset: str = "pggan-quick"  # older files name none, and all hold a Progressive GAN
    method: AnyMethod
    pictures: Pictures


def save(
    blueprint: Blueprint, path: Path, state: Mapping[str, Tensor], header: Mapping[str, Any]
) -> None:
    write_tensors(path, "model", {"blueprint": blueprint.model_dump(mode="json"), **header}, state)


def load(model: str | os.PathLike[str], device: str = "auto") -> Sampler:
    """Opens a run folder (its best model, else its latest) or a `.safetensors` file."""
    sampler = read(Path(model))[1]
    place(sampler, pick_device(device))
    return sampler


def read(given: Path) -> tuple[Blueprint, Sampler]:
    path = given.expanduser()
    if path.is_dir():
        path = Run(path).model
    if not path.is_file():
        raise InputError(f"There is no model at {given}. Give a run folder or a .safetensors file.")
    header, tensors = read_tensors(path, "model")
    blueprint = Blueprint.parse(header.get("blueprint", {}))
    with torch.device("meta"):  # the file's own tensors become the weights
        sampler = blueprint.method.sampler(blueprint.pictures)
    try:
        sampler.load_state_dict(tensors, assign=True)
    except RuntimeError:
        raise InputError(f"The weights in {path} do not match its header. Copy it again.") from None
    return blueprint, sampler.eval()

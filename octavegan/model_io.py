"""Model files: a Sampler's weights, with the settings that rebuild it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from octavegan.config import Settings, read_toml
from octavegan.core.image_spec import ImageSpec
from octavegan.core.sampler import Sampler
from octavegan.errors import InputError, require_choice
from octavegan.methods import AnyMethod
from octavegan.storage import hub
from octavegan.storage.run_dir import Run
from octavegan.storage.tensor_files import read_tensors, write_tensors
from octavegan.utils.arguments import checked
from octavegan.utils.devices import pick_device, to_device
from octavegan.utils.files import AnyPath, expanded

PRECISIONS = {"fp32": None, "fp16": torch.float16, "bf16": torch.bfloat16}


class ModelConfig(Settings):
    """A model's header. It names no path, so a model can be shared as it is."""

    preset: str = "pggan-quick"  # the first files name none, and all hold a PGGAN
    method: AnyMethod
    pictures: ImageSpec


def save(
    config: ModelConfig, path: Path, state: Mapping[str, Tensor], header: Mapping[str, Any]
) -> None:
    write_tensors(path, "model", {"blueprint": config.model_dump(mode="json"), **header}, state)


@checked
def load(model: AnyPath, device: str = "auto", precision: str = "fp32") -> Sampler:
    """Opens a run folder, a `.safetensors` file, or a repository on the Hugging Face hub."""
    require_choice("precision", precision, PRECISIONS)
    chosen, sampler = pick_device(device), read(model)[1]
    sampler.precision = PRECISIONS[precision]
    to_device(sampler, chosen)
    return sampler


def located(model: AnyPath) -> Path:
    """A local run folder or file."""
    if model == "":
        raise InputError("The model's name is empty. Give a run folder or a .safetensors file.")
    return hub.fetch(os.fspath(model)) if hub.is_address(model) else expanded(model)


def read(model: AnyPath) -> tuple[ModelConfig, Sampler]:
    if (path := located(model)).is_dir():
        path = next(filter(Path.exists, (Run(path).model, path / hub.MODEL_FILE)), path)
    if not path.is_file():
        raise InputError(
            f"There is no model at {os.fspath(model)}. Give a run folder or a .safetensors file."
        )
    header, tensors = read_tensors(path, "model")
    try:
        table = header.get("blueprint")
        config = ModelConfig.parse(table if isinstance(table, dict) else {})
        config = _with_reading(config, Run(path.parent))
    except InputError as error:
        raise InputError(
            f"{path} has a setting that this octavegan cannot use: {error} "
            "If a newer one wrote it, upgrade octavegan."
        ) from None
    with torch.device("meta"):  # the file's own tensors become the weights
        sampler = config.method.sampler(config.pictures)
    try:
        sampler.load_state_dict(tensors, assign=True)
    except RuntimeError:
        raise InputError(f"The weights in {path} do not match its header. Copy it again.") from None
    if not all(p.is_floating_point() and p.isfinite().all() for p in sampler.parameters()):
        raise InputError(f"The weights in {path} are not all finite numbers. Copy it again.")
    sampler.model_config = config.model_dump(mode="json")
    sampler.path = path.resolve()
    return config, sampler.float().eval()


def _with_reading(config: ModelConfig, run: Run) -> ModelConfig:
    """The first models do not say how their images were read, but their run's folder does."""
    if "reading" in config.pictures.model_fields_set or not run.config.is_file():
        return config
    data, start = (read_toml(run.config).get(table, {}) for table in ("data", "start"))
    fine_tuned = "model" in start and "level" not in start
    reading = {"version": 1} | {name: data[name] for name in ("bits", "mirror") if name in data}
    spec = config.pictures.model_copy(update={"reading": reading, "fine_tuned": fine_tuned})
    return config.model_copy(update={"pictures": spec})

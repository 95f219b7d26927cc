"""A model as one file that stands alone: safetensors, or ONNX for use without PyTorch."""

import json
import logging
import warnings
from copy import deepcopy
from pathlib import Path

import torch
from torch import Tensor, nn

from octavegan.core.sampler import Sampler
from octavegan.errors import InputError
from octavegan.inference.models import AnyModel, opened
from octavegan.storage import guard
from octavegan.storage.marks import identity, mark_for
from octavegan.storage.tensor_files import FORMAT_VERSION, write_tensors
from octavegan.utils.arguments import checked
from octavegan.utils.files import AnyPath, atomic_write, expanded
from octavegan.utils.ops import to_pixels

OPSET = 18


@checked
def export(model: AnyModel, out: AnyPath, *, half: bool = False, overwrite: bool = False) -> Path:
    """The suffix of `out` chooses the format. With `half`, safetensors hold 16-bit weights."""
    path = expanded(out)
    is_onnx = path.suffix.lower() == ".onnx"
    if not is_onnx and path.suffix.lower() != ".safetensors":
        raise InputError(f"Cannot write {out}. Give an --out that ends in .safetensors or .onnx.")
    if is_onnx and half:
        raise InputError("An ONNX file holds 32-bit weights. Drop --half.")
    model = opened(model, "cpu")
    mark = mark_for("export", identity(model.path), bool(half))
    guard.check_file(path, mark, [model.path], overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    if is_onnx:
        _write_onnx(model, path, mark)
    else:
        halved = {name: _halved(name, p) for name, p in model.named_parameters() if half}
        header = {"blueprint": model.model_config, "software": mark}
        write_tensors(path, "model", header, model.state_dict() | halved)
    return path


def _halved(name: str, weights: Tensor) -> Tensor:
    if not (half := weights.half()).isfinite().all():
        raise InputError(f"The weights {name} are too large for 16 bits. Drop --half.")
    return half


class _WithPixels(nn.Module):
    def __init__(self, model: Sampler) -> None:
        super().__init__()
        self.model = deepcopy(model).to("cpu", torch.float32)
        self.model.precision = None

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        return (images := self.model(*inputs)), to_pixels(images)


def _write_onnx(model: Sampler, path: Path, mark: str) -> None:
    import onnx_ir.passes.common as passes

    inputs = {"noise": model.draw([0, 1])}
    inputs |= {"labels": model.labels([0, 1], None)} if model.classes else {}
    batch, logger = torch.export.Dim("batch"), logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):  # about the exporter's own insides
            program = torch.onnx.export(
                _WithPixels(model).eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=["images", "pixels"],
                dynamic_shapes=(tuple({0: batch} for _ in inputs),),
                opset_version=OPSET,
                verbose=False,
            )
    finally:
        logger.setLevel(level)
    assert program is not None
    # Its notes hold stack traces, and so the paths of the machine that it was exported on.
    passes.ClearMetadataAndDocStringPass()(program.model)
    program.model.producer_name, program.model.producer_version = mark, None
    program.model.metadata_props["octavegan"] = json.dumps(
        {
            "format_version": FORMAT_VERSION,
            "noise_size": model.noise_size,
            "latent_size": model.latent_size,
            "classes": model.classes,
            "blueprint": model.model_config,
        }
    )
    with atomic_write(path) as scratch:
        scratch.write_bytes(program.model_proto.SerializeToString())

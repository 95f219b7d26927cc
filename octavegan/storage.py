"""Tensor files: safetensors, with a kind, a format version and a JSON header."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from octavegan.errors import InputError
from octavegan.files import replacing

FORMAT_VERSION = 1
Kind = Literal["model", "checkpoint", "features", "latent"]


def write_tensors(
    path: Path, kind: Kind, header: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> None:
    # Copies, since safetensors refuses a tensor that appears under two names.
    plain = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
    # One key, because safetensors orders several at random and equal runs would differ in bytes.
    metadata = {"octavegan": json.dumps({"kind": kind, "format_version": FORMAT_VERSION, **header})}
    with replacing(path) as scratch:
        scratch.write_bytes(save(plain, metadata))


def read_tensors(path: Path, kind: Kind) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The header and the tensors, on the CPU."""
    with _opened(path, kind) as (header, file):
        # Copies, since a mapped tensor would pin a file that a run is about to replace.
        return header, {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118


def read_header(path: Path, kind: Kind) -> dict[str, Any]:
    with _opened(path, kind) as (header, _):
        return header


@contextmanager
def _opened(path: Path, kind: Kind) -> Iterator[tuple[dict[str, Any], Any]]:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {}).get("octavegan", "{}"))
            if header.get("kind") != kind:
                found = f"a {header['kind']}" if "kind" in header else "another program's file"
                raise InputError(f"{path} is {found}, not an octavegan {kind}. Check the path.")
            check_version(path, header["format_version"])
            yield header, file
    except (SafetensorError, json.JSONDecodeError) as error:
        raise InputError(
            f"{path} is cut short or is not a safetensors file ({error}). Copy it again."
        ) from None


def check_version(path: Path, version: object) -> None:
    if str(version) != str(FORMAT_VERSION):
        raise InputError(
            f"{path} has format version {version}, and this octavegan reads version "
            f"{FORMAT_VERSION}. Upgrade octavegan."
        )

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
from octavegan.utils.files import atomic_write

FORMAT_VERSION = 1
MAX_HEADER_BYTES = 10**8  # safetensors' own limit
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
    with atomic_write(path) as scratch:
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
            found = header.get("kind") if isinstance(header, dict) else None
            if found:
                check_version(path, header.get("format_version"))
            if found != kind:
                what = f"a {found}" if found else "another program's file"
                raise InputError(f"{path} is {what}, not an octavegan {kind}. Check the path.")
            yield header, file
    except (SafetensorError, json.JSONDecodeError, RecursionError):
        raise InputError(f"{path} {_fault(path, kind)}") from None


def _fault(path: Path, kind: Kind) -> str:
    """A safetensors file starts with its header's length in 8 bytes, and then JSON."""
    if str(path).encode(errors="replace").decode() != str(path):
        return "has a path that is not UTF-8, which safetensors cannot open. Rename it."
    with path.open("rb") as file:
        start = file.read(9)
    if start[8:] not in (b"", b"{"):
        return f"is another program's file, not safetensors. Give an octavegan {kind}."
    if int.from_bytes(start[:8], "little") > MAX_HEADER_BYTES and start[8:]:
        return f"claims a header beyond the limit of {MAX_HEADER_BYTES // 10**6} MB. Copy it again."
    return "is cut short or damaged. Copy it again."


def check_version(path: Path, version: object) -> None:
    if str(version) != str(FORMAT_VERSION):
        raise InputError(
            f"{path} has format version {version}, and this octavegan reads version "
            f"{FORMAT_VERSION}. Upgrade octavegan."
        )

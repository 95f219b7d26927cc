"""Whether PyTorch can use this machine's NVIDIA GPU, and how much of its memory."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec

import torch

from octavegan.errors import first_line, is_out_of_memory

# Of what is free when training begins. The rest is for the driver, a desktop and the compiler.
MEMORY_SHARE = 0.875
TURING, VOLTA = (7, 5), (7, 0)  # the oldest cards of CUDA 13, and the first with tensor cores
CUDA_13_DRIVER = (580,)
NO_TRITON = (
    "it needs Triton, and a card from 2017 or later. "
    "On Windows, `pip install triton-windows` adds Triton."
)
INSTALL = "pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/{}"


@cache
def problem() -> str | None:
    """Why a GPU that is present cannot be used, and the remedy."""
    if not torch.cuda.is_available():
        return _why_unavailable()
    try:
        # Each of torchrun's processes keeps to its own GPU, since a context takes memory.
        index = int(os.environ.get("LOCAL_RANK", 0)) % max(torch.cuda.device_count(), 1)
        torch.ones(1, device=f"cuda:{index}").item()
    except RuntimeError as error:
        if is_out_of_memory(error):
            return "The GPU's memory is full. Close the programs that nvidia-smi lists."
        if "no kernel image" not in str(error):
            return f"The GPU does not work: {first_line(error)}. See what nvidia-smi says of it."
        return (
            f"PyTorch {torch.__version__} has no kernels for the {torch.cuda.get_device_name()}. "
            f"Install a build that has: {_install_command(torch.cuda.get_device_capability())}"
        )
    return None


def _why_unavailable() -> str | None:
    if "CUDA_VISIBLE_DEVICES" in os.environ and torch.version.cuda:  # hidden on purpose
        return None
    if not (name := nvidia_smi("name")):
        return None
    driver = nvidia_smi("driver_version")
    command = _install_command(_numbers(nvidia_smi("compute_cap")), _numbers(driver))
    if not torch.version.cuda:
        return f"This PyTorch has no CUDA, so it cannot use the {name}. Replace it: {command}"
    return (
        f"PyTorch is built for CUDA {torch.version.cuda}, and cannot start it on the {name} with "
        f"driver {driver}. Update the driver, or replace PyTorch: {command}"
    )


def _install_command(capability: tuple[int, ...], driver: tuple[int, ...] = CUDA_13_DRIVER) -> str:
    return INSTALL.format("cu130" if capability >= TURING and driver >= CUDA_13_DRIVER else "cu126")


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def nvidia_smi(field: str) -> str:
    """Of the first card. It is empty if there is none, or if its driver is too old to tell."""
    command = ["nvidia-smi", "--id=0", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return answer.stdout.strip()


def has_fast_fp16(device: torch.device) -> bool:
    """GTX 16, MX and T400 to T2000 cards are Turing without its tensor cores."""
    lacks_cores = re.search(r"GTX|MX|\bT\d{3}", torch.cuda.get_device_name(device))
    return torch.cuda.get_device_capability(device) >= VOLTA and not lacks_cores


def has_triton(device: torch.device) -> bool:
    """PyTorch comes without it on Windows."""
    return find_spec("triton") is not None and torch.cuda.get_device_capability(device) >= VOLTA


def free_memory(device: torch.device) -> int:
    """In bytes, that PyTorch may still ask the driver for. It does not count what is cached."""
    free, total = torch.cuda.mem_get_info(device)
    limit = total * torch.cuda.get_per_process_memory_fraction(_index(device))
    return int(min(free, limit - torch.cuda.memory_reserved(device)))


@contextmanager
def memory_limited(device: torch.device) -> Iterator[None]:
    """Makes a step that barely fits run out of memory at once, when it can still be split.

    Windows would otherwise move the excess to main memory, and slow down many times over.
    """
    if device.type != "cuda":
        yield
        return
    before = torch.cuda.get_per_process_memory_fraction(index := _index(device))
    free, total = torch.cuda.mem_get_info(index)
    share = MEMORY_SHARE * (free + torch.cuda.memory_reserved(index)) / total
    torch.cuda.set_per_process_memory_fraction(min(share, before), index)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(before, index)
        torch.cuda.empty_cache()  # such as the graphs' pool, which nothing else could reuse


def _index(device: torch.device) -> int:
    return torch.cuda.current_device() if device.index is None else device.index

"""Which device to use, and in what precision."""

import ctypes
import platform
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Literal, get_args

import torch
from torch import nn

from octavegan.errors import InputError, require_choice

DeviceName = Literal["auto", "cpu", "cuda", "mps"]
Precision = Literal["auto", "bf16", "fp32"]
CPU_BATCH_PIXELS = 2**15  # larger batches only fall out of the cache
GPU_BATCH_PIXELS = 2**21
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # of malloc.h


def pick_device(name: str) -> torch.device:
    require_choice("device", name, get_args(DeviceName))
    present = {"cuda": torch.cuda.is_available, "mps": torch.mps.is_available, "cpu": lambda: True}
    if name == "auto":
        name = next(kind for kind, is_present in present.items() if is_present())
    elif not present[name]():
        raise InputError(f"PyTorch finds no {name} device here. Use --device auto or cpu.")
    return torch.device(name)


def pick_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """The type that convolutions run in. Weights and losses are always fp32."""
    bf16 = _has_bf16(device) if precision == "auto" else precision == "bf16"
    return torch.bfloat16 if bf16 else torch.float32


def _has_bf16(device: torch.device) -> bool:
    """Only real instructions count: emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def sampling_batch(device: torch.device, pixels: int) -> int:
    """For images of so many pixels."""
    budget = CPU_BATCH_PIXELS if device.type == "cpu" else GPU_BATCH_PIXELS
    return min(max(budget // pixels, 1), 256)


def to_device(module: nn.Module, device: torch.device) -> None:
    """Moves `module` to `device`, laid out to suit it. Its parameters stay the same objects."""
    # Several of a Mac's kernels mishandle channels-last weights.
    layout = torch.contiguous_format if device.type == "mps" else torch.channels_last
    for parameter in module.parameters():
        if parameter.ndim == 4:
            parameter.data = parameter.data.contiguous(memory_format=layout)
    module.to(device)


@contextmanager
def tuned_for_training() -> Iterator[None]:
    """Shapes are fixed within a stage, so cuDNN's benchmark and a heap that is kept pay off."""
    with _switched(torch.backends.cudnn, "benchmark", True), _memory_kept():
        yield


@contextmanager
def _memory_kept() -> Iterator[None]:
    """glibc would hand each step's activations back to the system, and fault them in again."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, 32 * 2**20)  # the most that it takes
    libc.mallopt(M_TRIM_THRESHOLD, 2**30)
    try:
        yield
    finally:
        libc.mallopt(M_TRIM_THRESHOLD, 64 * 2**20)  # where its own adjusting would end
        libc.malloc_trim(0)


def no_tf32() -> AbstractContextManager[None]:
    """TF32 rounds so coarsely that a picture would depend on its batch and its device."""
    return _switched(torch.backends.cudnn.conv, "fp32_precision", "ieee")  # type: ignore[attr-defined]


@contextmanager
def _switched(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def timed_call(work: Callable[..., object], *arguments: object) -> float:
    """In seconds, up to when the device has done all that it was given."""
    began = time.monotonic()
    work(*arguments)
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.monotonic() - began


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    return f"cpu (threads: {torch.get_num_threads()})" if device.type == "cpu" else device.type

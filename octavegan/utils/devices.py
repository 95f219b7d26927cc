"""Which device to use, and in what precision."""

import ctypes
import platform
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Literal, get_args

import torch
from torch import Tensor, nn

from octavegan.errors import InputError, require_choice
from octavegan.utils import console, cuda

DeviceName = Literal["auto", "cpu", "cuda", "mps"]
Precision = Literal["auto", "bf16", "fp16", "fp32"]
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
# In a batch of samples. On a CPU, more only fall out of the cache; a Mac's GPU shares the RAM.
BATCH_PIXELS = {"cpu": 2**15, "mps": 2**17, "cuda": 2**21}
BYTES_PER_PIXEL = 10 * 2**10  # five fp32 maps of 512 channels, as the widest generators hold
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # of malloc.h
_tf32_lock = threading.Lock()
_tf32_before: list[str] = []


def pick_device(name: str) -> torch.device:
    require_choice("device", name, get_args(DeviceName))
    if name == "cuda" and (problem := cuda.problem()):
        raise InputError(problem)
    present = {"cuda": _has_cuda, "mps": torch.mps.is_available, "cpu": lambda: True}
    if name == "auto":
        name = next(kind for kind, is_present in present.items() if is_present())
    elif not present[name]():
        raise InputError(f"PyTorch finds no {name} device here. Use --device auto or cpu.")
    return torch.device(name)


def _has_cuda() -> bool:
    if problem := cuda.problem():
        _warn_once(f"Warning: going on without the GPU. {problem}")
    return not problem and torch.cuda.is_available()


_warn_once = cache(console.say)


def pick_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """The type that convolutions run in. Weights and losses are always fp32."""
    if precision != "auto":
        return DTYPES[precision]
    if _has_bf16(device):
        return torch.bfloat16
    return torch.float16 if device.type == "cuda" and cuda.has_fast_fp16(device) else torch.float32


def _has_bf16(device: torch.device) -> bool:
    """Only real instructions count: emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def sampling_batch(device: torch.device, pixels: int) -> int:
    """For images of so many pixels. On CUDA it fits beside whatever is there, such as a graph."""
    batch = min(max(BATCH_PIXELS.get(device.type, BATCH_PIXELS["cuda"]) // pixels, 1), 256)
    if device.type != "cuda":
        return batch
    if cuda.free_memory(device) < batch * pixels * BYTES_PER_PIXEL:
        torch.cuda.empty_cache()
    room = cuda.MEMORY_SHARE * cuda.free_memory(device)
    while batch > 1 and batch * pixels * BYTES_PER_PIXEL > room:
        batch //= 2  # so that cuDNN meets few shapes
    return batch


def to_device(module: nn.Module, device: torch.device) -> None:
    """Moves `module` to `device`, laid out to suit it. Its parameters stay the same objects."""
    # Several of a Mac's kernels mishandle channels-last weights.
    layout = torch.contiguous_format if device.type == "mps" else torch.channels_last
    for parameter in module.parameters():
        if parameter.ndim == 4:
            parameter.data = parameter.data.contiguous(memory_format=layout)
    module.to(device)


@contextmanager
def restoring(tensors: Sequence[Tensor]) -> Iterator[None]:
    """Gives them their values back afterwards. The copies take none of a GPU's memory."""
    saved = [tensor.to("cpu", copy=True) for tensor in tensors]
    try:
        yield
    finally:
        for tensor, before in zip(tensors, saved, strict=True):
            tensor.copy_(before)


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


@contextmanager
def no_tf32() -> Iterator[None]:
    """TF32 rounds so coarsely that a picture would depend on its batch and its device.

    The switch is the whole process's, so only the last thread to leave puts it back.
    """
    conv = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    with _tf32_lock:
        _tf32_before.append(conv.fp32_precision)
        conv.fp32_precision = "ieee"
    try:
        yield
    finally:
        with _tf32_lock:
            conv.fp32_precision = _tf32_before.pop()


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
    is_broken = torch.cuda.is_initialized() and cuda.problem()  # so the work ran on the CPU
    if torch.accelerator.is_available() and not is_broken:
        torch.accelerator.synchronize()
    return time.monotonic() - began


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    return f"cpu (threads: {torch.get_num_threads()})" if device.type == "cpu" else device.type

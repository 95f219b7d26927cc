import subprocess
from types import SimpleNamespace

import pytest
import torch

from octavegan.errors import InputError
from octavegan.utils import cuda, devices
from octavegan.utils.devices import pick_device, pick_dtype, sampling_batch

CPU, CUDA, MPS = map(torch.device, ("cpu", "cuda", "mps"))


@pytest.fixture(autouse=True)
def probed_afresh(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    for cached in (cuda.problem, devices._warn_once):
        cached.cache_clear()
    yield
    cuda.problem.cache_clear()


def nvidia_smi_says(answer, monkeypatch):
    fields = dict(zip(("name", "compute_cap", "driver_version"), answer.split(", "), strict=True))

    def run(command, **_):
        return SimpleNamespace(stdout=fields[command[2].removeprefix("--query-gpu=")])

    monkeypatch.setattr(subprocess, "run", run)


def card(name, capability, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device=None: name)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: capability)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: capability >= (8, 0))


@pytest.mark.parametrize(
    ("answer", "build", "said"),
    [
        ("NVIDIA GeForce RTX 3060, 8.6, 581.29\n", None, "has no CUDA.*RTX 3060.*whl/cu130"),
        ("NVIDIA GeForce GTX 1060 6GB, 6.1, 581.29\n", None, "has no CUDA.*whl/cu126"),
        ("Tesla T4, 7.5, 550.54.15\n", "13.0", "driver 550.54.15.*whl/cu126"),
    ],
)
def test_a_gpu_that_pytorch_cannot_see_is_named_once(answer, build, said, monkeypatch, capsys):
    nvidia_smi_says(answer, monkeypatch)
    monkeypatch.setattr(torch.version, "cuda", build)
    assert pick_device("cpu") == CPU
    assert capsys.readouterr().err == ""
    assert pick_device("auto") == pick_device("auto") == CPU
    assert capsys.readouterr().err.count("pip install") == 1
    with pytest.raises(InputError, match=said):
        pick_device("cuda")


def test_a_gpu_that_is_hidden_on_purpose_is_no_problem(monkeypatch):
    nvidia_smi_says("Tesla T4, 7.5, 580.1\n", monkeypatch)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert cuda.problem() is None


def test_a_card_without_kernels_gets_a_command_and_no_traceback(monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    card("NVIDIA GeForce GTX 1080", (6, 1), monkeypatch)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", fail)
    assert pick_device("auto") == CPU
    with pytest.raises(InputError, match=r"no kernels for the NVIDIA GeForce GTX 1080.*whl/cu126"):
        pick_device("cuda")


def test_work_that_fell_back_to_the_cpu_does_not_wait_for_the_full_gpu(monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: out of memory")

    for name in ("cuda.is_available", "cuda.is_initialized", "accelerator.is_available"):
        monkeypatch.setattr(f"torch.{name}", lambda: True)
    for name in ("ones", "accelerator.synchronize"):
        monkeypatch.setattr(f"torch.{name}", fail)
    assert pick_device("auto") == CPU
    assert devices.timed_call(int) < 1


def test_auto_takes_a_macs_gpu_when_there_is_no_cuda(monkeypatch):
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)
    assert pick_device("auto") == MPS


@pytest.mark.parametrize(
    ("name", "capability", "dtype"),
    [
        ("RTX 3060", (8, 6), torch.bfloat16),
        ("Tesla T4", (7, 5), torch.float16),
        ("GTX 1660", (7, 5), torch.float32),
        ("NVIDIA T400 4GB", (7, 5), torch.float32),
        ("NVIDIA GeForce MX450", (7, 5), torch.float32),
        ("Quadro RTX 4000", (7, 5), torch.float16),
        ("Tesla P100", (6, 0), torch.float32),
    ],
)
def test_a_card_trains_in_its_quickest_type(name, capability, dtype, monkeypatch):
    card(name, capability, monkeypatch)
    assert pick_dtype("auto", CUDA) == dtype


@pytest.mark.parametrize("native", [True, False])
def test_a_cpu_takes_bf16_only_if_it_has_the_instructions(native, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    assert pick_dtype("auto", CPU) == (torch.bfloat16 if native else torch.float32)
    assert pick_dtype("auto", MPS) == pick_dtype("fp32", CPU) == torch.float32


@pytest.mark.parametrize(("gib", "batch"), [(70, 32), (6, 8), (0.1, 1)])
def test_samples_are_drawn_in_batches_that_fit_what_is_free(gib, batch, monkeypatch):
    monkeypatch.setattr(cuda, "free_memory", lambda device: gib * 2**30)
    assert sampling_batch(CUDA, 256**2) == batch
    assert sampling_batch(MPS, 256**2) == 2


def test_tf32_stays_off_until_the_last_of_overlapping_users_leaves():
    conv, first, second = torch.backends.cudnn.conv, devices.no_tf32(), devices.no_tf32()
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
    assert conv.fp32_precision == "ieee"
    second.__exit__(None, None, None)
    assert conv.fp32_precision == "tf32"

"""PyTorch's real allocator, graphs and Triton, on a GPU that computes nothing and reads as zeros.

test_null_gpu.py starts these, on a 4 GB card without bf16 unless their names say otherwise.
"""

import gc
from dataclasses import replace

import nullgpu
import pytest
import torch

import octavegan
from octavegan.presets import PRESETS, compose
from octavegan.run import sizing
from octavegan.run.compile_worker import compile_stage
from octavegan.training.compile.modes import ExecutionMode
from octavegan.utils import cuda
from tests.helpers import noise_images, read_log, setup_of, step_of, tiny_plan, train_tiny

CUDA = torch.device("cuda")


@pytest.fixture(autouse=True)
def legal_and_with_memory_to_spare():
    gc.collect()
    torch.cuda.empty_cache()
    nullgpu.reset()
    yield
    assert nullgpu.counts().illegal == 0
    assert nullgpu.counts().peak <= 0.9 * torch.cuda.mem_get_info()[1]


def modes_of(run):
    return {line["mode"] for line in read_log(run)}


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_is_captured_with_its_loss_scaling(preset):
    run = train_tiny(noise_images(20), preset=preset, size=16, device="cuda", images=1, batch=8)
    assert modes_of(run) == {"CUDA graph"}
    assert "overflow/g" in read_log(run)[-1]


def test_a_steps_graphs_share_their_memory():
    step = step_of(tiny_plan("ssgan", 8, changes={"method.gamma": 1})[1], device="cuda")
    assert ExecutionMode("graph", CUDA)(step, lambda one_step: 0) == "CUDA graph"
    segments = [each for each in torch.cuda.memory_snapshot() if any(each["segment_pool_id"])]
    assert len(step.runners) == 3
    assert len({(each["segment_pool_id"], each["stream"]) for each in segments}) == 1


def test_a_graph_that_leaves_no_room_to_sample_is_split_and_captured_again():
    step = step_of(tiny_plan(size=8)[1], device="cuda")

    def between_steps(step):
        torch.empty(step.micro_batch * 2**30, dtype=torch.uint8, device="cuda")

    mode = ExecutionMode("graph", CUDA, between_steps=between_steps)
    assert (mode(step, lambda one_step: 0), step.micro_batch) == ("CUDA graph", 2)


def test_a_run_too_large_for_the_card_trains_scores_resumes_and_samples():
    settings = {"train.mode": "graph", "method.epochs": (1, 1, 1, 1, 100)}
    settings["method.best_by"] = "parzen"
    run = octavegan.train(
        noise_images(24, 64), preset="lapgan-lsun", images=2000, settings=settings
    )
    octavegan.resume(run, images=1)
    assert modes_of(run) == {"CUDA graph"}
    assert "parzen" in read_log(run)[-1]
    assert len(octavegan.load(run, "cuda").sample(range(512))) == 512


def test_a_timed_run_gets_a_model_size_and_gives_the_trials_memory_back():
    before = torch.cuda.memory_allocated()
    changes = {"train.minutes": 600, "train.model_size": None}
    config = sizing.sized(lambda more: compose("octave-scratch", changes=changes | more))
    assert (config.train.model_size, config.data.max_size) == ("large", 256)
    assert torch.cuda.memory_allocated() - before < 40 * 2**20  # cuBLAS keeps a workspace


def test_without_triton_no_compiler_is_started(monkeypatch, capsys):
    monkeypatch.setattr(cuda, "find_spec", lambda name: None)
    run = train_tiny(noise_images(8), {"train.mode": "compiled"}, device="cuda", images=1)
    assert modes_of(run) == {"CUDA graph"}
    assert capsys.readouterr().err.count("it needs Triton") == 1


def test_pggan_at_1024_px_trains_and_scores_on_8_gb():
    settings = {"method.growing": False, "train.mode": "graph"}
    run = octavegan.train(noise_images(2, 1024), preset="pggan", images=1, settings=settings)
    assert modes_of(run) == {"CUDA graph"}
    assert "quick_score" in read_log(run)[-1]


def test_the_compiler_takes_no_memory_for_activations_on_8_gb(tmp_path):
    narrow = {"method.latent": 8, "method.max_width": 64, "method.simultaneous": True}
    method = compose("pggan-lsgan", changes=narrow).method
    setup = replace(setup_of(4, dtype=torch.bfloat16, batch=2**15), device=torch.device("cuda", 0))
    held = nullgpu.counts().used
    compile_stage(method, setup, "4x4", 2**15, tmp_path)
    assert (tmp_path / "phase0.json").exists()
    assert nullgpu.counts().peak - held < 192 * 2**20

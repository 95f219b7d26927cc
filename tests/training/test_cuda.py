import numpy as np
import pytest
import torch

import octavegan
from octavegan.utils.devices import no_tf32
from tests.helpers import dino_folder, drawings, read_log, relative_error, train_tiny
from tests.training.test_modes import PLANS, bf16_gradient_error, outcome

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize(
    ("mode", "label"), [("graph", "CUDA graph"), ("compiled", "compiled, CUDA graph")]
)
@pytest.mark.parametrize("name", [name for name in PLANS if name != "fp16"])
def test_captured_steps_equal_eager(name, mode, label):
    with no_tf32():
        chosen, *fast = outcome(name, mode, "cuda")
        _, *eager = outcome(name, "eager", "cuda")
    assert chosen == label
    # By norm: Adam turns the sign of a gradient near zero into a whole step.
    for part in ("nets/", "optimizers/d.mean", "optimizers/g.mean"):
        tensors = ([t for n, t in s[0].items() if n.startswith(part)] for s in (fast, eager))
        assert relative_error(*tensors) < (1e-3 if part == "nets/" else 0.02), part
    assert fast[1] == pytest.approx(eager[1], rel=0.02, abs=1e-3)


@pytest.mark.parametrize("mode", ["graph", "compiled"])
def test_bf16_steps_stay_close_to_fp32(mode):
    assert bf16_gradient_error(mode, "cuda") < 0.15


def test_scores_on_the_gpu_equal_those_on_the_cpu():
    options = {"features": "dinov2", "weights": dino_folder()}
    on_gpu, on_cpu = (
        octavegan.evaluate(drawings()[:40], drawings()[40:80], device=device, **options).scores
        for device in ("cuda", "cpu")
    )
    assert on_gpu == pytest.approx(on_cpu, rel=0.01, abs=0.03)


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_a_gpu_run_learns_then_samples_and_resumes_on_the_cpu(precision, photos):
    settings = {"method.max_width": 32, "train.precision": precision}
    run = train_tiny(photos, settings, device="cuda", images=16_000, batch=16, classes=True)
    assert {line["mode"] for line in read_log(run)} == {"CUDA graph"}
    on_gpu, on_cpu = (
        octavegan.load(run, device).sample(range(16), class_name="warm").astype(int)
        for device in ("cuda", "cpu")
    )
    assert np.abs(on_gpu - on_cpu).max() <= 1
    assert on_cpu.mean((0, 1, 2)) == pytest.approx((220, 110, 40), abs=40)
    octavegan.resume(run, images=64, device="cpu")
    assert read_log(run)[-1]["images"] == 16_064


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA GPUs")
def test_two_gpus_learn_on_graphs_that_are_cut_for_nccl(photos):
    settings = {"method.max_width": 32}
    run = train_tiny(photos, settings, device="cuda", gpus=2, images=16_000, batch=16, classes=True)
    assert {line["mode"] for line in read_log(run)} == {"CUDA graph"}
    warm = octavegan.load(run).sample(range(16), class_name="warm")
    assert warm.mean((0, 1, 2)) == pytest.approx((220, 110, 40), abs=40)


def test_a_captured_step_accumulates_pieces(photos):
    run = train_tiny(photos, device="cuda", preset="octave-scratch", batch=8, micro_batch=2)
    assert {line["mode"] for line in read_log(run)} == {"CUDA graph"}

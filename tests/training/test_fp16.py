import math

import pytest
import torch
from safetensors.torch import load_file

import octavegan
from octavegan.methods.octave.moment_matching import MomentMatchingLoss, standardize
from octavegan.training import loss_scaling
from octavegan.training.loss_scaling import LossScaler
from tests.helpers import (
    noise_images,
    read_log,
    relative_error,
    state_of,
    step_of,
    take_steps,
    tiny_plan,
    train_tiny,
)

FP16 = {"train.precision": "fp16"}
OPTIMIZERS = pytest.mark.parametrize("preset", ["pggan", "lapgan", "octave-scratch"])


def test_the_scale_follows_pytorchs_grad_scaler(monkeypatch):
    monkeypatch.setattr(loss_scaling, "GROWTH_INTERVAL", 3)
    ours, weight = LossScaler(torch.device("cpu")), torch.zeros(1, requires_grad=True)
    theirs = torch.amp.GradScaler("cpu", loss_scaling.INITIAL_SCALE, growth_interval=3)
    for value in (1, 1, 1, 1, math.inf, math.nan, 1, 1, math.inf, 1, 1, 1):
        optimizer, weight.grad = torch.optim.SGD([weight]), None
        theirs.scale(value * weight).backward()
        assert ours.update([weight.grad]) == (value != 1)
        theirs.step(optimizer)
        theirs.update()
        assert ours.scale == theirs.get_scale()


@OPTIMIZERS
def test_gradients_come_back_unscaled(preset):
    means = []
    for dtype in (torch.float16, torch.float32):
        step = step_of(tiny_plan(preset, 8, dtype=dtype)[1])
        step.rehearse(step.stage.phases[0])
        means.append([t for name, t in step.optimizer_state().items() if ".mean." in name])
    assert relative_error(*means) < 0.05


@OPTIMIZERS
@pytest.mark.parametrize("micro_batch", [None, 4])
def test_an_overflow_changes_nothing_but_the_scale_and_training_goes_on(preset, micro_batch):
    step = step_of(tiny_plan(preset, 8, dtype=torch.float16)[1], micro_batch=micro_batch)
    take_steps(step, 1)
    step.scalers["g"].scale.fill_(2.0**30)
    before, weights = state_of(step), [weight.clone() for weight in step.parameters["g"]]
    step.pop_stats()
    step(0.5, 1, 0)
    stats, after = step.pop_stats(), state_of(step)
    assert (stats["overflow/g"], stats["overflow/d"], stats["log2_loss_scale/g"]) == (1, 0, 29)
    assert all(map(torch.equal, weights, step.parameters["g"]))
    moments = [name for name in after if name.startswith("optimizers/g.") and ".mean." in name]
    assert all(torch.equal(before[name], after[name]) for name in moments)

    for steps in range(2, 30):
        step(0.5, steps, 0)
        if not step.pop_stats()["overflow/g"]:
            break
    assert not all(map(torch.equal, weights, step.parameters["g"]))
    assert all(tensor.isfinite().all() for tensor in state_of(step).values())


def test_gradients_that_no_scale_mends_end_in_a_roll_back(monkeypatch):
    monkeypatch.setattr(loss_scaling, "INITIAL_SCALE", 0.0)
    with pytest.raises(octavegan.TrainingError, match="precision=fp32"):
        train_tiny(noise_images(8, 4), FP16, images=8)


def test_the_moments_of_a_large_batch_stay_in_range():
    real, fake = torch.randn(2, 32, 4, 16, 16, generator=torch.manual_seed(0)).half()
    assert MomentMatchingLoss(1, 4)([standardize(real, 4 * fake)], 1.0).isfinite()


def test_the_scale_is_saved_and_a_checkpoint_without_one_resumes():
    run = train_tiny(noise_images(8, 4), {"train.precision": "fp32"}, images=8)
    run.config.write_text(run.config.read_text().replace('"fp32"', '"fp16"'))
    for updates in (2, 4):
        octavegan.resume(run, images=8)
        assert load_file(run.checkpoint)["optimizers/g.good_updates"] == updates
    assert read_log(run)[-1]["images"] == 24

"""A user's own loss, task and generator."""

import subprocess
from pathlib import Path

import pytest

import octavegan
from octavegan import InputError, extensions
from tests.helpers import COMMAND, noise_images, read_log, train_tiny

EXAMPLE = Path(__file__).parents[1] / "examples" / "extensions.py"


@pytest.fixture
def example(monkeypatch):
    monkeypatch.setattr(extensions, "_registered", {})
    extensions.run_file(EXAMPLE)
    chosen = {"loss.kind": "squared-hinge", "tasks.own": "upside-down", "generator": "dense"}
    return {f"method.{name}": value for name, value in chosen.items()}


@pytest.mark.parametrize(("preset", "gpus"), [("octave-scratch", None), ("gan-resnet", 2)])
def test_the_examples_extensions_learn(example, preset, gpus):
    sunsets = noise_images(64, 8) // 8
    sunsets[:, :4, :, 0] += 200
    faster = {"method.lr": 0.003, "method.critic_steps": 1} if gpus else {}
    run = train_tiny(
        sunsets, example | faster, preset=preset, size=8, batch=16, images=3200, gpus=gpus
    )
    assert read_log(run)[-1]["accuracy/upside-down"] > 0.7
    drawn = octavegan.load(run).sample(range(32))[..., 0]
    assert drawn[:, :4].mean() - drawn[:, 4:].mean() > 100


def test_a_file_names_its_extensions_and_never_runs_them(example, photos):
    own_generator = train_tiny(photos, example, preset="gan-resnet", size=8, images=20)
    del example["method.generator"]
    own_loss = train_tiny(photos, example)
    extensions._registered.clear()
    assert octavegan.load(own_loss).sample([0]).shape == (1, 16, 16, 3)
    for needs_code in (
        lambda: octavegan.load(own_generator),
        lambda: octavegan.resume(own_loss, images=8),
    ):
        with pytest.raises(InputError, match="--plugin"):
            needs_code()
    subprocess.run([*COMMAND, "--plugin", EXAMPLE, "sample", own_generator], check=True)
    with pytest.raises(InputError, match="Did you mean 'hinge'"):
        train_tiny(photos, {"method.loss.kind": "hinje"})

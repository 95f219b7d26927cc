"""Runs written by released versions. They are never regenerated: a new format adds a folder."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import octavegan
from tests.helpers import dino_folder, read_log

STORED = Path(__file__).parent / "stored"


def test_a_version_1_model_draws_what_it_drew():
    model = octavegan.load(STORED / "v1" / "latest.safetensors")
    assert model.classes == ("a", "b")
    expected = np.load(STORED / "v1-seeds-0-3.npy").astype(int)
    assert np.abs(model.sample(range(4)) - expected).max() <= 1


def test_a_version_1_run_resumes_from_the_middle_of_its_fade():
    run = octavegan.resume(shutil.copytree(STORED / "v1", "run"))
    assert [(line["images"], line["alpha"]) for line in read_log(run)[-2:]] == [(56, 0.5), (80, 1)]


@pytest.mark.parametrize("preset", ["lapgan-lsun", "ss-sscgan", "octave", "octave-base"])
def test_the_other_methods_version_1_runs_draw_what_they_drew_and_resume(preset):
    stored = STORED / f"v1-{preset}"
    expected = np.load(stored / "seeds-0-3.npy").astype(int)
    assert np.abs(octavegan.load(stored).sample(range(4)) - expected).max() <= 1
    weights = dino_folder() if preset.startswith("octave") else None
    run = octavegan.resume(shutil.copytree(stored, "run"), weights=weights)
    assert read_log(run)[-1]["images"] == 80

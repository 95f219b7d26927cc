"""Runs written by released versions. They are never regenerated: a new format adds a folder.

`seeds-0-3.npy` is what a run draws. `resumed.npz` is what the released code made of it when it
resumed it in fp32: the unrounded images of those seeds, and the last losses.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import octavegan
from octavegan.presets import compose
from octavegan.run.restore import config_of
from octavegan.training import step
from octavegan.utils import rng
from tests.helpers import dino_folder, read_log

STORED = Path(__file__).parent / "stored"
RUNS = ["v1", "v1-lapgan-lsun", "v1-ss-sscgan", "v1-octave", "v1-octave-base"]
# Other processors round differently, and may give SOAP other eigenvectors for equal eigenvalues.
TOLERANCES = dict.fromkeys(RUNS, 0.01) | {"v1-octave-base": 0.2}


@torch.no_grad()
def unrounded(path):
    model = octavegan.load(path, "cpu")
    return model(model.draw(range(4)), model.labels(range(4), None)).numpy()


def resumed(name):
    run = octavegan.Run(Path(shutil.copytree(STORED / name, "run")))
    run.config.write_text(
        run.config.read_text().replace('precision = "auto"', 'precision = "fp32"')
    )
    octavegan.resume(run, weights=dino_folder() if "octave" in name else None)
    last = read_log(run)[-1]
    assert last["images"] == 80
    return {"images": unrounded(run.latest), "losses": np.array([last["loss/d"], last["loss/g"]])}


def error_after_resuming(name):
    """The images' error counts as a share of how far resuming moved them."""
    found, expected = resumed(name), np.load(STORED / name / "resumed.npz")
    moved = np.linalg.norm(expected["images"] - unrounded(STORED / name))
    of_losses = np.abs(found["losses"] / expected["losses"] - 1).max()
    return max(np.linalg.norm(found["images"] - expected["images"]) / moved, of_losses)


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_model_draws_what_it_drew(name):
    expected = np.load(STORED / name / "seeds-0-3.npy").astype(int)
    assert np.abs(octavegan.load(STORED / name).sample(range(4)) - expected).max() <= 1


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_resumes_as_it_did(name):
    assert error_after_resuming(name) < TOLERANCES[name]


@pytest.mark.parametrize(
    ("name", "seed_name"),
    [
        ("v1", "g.z"),
        ("v1-lapgan-lsun", "g.noise"),
        ("v1-ss-sscgan", "d.z"),
        ("v1-octave", "fakes"),
        ("v1-octave-base", "pairs"),
    ],
)
def test_a_renamed_seed_would_be_noticed(name, seed_name, monkeypatch):
    def renamed(*key):
        return rng.derive_seed(*("other" if part == seed_name else part for part in key))

    monkeypatch.setattr(step, "derive_seed", renamed)
    assert error_after_resuming(name) > TOLERANCES[name]


def test_a_version_1_run_keeps_the_gradient_penalty_that_it_began_with():
    assert not config_of(octavegan.Run(STORED / "v1"), None).method.penalty_at_final_size
    assert compose("pggan").method.penalty_at_final_size


def test_a_version_1_run_keeps_its_classes_and_resumes_from_the_middle_of_its_fade():
    run = octavegan.resume(shutil.copytree(STORED / "v1", "run"))
    assert octavegan.load(run).classes == ("a", "b")
    assert [(line["images"], line["alpha"]) for line in read_log(run)[-2:]] == [(56, 0.5), (80, 1)]

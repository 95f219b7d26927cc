"""Wrong arguments are named at the entry, and loose but clear ones are taken."""

from pathlib import Path

import numpy as np
import pytest
import torch

import octavegan
from octavegan import InputError, Latent
from tests.helpers import noise_images, tiny_plan, train_tiny


@pytest.fixture
def model():
    return tiny_plan("pggan", classes=("a", "b"))[1].sampler


def test_wrong_arguments_are_named(model):
    noise, labels = model.draw([0, 1]), torch.tensor([0, 1])
    for message, call in [
        ("`seeds` holds the float 1.5", lambda: model.sample([1.5])),
        ("`seeds` holds the str", lambda: model.draw(["found/"])),
        ("`seeds`", lambda: model.sample(16)),
        ("`seeds`", lambda: model.sample(torch.tensor(3))),
        ("`seeds` holds the Tensor", lambda: model.sample(noise)),
        ("`truncation`", lambda: model.sample([0], truncation="0.5")),
        ("`batch`", lambda: model.sample([0], batch=2.5)),
        ("`seeds`", lambda: model.batches(5)),
        ("null character", lambda: octavegan.write_samples(model, [0], "a\0.png")),
        (
            "this model takes",
            lambda: octavegan.write_samples(model, [0, Latent(noise[0, 1:])], "o", batch=1),
        ),
        ("`class_name`", lambda: model.sample([0], class_name=1)),
        ("`noise`", lambda: model(noise.numpy(), labels)),
        ("`noise`", lambda: model(noise[:, 1:], labels)),
        ("`labels`", lambda: model(noise)),
        ("`labels`", lambda: model.render(noise, labels[:1])),
        ("Label 2", lambda: model(noise, labels + 1)),
        ("`noise`", lambda: Latent(noise)),
        ("`noise`", lambda: Latent(noise[0] * torch.nan)),
        ("`class_name`", lambda: Latent(noise[0], 1)),
        ("`path`", lambda: Latent.load(None)),
        ("`path`", lambda: Latent(noise[0]).save(None)),
        ("`model`", lambda: octavegan.export(None, "m.onnx")),
        ("`out`", lambda: octavegan.write_samples(model, [0], None)),
        ("`overwrite`", lambda: octavegan.write_samples(model, [0], "o", overwrite="no")),
        ("Seed -1", lambda: octavegan.write_samples(model, [0, -1], "o", batch=1)),
        ("no class 'c'", lambda: octavegan.write_samples(model, [0], "o", class_name="c")),
        ("`frames`", lambda: octavegan.write_walk(model, [0, 1], "w.gif", frames="8")),
        ("--truncation", lambda: octavegan.write_walk(model, [0, 1], "o/w.mp4", truncation=9)),
        ("`frames`", lambda: octavegan.interpolate(model, [0, 1], frames=None)),
        ("`draws`", lambda: octavegan.levels(model, [0], draws=1.5)),
        ("`image`", lambda: octavegan.project(model, None)),
        ("`start`", lambda: octavegan.refine(model, "a.png", start="8")),
        ("`columns`", lambda: octavegan.grid(noise_images(2), columns="2")),
        ("`pictures`", lambda: octavegan.grid({})),
        ("`pictures`", lambda: octavegan.grid({"a": noise_images(2) / 255})),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    assert not list(Path().iterdir())


def test_numbers_of_numpy_and_pytorch_serve_as_pythons(model):
    expected = model.sample([0, 1], truncation=0.5, class_name="b")
    for kind in (np.array, torch.tensor):
        found = model.sample(
            kind([0, 1]), truncation=kind(0.5), batch=kind(2), class_name=np.str_("b")
        )
        assert np.array_equal(found, expected)


def test_a_path_given_as_the_model_is_loaded(photos):
    run = train_tiny(photos, images=8, out="run", device="cpu")
    model = octavegan.load(run)
    exported = octavegan.export(run, "m.safetensors")
    assert np.array_equal(octavegan.interpolate("run", [0, 1], frames=1), model.sample([0, 1]))
    assert list(octavegan.levels(exported, [0])) == list(octavegan.levels(model, [0]))
    assert octavegan.project("run", torch.zeros(3, 16, 16), steps=1).target.max() == 0

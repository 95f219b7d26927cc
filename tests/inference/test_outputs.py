"""Projection, walks, export and grids."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import octavegan
from octavegan import InputError, Latent
from octavegan.storage.image_files import write_image
from tests.helpers import noise_images, tiny_plan, train_tiny

FAMILIES = ["octave-scratch", "pggan", "lapgan-lsun", "gan-resnet"]


def untrained(preset, size=16, classes=("a", "b")):
    plan = tiny_plan(preset, size, classes)[1]
    for stage in plan.stages:
        stage.prepare_sampler(1.0)
    for name, parameter in plan.sampler.named_parameters():
        if name.endswith("noise_strength"):
            parameter.fill_(0.05)
    return plan.sampler.eval()


def gap(a, b):
    return np.abs(a.astype(int) - b).max()


@pytest.mark.parametrize("preset", FAMILIES)
def test_projection_finds_a_picture_of_the_models_own(preset):
    model = untrained(preset)
    target, *others = model.sample([1001, *range(50)]).astype(float)
    found = octavegan.project(model, target.astype(np.uint8), steps=120)
    assert (
        np.abs(found.picture - target).mean() < 0.55 * np.abs(others - target).mean((1, 2, 3)).min()
    )
    found.latent.save("found.safetensors")
    assert gap(model.sample([Latent.load("found.safetensors")])[0], found.picture) == 0


@pytest.mark.parametrize("preset", ["octave-scratch", "lapgan"])
def test_a_walk_passes_through_latents_with_their_planes_and_class(preset):
    model = untrained(preset)
    latents = [Latent(noise, "b") for noise in model.draw([2, 4])]
    frames = octavegan.interpolate(model, latents, frames=2)
    assert gap(frames[::2], model.sample([2, 4], class_name="b")) <= 1
    with pytest.raises(InputError, match="one class"):
        octavegan.interpolate(model, [0, *latents], vary="fine")
    with pytest.raises(InputError, match="with this model"):
        untrained("pggan").sample(latents)


@pytest.mark.parametrize("preset", ["octave-scratch", "lapgan"])
def test_coarse_and_fine_scales_vary_apart(preset):
    model, seen = untrained(preset), {}
    first = model.generator.picture if preset != "lapgan" else model.generators[0]
    for vary in ("coarse", "fine"):
        hook = first.register_forward_hook(lambda _, __, out, vary=vary: seen.update({vary: out}))
        frames = octavegan.interpolate(model, [1, 2], frames=2, vary=vary)
        hook.remove()
        assert gap(frames[:1], model.sample([1])) <= 1
        assert gap(frames[0], frames[2]) > 1
    assert seen["fine"].std(0).max() < 1e-5 < seen["coarse"].std(0).max()
    with pytest.raises(InputError, match="Drop --vary"):
        octavegan.interpolate(untrained("pggan"), [1, 2], vary="fine")


@pytest.mark.parametrize(
    ("preset", "size", "classes"),
    [
        ("octave-scratch", "10x6", ("a", "b")),
        ("pggan", 8, ()),
        ("lapgan-lsun", 8, ("a", "b")),
        ("gan-resnet", 8, ()),
    ],
)
def test_onnx_matches_pytorch_at_any_batch_size(preset, size, classes):
    model = untrained(preset, size, classes)
    path = octavegan.export(model, "deep/model.onnx")
    assert b".py" not in path.read_bytes().replace(b"pytorch", b"")
    session = onnxruntime.InferenceSession(path)
    facts = json.loads(session.get_modelmeta().custom_metadata_map["octavegan"])
    for seeds in ([3], range(7)):
        noise = [np.random.RandomState(s).standard_normal(facts["noise_size"]) for s in seeds]
        inputs = {"noise": np.float32(noise)} | ({"labels": np.array(seeds) % 2} if classes else {})
        images, pixels = session.run(["images", "pixels"], inputs)
        expected = model(*map(torch.from_numpy, inputs.values()))
        torch.testing.assert_close(torch.from_numpy(images), expected, rtol=1e-4, atol=1e-4)
        assert gap(pixels, model.sample(seeds)) <= 1


@pytest.mark.parametrize("preset", FAMILIES)
def test_an_export_stands_alone_and_draws_the_same(preset, photos):
    run = train_tiny(photos, preset=preset, size=16, classes=True, images=24)
    model = octavegan.load(run)
    whole = octavegan.export(model, "whole.safetensors")
    half = octavegan.export(model, "half.safetensors", half=True)
    assert half.stat().st_size < whole.stat().st_size < run.latest.stat().st_size + 64
    assert gap(octavegan.load(whole).sample(range(8)), model.sample(range(8))) == 0
    assert gap(octavegan.load(half).sample(range(8)), model.sample(range(8))) <= 2
    quick = octavegan.load(whole, precision="bf16").sample(range(8))
    assert 0 < np.abs(quick.astype(int) - model.sample(range(8))).mean() < 2
    with pytest.raises(InputError, match="would be lost"):
        octavegan.export(model, run.best, half=True)


def test_onnx_keeps_transparency():
    run = train_tiny(noise_images(4, 4, 4), {"data.channels": 4}, images=8)
    model = octavegan.load(run)
    session = onnxruntime.InferenceSession(octavegan.export(model, "model.onnx"))
    (pixels,) = session.run(["pixels"], {"noise": model.draw(range(7)).numpy()})
    assert gap(pixels, model.sample(range(7))) <= 1


def test_a_loaded_model_is_an_ordinary_module(photos):
    model = octavegan.load(train_tiny(photos, preset="gan-resnet", size=16, images=20))
    noise = torch.randn(5, model.noise_size, requires_grad=True)
    images = torch.nn.Sequential(model, torch.nn.Flatten())(noise)
    assert torch.autograd.grad(images.sum(), noise)[0].abs().min() > 0
    torch.testing.assert_close(model.double()(noise[:1].double()).flatten().float(), images[0])


def test_a_grid_shows_in_a_notebook_with_reals_above(photos):
    pictures = noise_images(6)
    sheet = octavegan.grid(pictures, columns=3, beside=photos)
    assert sheet._repr_png_().startswith(b"\x89PNG")
    sheet, reals = np.asarray(sheet), octavegan.inspect(photos).pixels
    assert np.array_equal(sheet[-16:, -16:], pictures[5])
    assert any(np.array_equal(sheet[:16, :16], real) for real in reals)

    model = octavegan.load(train_tiny(photos, classes=True))
    octavegan.write_samples(model, range(16), "grid.png", beside=photos, class_name="warm")
    with Image.open("grid.png") as file:
        assert np.asarray(file)[:16, :, 0].min() >= 200


def test_a_sheet_too_wide_for_its_format_names_the_remedy():
    with pytest.raises(InputError, match=r"16,383 pixels a side. Write a \.png"):
        write_image(Path("strip.webp"), np.zeros((1, 16_384, 3), np.uint8))

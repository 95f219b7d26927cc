"""Projection, export, the hub, grids and extensions."""

import json
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from huggingface_hub import constants
from PIL import Image

import octavegan
from octavegan import InputError, Latent, extensions, hub
from tests.helpers import COMMAND, noise_images, read_log, tiny_plan, train_tiny

EXAMPLE = Path(__file__).parents[1] / "examples" / "extensions.py"
FAMILIES = ["octave-scratch", "pggan", "lapgan-lsun", "gan-resnet"]


def untrained(preset, size=16, classes=("a", "b")):
    plan = tiny_plan(preset, size, classes)[1]
    for stage in plan.stages:
        stage.show(1.0)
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
        octavegan.interpolate(model, [0, *latents])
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
    assert half.stat().st_size < whole.stat().st_size <= run.latest.stat().st_size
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


def test_a_hub_repository_loads_from_the_clients_cache_when_offline(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    repository, model = (
        tmp_path / "hub" / "models--owner--roses",
        octavegan.load(train_tiny(photos)),
    )
    octavegan.export(model, repository / "snapshots" / ("0" * 40) / "best.safetensors")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("0" * 40)
    for address in ("owner/roses", "hf://owner/roses@main/best.safetensors"):
        assert gap(octavegan.load(address).sample([0]), model.sample([0])) == 0
    assert octavegan.evaluate("owner/roses", photos, metrics="swd", count=4).scores["swd"] > 0
    with pytest.raises(InputError, match="here or on the Hugging Face hub"):
        octavegan.load("owner/tulips")


def test_a_mistyped_path_is_never_taken_for_a_repository(photos):
    local = ["runs/roses", "photos/roses", "a/b.safetensors", "./a/b", "a/b/c", "~/a", Path("a/b")]
    assert [text for text in [*local, "a/b"] if hub.is_address(text)] == ["a/b"]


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


@pytest.fixture
def example(monkeypatch):
    monkeypatch.setattr(extensions, "_registered", {})
    extensions.run_file(EXAMPLE)
    chosen = {"loss.kind": "squared-hinge", "tasks.own": "upside-down", "generator": "dense"}
    return {f"method.{name}": value for name, value in chosen.items()}


@pytest.mark.parametrize(("preset", "gpus"), [("octave-scratch", None), ("gan-resnet", 2)])
def test_the_examples_extensions_learn(example, preset, gpus):
    assert len(EXAMPLE.read_text().splitlines()) < 40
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
    with pytest.raises(InputError, match="Choose from: wgan-gp, lsgan"):
        train_tiny(photos, {"method.loss.kind": "hinje"})

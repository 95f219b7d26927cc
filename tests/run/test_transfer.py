"""Fine-tuning with --from."""

from pathlib import Path

import numpy as np
import pytest
import torch

import octavegan
from octavegan import InputError
from octavegan.storage.tensor_files import read_tensors
from tests.helpers import drawings, noise_images, read_log, tiny_settings, train_tiny

STILL = {"method.lr": 1e-12}  # so that the result is the start


def tune(model, data, settings=None, **flags):
    flags = {"images": 4, "batch": 4, "device": "cpu", "seed": 1} | flags
    return octavegan.train(data, from_model=model, settings=STILL | (settings or {}), **flags)


@pytest.mark.parametrize("preset", ["octave-scratch", "pggan", "lapgan", "gan-resnet"])
def test_a_run_starts_where_the_model_stood(preset):
    first = train_tiny(noise_images(4), preset=preset, size=16)
    second = tune(first.model, noise_images(4, 40, seed=1))
    before, after = (octavegan.load(run).sample(range(4)).astype(int) for run in (first, second))
    assert np.abs(before - after).max() <= 1
    assert f'preset = "{preset}"' in second.config.read_text()
    assert (
        not octavegan.train(noise_images(4), config=second.config)
        .config.read_text()
        .count("[start]")
    )


def test_a_run_folder_brings_its_critic():
    first = train_tiny(noise_images(4), preset="octave-scratch")
    runs = first, tune(first, noise_images(4)), tune(first.model, noise_images(4))
    old, kept, fresh = (
        read_tensors(r.checkpoint, "checkpoint")[1]["nets/d.dense.weight"] for r in runs
    )
    assert torch.allclose(old, kept)
    assert not torch.allclose(old, fresh)


def test_a_run_of_another_model_size_keeps_the_heads_width():
    first = train_tiny(noise_images(4), preset="octave-scratch", images=4)
    second = tune(first, noise_images(4), {"train.model_size": "large"})
    assert "head_width = 8\n" in second.config.read_text()


def test_a_larger_octave_model_with_classes_starts_as_the_small_one_enlarged(photos):
    first = train_tiny(photos, {"method.base": False}, preset="octave-scratch")
    columns = octavegan.levels(octavegan.load(tune(first, photos, size=32)), range(4))
    assert np.abs(columns["16x16"].astype(int) - octavegan.load(first).sample(range(4))).max() <= 1
    assert np.abs(columns["32x32"].astype(int) - columns["32x32 upsampled"]).max() <= 1
    assert octavegan.load(tune(first, photos, classes=True)).classes == ("cold", "warm")


def test_fine_tuning_replaces_the_base_with_one_of_the_new_pictures():
    dark, light = noise_images(80) // 4, 192 + noise_images(30, seed=1) // 4
    first = train_tiny(dark, preset="octave")
    second = tune(first, light, tiny_settings("octave"), size=32)
    bases = [octavegan.levels(octavegan.load(run), range(20))["base"] for run in (first, second)]
    assert bases[0].max() < 96 < 160 < bases[1].min()
    tiny = tune(first, light[:3], tiny_settings("octave") | {"method.clusters": 4})
    assert np.ptp(octavegan.levels(octavegan.load(tiny), range(20))["base"]) == 0


def test_a_refitted_base_keeps_the_meaning_of_the_token_channels():
    first = train_tiny(drawings()[:100], preset="octave")
    runs = first, tune(first, drawings()[100:200], tiny_settings("octave"))
    old, new = (octavegan.load(run).generator.mixture.projection.weight for run in runs)
    assert not torch.equal(old, new)
    assert torch.cosine_similarity(old, new).mean() > 0.7


def test_a_progressive_model_grows_on_from_its_own_size():
    first = train_tiny(noise_images(4), preset="pggan")
    assert [line["stage"] for line in read_log(tune(first, noise_images(4), size=64))] == [
        "32x32",
        "64x64",
    ]


@pytest.mark.parametrize(
    ("preset", "flags", "settings", "named"),
    [
        ("octave-scratch", {"preset": "pggan"}, {}, "method.kind is octave there"),
        ("octave-scratch", {}, {"method.latent": 9}, "method.latent is 8 there and 9 here"),
        ("octave-scratch", {}, {"data.channels": 1}, "data.channels is 3 there and 1 here"),
        ("octave-scratch", {"size": "24x16"}, {}, "data.size is 16x16 there and 24x16 here"),
        ("pggan", {"classes": True}, {}, "data.classes is 0 classes there"),
    ],
)
def test_an_impossible_pairing_names_the_setting(preset, flags, settings, named, photos):
    with pytest.raises(InputError, match=named):
        tune(train_tiny(photos, preset=preset), photos, settings, out="new", **flags)
    assert not (photos.parent / "new").exists()


def test_fine_tuning_keeps_mirroring_off_unless_told():
    first = train_tiny(noise_images(4), {"data.mirror": False})
    assert "mirror = false" in tune(first.model, noise_images(4)).config.read_text()
    assert "mirror = true" in tune(first, noise_images(4), {"data.mirror": True}).config.read_text()


def test_a_stored_model_learns_from_its_run_how_its_images_were_read():
    stored = Path(__file__).parents[1] / "stored" / "v1-ss-sscgan"
    config = tune(
        stored, list(zip(noise_images(4), "abab", strict=True)), classes=True
    ).config.read_text()
    assert ("mirror = false" in config, "version = 2" in config) == (True, True)


@pytest.mark.parametrize(("given", "bits"), [({}, 16), ({"data.bits": 14}, 14)])
def test_only_a_scale_that_was_given_is_inherited(given, bits):
    values = noise_images(4).astype(np.uint16)
    first = train_tiny(values << 4, given, preset="octave-scratch")
    assert octavegan.load(tune(first.model, values << 8)).image_spec.reading["bits"] == bits

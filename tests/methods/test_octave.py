from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import octavegan
from octavegan import InputError
from octavegan.core.image_spec import ImageSpec
from octavegan.data.subset import Subset
from octavegan.losses.augment import diff_augment
from octavegan.methods.octave import mixture_fit
from octavegan.presets import compose
from octavegan.storage.tensor_files import read_tensors
from tests.helpers import (
    dino_folder,
    noise_images,
    random_dino,
    read_log,
    relative_error,
    setup_of,
    step_of,
    tiny_plan,
    train_tiny,
    watched,
)
from tests.reference import octave as reference

EVERYTHING = {"method.augment": ["colour", "shift", "cutout"], "method.gamma": 0.3}
EVERYTHING |= {"method.lr": 0.005, "method.critic_rate": 0.8, "method.optimizer": "adam"}


def paired(preset, classes, dtype, changes=None):
    config, plan = tiny_plan(
        preset, classes=classes, dtype=dtype, changes=EVERYTHING | (changes or {})
    )
    with torch.no_grad():
        for name, parameter in plan.nets.named_parameters():
            if name.endswith(("noise_strength", "spread_weight")):
                parameter.fill_(0.3)
    if dtype == torch.float64:
        for module in (plan.nets, plan.sampler, plan.frozen):
            module.double()
    step, method = step_of(plan), config.method
    dino = random_dino().double() if method.frozen else None
    plain = reference.Trainer(plan.nets, dino, side=method.frozen_side, taps=method.taps, gamma=0.3)
    return step, plain, *watched(step, plan.nets)


@pytest.mark.parametrize(
    ("preset", "classes", "changes"),
    [
        ("octave", (), {}),
        ("octave", ("a", "b"), {"method.pixel_critic": True}),
        ("octave", ("a", "b"), {"method.base": False}),
        ("octave-scratch", (), {}),
    ],
)
def test_steps_match_a_plain_float64_loop(preset, classes, changes):
    step, plain, found, batches = paired(preset, classes, torch.float64, changes)
    for index in (15, 16, 17):  # the penalty comes in the middle one
        batches.clear()
        step(0.0, index, 8 * index)
        assert len(batches) == 1 + (index == 16 and plain.has_pixel_critic)
        plain.step(batches)
        assert found.keys() == plain.gradients.keys()
        for net in {name.partition(".")[0] for name in found}:
            names = [name for name in plain.gradients if name.startswith(net)]
            assert relative_error(*([g[n] for n in names] for g in (found, plain.gradients))) < 1e-4


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 0.01), (torch.bfloat16, 0.25)])
def test_working_precisions_stay_close_to_float64(dtype, tolerance):
    step, plain, found, batches = paired("octave", (), dtype)
    step(0.0, 1, 0)
    plain.step(batches)
    assert relative_error(found.values(), [plain.gradients[name] for name in found]) < tolerance


@pytest.mark.parametrize(
    ("size", "images", "gigabytes", "expected"),
    [
        (
            256,
            160,
            80,
            {"batch": 32, "gamma": 0.8, "frozen_side": 224, "max_width": 256, "minutes": 5},
        ),
        (32, 50_000, 80, {"batch": 128, "gamma": 0.02, "frozen_side": 112, "clusters": 128}),
        (256, 50, 8, {"batch": 16, "clusters": 1, "pixel_critic": True}),
        (1024, 1_000_000, 8, {"batch": 4, "base_images": 8192, "minutes": 89}),
        (64, 2000, None, {"batch": 16, "max_width": 64, "minutes": 15, "pixel_critic": False}),
    ],
)
def test_settings_follow_from_the_data_and_the_hardware(
    size, images, gigabytes, expected, monkeypatch
):
    card = SimpleNamespace(total_memory=(gigabytes or 0) * 2**30)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    monkeypatch.setattr(mixture_fit, "count_distinct", len)
    setup = replace(
        setup_of(4, dtype=torch.bfloat16),
        image_spec=ImageSpec(size=size, channels=3),
        images=range(images),
        device=torch.device("cuda" if gigabytes else "cpu"),
    )
    config = compose(changes={"method.head_width": 24}).with_auto_settings(setup)
    found = config.method.model_dump() | {"minutes": config.train.minutes}
    assert {name: found[name] for name in expected} == expected
    assert found["head_width"] == 24


def test_jitter_moves_a_picture_and_repeats_its_edge():
    images, coins = torch.rand(2, 3, 32, 16), torch.tensor([[0.0] * 7, [0.99] * 7])
    padded = torch.nn.functional.pad(images, (1, 1, 2, 2), "replicate")
    expected = torch.stack([padded[0, :, 4:, 2:], padded[1, :, :-4, :-2]])
    torch.testing.assert_close(diff_augment(images, coins, ["jitter"]), expected)


@pytest.mark.parametrize(
    ("preset", "settings", "message"),
    [
        ("octave-scratch", {"method.pixel_critic": False}, "need the pixel critic"),
        ("octave", {"method.pixel_critic": False, "method.tasks.rotation": True}, "pixel critic"),
        ("octave-scratch", {"method.base": True, "method.generator": "mine"}, "cannot read a base"),
    ],
)
def test_settings_that_cannot_work_together_are_refused(preset, settings, message, photos):
    with pytest.raises(InputError, match=message):
        train_tiny(photos, settings, preset=preset)


def test_colour_changes_leave_transparency_alone():
    images = torch.rand(4, 4, 8, 8)
    changed = diff_augment(images, torch.rand(4, 7), ["colour"])
    assert torch.equal(changed[:, 3], images[:, 3])
    assert not torch.allclose(changed[:, :3], images[:, :3])


@pytest.mark.parametrize(
    ("size", "channels", "levels"),
    [("24x16", 3, "6x4 12x8 24x16"), ("30x45", 1, "4x6 8x12 15x23 30x45"), (5, 4, "5x5")],
)
def test_any_size_and_kind_of_picture_trains(size, channels, levels):
    settings = {"data.channels": channels, "method.augment": ["colour", "shift", "cutout"]}
    run = train_tiny(noise_images(3, 48, channels), settings, preset="octave", size=size, images=8)
    model = octavegan.load(run)
    assert list(octavegan.levels(model, [0]))[1::3] == levels.split()
    assert model.sample([0]).shape == (1, *model.size[::-1], channels)


def test_the_frozen_network_is_not_stored_and_not_needed_for_sampling(photos, tmp_path):
    (tmp_path / "dino").symlink_to(dino_folder())
    run = train_tiny(photos, {"method.optimizer": "adam"}, preset="octave", weights="dino")
    assert run.checkpoint.stat().st_size < 5e6
    assert "dino" not in str(read_tensors(run.latest, "model")[0])
    run.config.write_text(run.config.read_text().replace(dino_folder().name, "gone"))
    assert octavegan.load(run).sample([0]).shape == (1, 16, 16, 3)
    with pytest.raises(InputError, match="no weights at"):
        octavegan.resume(run, images=4)
    assert read_log(octavegan.resume(run, images=4, weights="dino"))[-1]["images"] > 64


def test_without_the_frozen_network_it_stops_before_reading_the_data(photos, monkeypatch):
    def unreachable(*_, **__):
        raise ConnectionError("no network")

    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", unreachable)
    with pytest.raises(InputError, match=r"no network.*\n.*--weights.*--preset octave-scratch"):
        octavegan.train(photos)
    assert not (photos.parent / "cache").exists()


def test_the_learning_rate_cools_down_and_an_extension_warms_it_again(photos):
    settings = {"log.seconds": 0, "method.gamma": 0, "method.lr": 0.004}
    run = octavegan.resume(
        train_tiny(photos, settings, preset="octave-scratch", images=32), images=16
    )
    quarters = [round(line["lr"] / 0.001, 6) for line in read_log(run)]
    assert quarters == [4, 4, 4, 4, 3, 2, 1, 0, 4, 4, 2, 0]


@pytest.mark.parametrize(
    ("distinct", "repeats", "pair_weight", "full_rate_images"),
    [
        (20, 1, 0, 1000),
        (20, 50, 0, 1000),
        (120, 2, 3, 12_600),
        (800, 1, 6, 560_000),
        (3, 9, 6, None),
    ],
)
def test_few_distinct_pictures_are_guarded_from_being_learnt_by_heart(
    distinct, repeats, pair_weight, full_rate_images
):
    setup = replace(setup_of(8), images=Subset.of(noise_images(distinct, 8).repeat(repeats, 0)))
    method = compose().with_auto_settings(setup).method
    assert (method.pair_weight, method.full_rate_images) == (pair_weight, full_rate_images)


def test_past_its_full_rate_images_the_learning_rate_falls_as_their_inverse_square():
    changes = {"method.full_rate_images": 80, "method.lr": 0.016}
    (stage,) = tiny_plan("octave-scratch", changes=changes)[1].stages
    assert [stage.schedule(0, steps)["lr"] for steps in (0, 10, 20, 40)] == [
        0.016,
        0.016,
        0.004,
        0.001,
    ]


def test_class_folders_get_a_hint(photos, capsys):
    for classes, hints in ((False, 1), (True, 0)):
        train_tiny(photos, preset="octave-scratch", classes=classes, images=4)
        assert capsys.readouterr().err.count("Hint: --classes") == hints


def test_transparency_is_kept_learnt_and_written(tmp_path):
    sprite = np.zeros((8, 8, 4), np.uint8)
    sprite[..., :3], sprite[:, :4] = (9, 99, 9), (200, 30, 30, 255)
    sprite[:, 4:6] = (30, 30, 200, 128)
    (tmp_path / "sprites").mkdir()
    Image.fromarray(sprite).save(tmp_path / "sprites" / "one.png")
    settings = {"data.channels": 4, "data.mirror": False, "method.augment": "none"}
    assert (
        octavegan.inspect("sprites", settings=settings).pixels[0, :, 6:] == (255, 255, 255, 0)
    ).all()
    run = train_tiny("sprites", settings, preset="octave-scratch", images=4000, batch=8)
    drawn = octavegan.load(run).sample(range(8)).astype(int)
    opaque, half, clear = (part.mean((0, 1, 2)) for part in np.split(drawn, [4, 6], 2))
    assert opaque == pytest.approx(sprite[0, 0], abs=45)  # an untrained net is about 100 away
    assert half[2] > half[0] + 60
    assert opaque[3] > half[3] + 50 > clear[3] + 90
    assert octavegan.nearest(run, noise_images(3, 8), count=2).columns["sample"].shape[3] == 3

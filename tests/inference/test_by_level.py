import av
import numpy as np
import pytest
import torch
from PIL import Image

import octavegan
from octavegan import InputError
from octavegan.inference import outputs
from octavegan.utils.ops import to_pixels
from tests.helpers import tiny_plan


@pytest.fixture
def lapgan():
    sampler = tiny_plan("lapgan", 28, changes={"method.width_scale": 0.1})[1].sampler
    sampler.trained = 3
    return sampler


@pytest.fixture
def pggan():
    sampler = tiny_plan()[1].sampler
    sampler.grow_to(2, 1.0)
    return sampler


def close(a, b):
    return a.shape == b.shape and np.abs(a.astype(int) - b).max() <= 1


def test_each_sum_is_its_upsampled_image_plus_its_residual(lapgan):
    columns = octavegan.levels(lapgan, [3, 4])
    parts = [
        f"{size}{part}" for size in ("14x14", "28x28") for part in (" upsampled", " residual", "")
    ]
    assert list(columns) == ["8x8", *parts]
    upsampled, residual, total = (columns[caption].astype(float) for caption in parts[3:])
    assert residual.std() > 5
    assert np.median(np.abs(upsampled + (residual - 127.5) / 2 - total)) <= 1
    assert close(total, lapgan.sample([3, 4]))


def test_draws_share_their_coarse_start_and_nothing_else(lapgan):
    columns = octavegan.levels(lapgan, [3, 4], draws=3)
    assert close(columns["8x8"], octavegan.levels(lapgan, [3, 3, 3, 4, 4, 4])["8x8"])
    assert len({picture.tobytes() for picture in columns["14x14"]}) == 6
    assert close(columns["28x28"][::3], lapgan.sample([3, 4]))


def test_a_progressive_model_shows_each_resolution(pggan):
    columns = octavegan.levels(pggan, [1])
    assert list(columns) == ["4x4", "8x8", "16x16"]
    assert close(columns["16x16"], pggan.sample([1]))
    pggan.grow_to(1, 1.0)
    assert close(columns["8x8"], pggan.sample([1])[:, ::2, ::2])
    with pytest.raises(InputError, match="Drop --draws"):
        octavegan.levels(pggan, [1], draws=2)


def test_levels_that_have_not_trained_only_enlarge(lapgan):
    lapgan.trained = 2
    columns = octavegan.levels(lapgan, [0])
    assert np.array_equal(columns["28x28"], columns["28x28 upsampled"])
    assert not np.array_equal(columns["14x14"], columns["14x14 upsampled"])


def test_a_lapgan_walk_moves_the_base_linearly_and_its_planes_without_flicker(lapgan):
    seen = []
    for generator in lapgan.generators:
        generator.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0]))
    frames = octavegan.interpolate(lapgan, [1, 2], frames=4)
    z, *planes = seen
    ends = 2 * torch.special.ndtr(lapgan.draw([1, 2])[:, :8]) - 1
    torch.testing.assert_close(z, torch.lerp(*ends, torch.linspace(0, 1, 5)[:, None]))
    for plane in planes:
        assert plane.diff(dim=0).std() < 0.4 * (plane[-1] - plane[0]).std()
        assert plane.std(1).min() > 0.9 * plane.std(1).max()
    assert close(frames[::4], lapgan.sample([1, 2]))


def test_a_walk_passes_through_its_seeds_and_loops(pggan):
    assert close(octavegan.interpolate(pggan, [5, 6, 7], frames=3)[::3], pggan.sample([5, 6, 7]))
    looping = octavegan.interpolate(pggan, [5, 6], frames=3, loop=True)
    assert close(looping, octavegan.interpolate(pggan, [5, 6, 5], frames=3)[:-1])


def test_films_hold_the_walk(pggan, tmp_path):
    expected = octavegan.interpolate(pggan, [1, 2], frames=5, loop=True).astype(int)
    for name in ("walk.mp4", "walk.gif"):
        octavegan.write_walk(pggan, [1, 2], tmp_path / name, frames=5)
        with av.open(tmp_path / name) as film:
            frames = np.stack([frame.to_ndarray(format="rgb24") for frame in film.decode(video=0)])
        assert np.abs(frames[:, 8::16, 8::16] - expected).mean() < 3


def test_refining_a_models_own_level_gives_its_picture(lapgan, tmp_path):
    lapgan.standardiser.std /= 4  # so that no pixel is clipped
    with torch.no_grad():
        found = lapgan.levels(lapgan.draw([9]), torch.tensor([0]))
    for level in found[:2]:
        Image.fromarray(to_pixels(level.images)[0].numpy()).save(tmp_path / "small.png")
        refined = octavegan.refine(lapgan, tmp_path / "small.png", seeds=[9, 10])
        assert close(refined[:1], lapgan.sample([9]))
        assert not np.array_equal(*refined)


def test_bad_requests_are_refused(lapgan, pggan, tmp_path):
    image, text = tmp_path / "mine.png", tmp_path / "text.png"
    Image.new("RGB", (8, 8)).save(image)
    text.write_text("words")
    conditional = tiny_plan("lapgan", classes=("a", "b"))[1].sampler
    for message, request in {
        "Only a LAPGAN": lambda: octavegan.refine(pggan, image),
        "--class: a, b": lambda: octavegan.refine(conditional, image),
        r"\[8, 14\]": lambda: octavegan.refine(lapgan, image, start=28),
        "not an image": lambda: octavegan.refine(lapgan, text),
        "No such file": lambda: octavegan.refine(lapgan, "missing.png"),
        "uint8": lambda: octavegan.refine(lapgan, np.full((8, 8, 3), 9.0)),
        "would be lost": lambda: outputs.write_refined(lapgan, image, [0], image, None, None),
        "two seeds": lambda: octavegan.interpolate(pggan, [1]),
        "--frames": lambda: octavegan.write_walk(pggan, [1, 2], image, frames=0),
        r"\.mp4": lambda: octavegan.write_walk(pggan, [1, 2], tmp_path / "a.avi"),
        "megapixels": lambda: outputs.write_levels(lapgan, range(10**5), image, 1, None),
    }.items():
        with pytest.raises(InputError, match=message):
            request()


@pytest.mark.parametrize("preset", ["octave-scratch", "pggan", "gan-resnet"])
def test_truncation_draws_pictures_toward_their_classes_typical_one(preset):
    changes = {"method.clusters": 1} if preset.startswith("octave") else {}
    plan = tiny_plan(preset, classes=("a", "b"), changes=changes)[1]
    plan.stages[-1].prepare_sampler(1.0)
    drawn = [plan.sampler.sample(range(0, 40, 2), truncation=t) for t in (1, 0.999, 0.5, 0)]
    assert np.abs(drawn[0].astype(int) - drawn[1]).mean() < 0.5
    whole, _, half, none = (pictures.std(0).mean() for pictures in drawn)
    assert none < 0.1 < half < 0.9 * whole
    mixed = plan.sampler.sample([1, 0], truncation=0.5)
    assert close(mixed[1:], drawn[2][:1])
    with pytest.raises(InputError, match="--truncation"):
        plan.sampler.sample([0], truncation=float("nan"))


def test_truncation_finds_each_classes_mean_once_and_keeps_none_for_later():
    model, rows = tiny_plan("pggan", classes=tuple("abcdef"))[1].sampler, []
    stem = model.generator.blocks[0]
    hook = stem.register_forward_pre_hook(lambda _, arguments: rows.append(len(arguments[0])))
    octavegan.write_samples(model, range(30), "files", batch=5, truncation=0.5)
    assert sum(rows) == 6 * 256 + 30
    hook.remove()
    for parameter in stem.parameters():
        parameter.data.normal_()
    z = torch.from_numpy(np.random.RandomState(0).standard_normal((256, model.latent_size))).float()
    means = [model.generator.stem(z, torch.full((256,), c), z.dtype).mean(0) for c in range(6)]
    expected = to_pixels(model._synthesis(torch.stack(means))).numpy()
    assert close(model.sample(range(6), truncation=0), expected)


def test_levels_are_drawn_by_batch_and_bounded(lapgan, monkeypatch):
    whole, sizes = octavegan.levels(lapgan, [3, 4, 5], draws=3), []
    draw = lapgan.draw
    monkeypatch.setattr(lapgan, "batch_size", lambda: 2)
    monkeypatch.setattr(lapgan, "draw", lambda s, *rest: sizes.append(len(s)) or draw(s, *rest))
    for caption, column in octavegan.levels(lapgan, [3, 4, 5], draws=3).items():
        assert close(column, whole[caption])
    with pytest.raises(InputError, match="megapixels"):
        octavegan.levels(lapgan, [0], draws=10**9)
    assert max(sizes) == 2

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import octavegan
from tests.helpers import noise_images, read_log, train_tiny

NARROW = {"method.latent": 16, "method.max_width": 16, "method.lr": 0.005}


def two_patterns():
    """Red above black, and one-pixel green stripes, which 4×4 cannot show."""
    patterns = np.full((2, 8, 8, 3), 20, np.uint8)
    patterns[0, :4, :, 0] = patterns[1, ::2, :, 1] = 230
    return patterns


def distances(samples, patterns):
    return np.abs(samples[:, None].astype(int) - patterns).mean((2, 3, 4))


def test_the_default_recipe_learns_what_its_base_cannot_hold():
    """Averaging blurs these stripes away, since each picture has them at its own offset."""
    random = np.random.default_rng(0)
    rows = (np.arange(16)[:, None] + random.integers(4, size=(96, 1, 16))) % 4 < 2
    pictures = (random.integers(40, 120, (96, 1, 1, 3)) + 100 * rows[..., None]).astype(np.uint8)
    settings = {"method.max_width": 16, "method.head_width": 32, "method.rank": 3}
    run = train_tiny(pictures, settings, preset="octave", images=2400, batch=16)
    columns = octavegan.levels(octavegan.load(run), range(64))

    def stripes(images):
        """Two rows apart, a column of the data always differs by 100, and four apart by 0."""
        two, four = (np.abs(images[:, n:].astype(int) - images[:, :-n]).mean() for n in (2, 4))
        return two - four

    assert stripes(columns["base"]) < 40
    assert stripes(columns["16x16"]) > 55


def test_a_set_smaller_than_a_batch_is_learnt_whole():
    patterns = two_patterns()
    run = train_tiny(patterns, NARROW, preset="pggan", images=12_000, batch=16)
    errors = distances(octavegan.load(run).sample(range(100)), patterns)
    assert np.median(errors.min(1)) < 15  # their average is 35 from each
    assert 0.2 < errors.argmin(1).mean() < 0.8


def test_each_class_is_learnt_under_its_own_name():
    patterns, names = two_patterns(), ["red", "green"]
    data = list(zip(patterns, names, strict=True))
    run = train_tiny(data, NARROW, preset="pggan", images=12_000, batch=16, classes=True)
    for index, name in enumerate(names):
        samples = octavegan.load(run).sample(range(20), class_name=name)
        assert np.median(distances(samples, patterns)[:, index]) < 15


@pytest.mark.parametrize("preset", ["pggan-lsgan", "pggan-cifar10"])
def test_the_other_objectives_learn(preset):
    pattern = two_patterns()[:1]
    run = train_tiny(pattern, NARROW, preset=preset, size=8, images=8000, batch=16)
    assert distances(octavegan.load(run).sample(range(20)), pattern).mean() < 25  # grey is 107 away


@pytest.mark.parametrize(("preset", "images"), [("lapgan", 24_000), ("lapgan-quick", 6000)])
def test_a_lapgans_base_learns_the_coarse_image_and_its_refiner_the_stripes(preset, images):
    pattern = two_patterns()[1:]
    settings = {"method.ladder": [4, 8], "method.width_scale": 0.1}
    run = train_tiny(pattern, settings, preset=preset, size=8, images=images, batch=8)
    columns = octavegan.levels(octavegan.load(run), range(20))
    assert distances(columns["8x8 upsampled"], pattern).mean() == pytest.approx(35, abs=3)
    assert distances(columns["8x8"], pattern).mean() < 12


def test_the_self_supervised_gan_learns_its_tasks_and_the_picture():
    ramp = np.linspace(20, 235, 8, dtype=np.uint8)
    pattern = np.stack(np.broadcast_arrays(ramp[:, None], ramp, 40), 2)[None].astype(np.uint8)
    settings = {"method.lr": 0.002, "method.critic_steps": 1}
    run = train_tiny(pattern, settings, preset="ss-sscgan", size=8, images=3000, batch=10)
    last = read_log(octavegan.resume(run, images=100))[-1]
    assert min(last["accuracy/rotation"], last["accuracy/position"]) > 0.95
    assert distances(octavegan.load(run).sample(range(20)), pattern).mean() < 20  # grey is 70 away


@pytest.mark.parametrize("length", [{"images": 1}, {"minutes": 1e-6}])
def test_the_shortest_run_still_reaches_full_size(length):
    run = train_tiny(noise_images(3, 32), **length)
    assert [line["stage"] for line in read_log(run)] == ["4x4", "8x8", "16x16", "32x32"]
    model = octavegan.load(run)
    assert (model.level, model.alpha) == (3, 1)


def test_the_seed_decides_the_model(photos):
    first, again, other = (train_tiny(photos, seed=seed).latest.read_bytes() for seed in (1, 1, 2))
    assert first == again != other


def test_a_run_records_itself(photos):
    run = train_tiny(photos, size="16x8", images=200)
    log = read_log(run)
    assert log[-1]["images"] == 200
    assert {"seconds", "images_per_second", "loss/d", "loss/g", "alpha"} <= log[-1].keys()
    events = EventAccumulator(str(run.path)).Reload()
    assert events.Scalars("loss/d")[-1].value == pytest.approx(log[-1]["loss/d"])
    assert events.Images("samples")[-1].step == 200
    with Image.open(run.samples / "images000000200.png") as sheet:
        corner = np.asarray(sheet)[:8, :16].astype(int)
    assert np.abs(corner - octavegan.load(run).sample([0])[0]).max() <= 1


@pytest.mark.parametrize("preset", ["octave-scratch", "pggan-quick", "lapgan", "ss-sscgan"])
@pytest.mark.parametrize(
    "data",
    [
        [(noise_images(1)[0], 0)],
        [(np.full((16, 16, 3), 9, np.uint8), 0)] * 5,
        [(image[:, :1], label) for image, label in zip(noise_images(3), (0, 0, 1), strict=True)],
    ],
    ids=["one", "identical", "thin, with a class of one"],
)
def test_degenerate_sets_train_with_finite_scores(data, preset):
    run = train_tiny(data, preset=preset, size=16, images=24, classes=len(data) == 3)
    assert np.isfinite(read_log(run)[-1]["quick_score"])
    assert octavegan.load(run).sample([0]).shape[1:3] == (16, 16)

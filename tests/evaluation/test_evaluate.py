import math

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

import octavegan
from octavegan import InputError
from octavegan.evaluation import nearest, sources
from octavegan.metrics.neighbours import search
from tests.helpers import dino_folder, drawings, noise_images, tiny_plan, train_tiny


def test_a_model_scores_as_its_own_samples_do(monkeypatch):
    monkeypatch.setattr(sources, "KEPT_BYTES", 1)
    monkeypatch.setattr(sources, "BATCH_PIXELS", 50 * 16 * 16)
    model = tiny_plan("ssgan")[1].sampler
    side = sources.ModelSource(model, "mine")
    batches = side.batches(300, model.device, "", start=5)
    assert (
        np.abs(np.concatenate(list(batches)).astype(int) - model.sample(range(5, 305))).max() <= 1
    )
    own = octavegan.evaluate(model, model.sample(range(300)), metrics="swd", count=300).scores
    other = octavegan.evaluate(model, noise_images(300), metrics="swd", count=300).scores
    assert own["swd"] < own["swd_floor"] < other["swd"] / 3


def test_reals_are_prepared_as_in_training():
    images = noise_images(12, 64)
    run = train_tiny(images, {"data.channels": 1}, preset="lapgan")
    reals = sources.open_pair(run, images, None, octavegan.load(run).device).reals
    seen = octavegan.inspect(images, preset="lapgan", settings={"data.channels": 1}).pixels
    assert np.array_equal(reals.pictures(0, 12), seen[reals.order, 2:30, 2:30])


def test_parzen_gets_the_held_out_images_and_other_metrics_the_rest():
    images = noise_images(40, 32)
    run = train_tiny(images, preset="lapgan")
    held_out = octavegan.inspect(images, preset="lapgan").split()[1].rows
    reals = sources.reals_for(octavegan.load(run), images)
    assert (sorted(reals.held_out), reals.available) == (held_out.tolist(), 36)
    for data, split, tested in ((images, "held out", 3), (noise_images(20, 32, seed=1), "all", 15)):
        details = octavegan.evaluate(run, data, metrics="parzen", parzen_samples=2).protocol[
            "parzen"
        ]
        assert (details["split"], details["test_images"]) == (split, tested)


def test_a_models_classes_are_as_frequent_as_the_reals(photos):
    model = octavegan.load(train_tiny(photos, classes=True))
    for index in range(4):
        (photos / "cold" / f"{index}.png").unlink()
    samples = sources.open_pair(model, photos, None, model.device, seed=0).fakes
    assert samples.inputs(range(2000))[1].float().mean() == pytest.approx(6 / 8, abs=0.03)


@pytest.mark.parametrize(
    ("first", "second", "size", "expected"),
    [
        ((24, 36), (48, 72), None, [36, 24]),
        ((64, 64), (28, 28), None, [28, 28]),
        ((24, 36), (9, 9), 16, [16, 16]),
    ],
)
def test_images_are_compared_at_their_own_size(first, second, size, expected):
    grey, colour = (
        noise_images(3, 72, 1)[:, : first[0], : first[1]],
        noise_images(3, 72)[:, : second[0], : second[1]],
    )
    report = octavegan.evaluate(grey, colour, metrics=["swd", "msssim"], size=size)
    assert report.protocol["size"] == expected
    assert all(map(math.isfinite, report.scores.values()))
    assert "biased upward by 3 images" in report.as_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": "swdd"}, "Did you mean 'swd'"),
        ({"metrics": ","}, "No metric"),
        ({"metrics": "swd", "features": "vgg"}, "inception-tv"),
        ({"metrics": "is", "features": "dinov2"}, "no classifier"),
        ({"metrics": "fd_dinov2", "features": "inception-tv"}, "one network"),
        ({"metrics": "msssim", "size": 8}, "at least 16 pixels"),
        ({"metrics": "swd", "count": 1}, "--count"),
        ({"metrics": "fid", "weights": "nowhere.pth"}, "no weights at"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        octavegan.evaluate(noise_images(4), noise_images(4), **options)


def test_copies_are_flagged_and_other_images_are_not(monkeypatch):
    monkeypatch.setattr(nearest, "BLOCK_PIXELS", 7 * 32 * 32)
    images = ndimage.gaussian_filter(noise_images(260, 32), (0, 1, 1, 0))
    training, held_out = images[:200], images[200:]
    copies = np.concatenate([training[:30], training[30:60, :, ::-1]]) + noise_images(60, 32) // 32
    found = octavegan.nearest(copies, training)
    assert (found.copying_rate, found.real_rate) == (1, 0)
    for match in found.matches:
        assert int(match["sample"]) == int(match["nearest"])
        assert match["mirrored"] == (int(match["sample"]) >= 30)
    assert np.abs(found.columns["sample"].astype(int) - found.columns["real 1"]).max() < 8
    assert octavegan.nearest(held_out, training).copying_rate == 0
    assert (
        octavegan.nearest(ndimage.gaussian_filter(held_out, (0, 4, 4, 0)), training).copying_rate
        == 0
    )
    assert octavegan.nearest(copies, training.repeat(2, 0)).copying_rate == 1


def test_a_copy_of_a_corner_crop_is_found():
    images = drawings()[:20]
    model = octavegan.load(train_tiny(images, preset="lapgan"))
    model.render = lambda noise, labels: images[[7] * len(noise), 4:, :28]
    found = octavegan.nearest(model, images, count=3)
    assert (found.copying_rate, int(found.matches[0]["nearest"])) == (1, 7)
    assert np.array_equal(found.columns["sample"], found.columns["real 1"])


def test_skipped_files_are_named(photos, capsys):
    (photos / "broken.png").write_bytes(b"junk")
    Image.new("L", (99, 40)).save(photos / "odd.png")
    report = octavegan.evaluate(photos, photos, metrics="swd")
    assert (report.protocol["reals"]["skipped"], report.protocol["size"]) == (1, [16, 16])
    assert "broken.png" in capsys.readouterr().err


@pytest.mark.parametrize("copies", [10, 300])
def test_a_picture_that_the_reals_repeat_is_still_seen_to_be_copied(copies, monkeypatch):
    monkeypatch.setattr(nearest, "BLOCK_IMAGES", 64)
    monkeypatch.setattr(nearest, "QUERIES", 7)
    random, images = np.random.default_rng(0), drawings()[:100]

    def resaved(count, reach):
        noise = random.integers(-reach, reach + 1, (count, *images.shape[1:]))
        return (images[0] + noise).clip(0, 255).astype(np.uint8)

    repeats = resaved(copies, 1)
    repeats[::2] = repeats[::2, :, ::-1]
    fakes = np.concatenate([resaved(10, 3), noise_images(10, 32)])
    found = octavegan.nearest(fakes, np.concatenate([images, repeats]))
    assert sorted(int(m["sample"]) for m in found.matches if m["copy"]) == list(range(10))
    assert np.abs(found.columns["real 2"][0].astype(int) - images[0]).mean() > 5


def test_neighbours_are_the_nearest_of_each_group_whatever_the_blocks():
    random = torch.Generator().manual_seed(0)
    reals, queries = torch.randn(90, 1, 5, generator=random), torch.randn(8, 2, 5, generator=random)
    groups = torch.randint(40, (90,), generator=random)
    distances = torch.cdist(queries, reals[:, 0]).amin(1)
    by_group = torch.stack([distances[:, groups == g].amin(1) for g in groups.unique()], 1)
    for block in (1, 13, 90):
        found = search(queries, reals.split(block), 10, torch.full((8,), -1), groups)
        torch.testing.assert_close(found.distances, by_group.sort().values[:, :10])


def test_a_datasets_labels_give_the_classes_their_frequencies(photos):
    model = octavegan.load(train_tiny(photos, classes=True))
    for labels, share in ((["cold"] * 9 + ["warm"], 0.1), (["warm"] * 10, 1), ([None] * 10, 0.5)):
        data = [(x, y) if y else x for x, y in zip(noise_images(10), labels, strict=True)]
        samples = sources.open_pair(model, data, None, model.device, seed=0).fakes
        assert samples.inputs(range(1000))[1].float().mean() == pytest.approx(share, abs=0.04)


def test_msssim_is_not_said_to_be_better_when_lower():
    text = octavegan.evaluate(noise_images(4, 32), drawings()[:4], metrics="msssim").as_text()
    assert text.splitlines()[0].endswith("near the reals' is better")


def test_cached_features_that_are_damaged_are_made_again(tmp_path):
    def score():
        options = {"metrics": "fid", "features": "dinov2", "weights": dino_folder()}
        return octavegan.evaluate(noise_images(2), drawings()[:2], **options).scores

    first, (path,) = score(), (tmp_path / "cache" / "features").glob("*.safetensors")
    path.write_bytes(path.read_bytes()[:-1000] + bytes(1000))
    assert score() == first

"""Held out means that no ancestor of the model saw the image, or its duplicate."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import octavegan
from octavegan import InputError
from octavegan.data import loader
from octavegan.data.duplicates import duplicate_groups, first_duplicates, thumbnails_of
from octavegan.data.subset import Subset
from tests.helpers import drawings, train_tiny

HOLD = {"data.holdout": 6}
STORED = Path(__file__).parents[1] / "stored"


def blocks(count, seed=0, channels=3):
    shape = (count, 4, 4, channels)
    return (
        np.random.default_rng(seed)
        .integers(256, size=shape, dtype=np.uint8)
        .repeat(4, 1)
        .repeat(4, 2)
    )


def saved(images, prefix="a"):
    Path("set").mkdir(exist_ok=True)
    for index, image in enumerate(images):
        Image.fromarray(image).save(f"set/{prefix}{index:03}.png")
    return "set"


@pytest.fixture
def trained_on(monkeypatch):
    """Gives, for the latest training, whether each of some images was among its own."""
    plain, latest = loader.BatchLoader.__init__, []

    def recording(self, images, *rest):
        latest[:] = [images[:].astype(int)]
        plain(self, images, *rest)

    def among(images):
        step = latest[0].shape[1] // 4
        own = latest[0][:, step // 2 :: step, step // 2 :: step]
        wanted = np.asarray(images)[:, None, 2::4, 2::4]
        gaps = [
            np.abs(own - view).mean((2, 3, 4)).min(1) for view in (wanted, wanted[:, :, :, ::-1])
        ]
        return np.minimum(*gaps) < 20

    monkeypatch.setattr(loader.BatchLoader, "__init__", recording)
    return among


def parzen(run, data, **options):
    found = octavegan.evaluate(run, data, metrics="parzen", parzen_samples=1, **options)
    details = found.protocol["parzen"]
    return details["split"], details["test_images"] + details["validation_images"]


def tune(run, data, **options):
    return octavegan.train(data, from_model=run, images=4, batch=4, device="cpu", **options)


@pytest.mark.parametrize(
    "twin", [lambda x: x, lambda x: x[:, :, ::-1], lambda x: x ^ 1], ids=["same", "mirror", "near"]
)
def test_duplicates_stay_on_one_side(twin, trained_on):
    images = np.concatenate([blocks(30), twin(blocks(30))])
    run = train_tiny(images, HOLD, images=4)
    assert (~trained_on(images)).sum() == 6
    assert parzen(run, images) == ("held out", 6)


def test_a_picture_with_many_copies_is_never_held_out():
    images = np.concatenate([blocks(20), blocks(1).repeat(200, 0)])
    held = octavegan.inspect(images, settings=HOLD).held_out
    assert (len(held), set(held) <= set(range(1, 20))) == (6, True)


def test_the_split_outlasts_added_removed_and_renamed_files(trained_on):
    run = train_tiny(saved(images := blocks(60)), HOLD, images=4)
    held = np.flatnonzero(~trained_on(images))
    saved([*blocks(9, seed=1), images[held[0], :, ::-1]], prefix="0")
    Path(f"set/a{held[1]:03}.png").rename("set/renamed.png")
    Path(f"set/a{held[2]:03}.png").unlink()
    assert parzen(run, "set") == parzen(run, "set", size=8) == ("held out", 5)
    for data in ("set", None):
        octavegan.resume(run, images=4, data=data)
        assert np.array_equal(np.flatnonzero(~trained_on(images)), held)
        assert trained_on(blocks(9, seed=1)).all()
    assert parzen(run, "set") == ("held out", 6)  # with the new mirror image


@pytest.mark.parametrize("size", [16, 32])
def test_fine_tuning_inherits_the_split(size, trained_on):
    first = train_tiny(saved(images := blocks(60)), HOLD, images=4)
    expected = trained_on(images)
    saved(blocks(9, seed=1), prefix="0")
    second = tune(first.model, "set", size=size)
    assert np.array_equal(trained_on(images), expected)
    assert parzen(second, "set") == ("held out", 6)


def test_no_descendant_calls_images_held_out_that_an_ancestor_may_have_seen():
    second = tune(train_tiny(saved(blocks(60)), images=4), "set", settings=HOLD)
    for run in (second, octavegan.resume(second, images=4), tune(second, "set")):
        assert parzen(run, "set")[0] == "held out of its last training only"


def test_an_export_with_transparency_still_knows_its_split():
    run = train_tiny(saved(blocks(60, channels=4)), HOLD | {"data.channels": 4}, images=4)
    assert parzen(octavegan.export(octavegan.load(run), "m.safetensors"), "set") == ("held out", 6)


def test_the_held_out_images_alone_can_be_scored_against_but_not_resumed_on(trained_on):
    run = train_tiny(images := blocks(60), HOLD, images=4)
    saved(images[~trained_on(images)])
    assert parzen(run, "set")[1] == 6
    with pytest.raises(InputError, match="All of these images are held out"):
        octavegan.resume(run, data="set", images=4)


def test_a_stored_run_claims_no_split_once_its_data_has_changed():
    run = octavegan.Run(Path(shutil.copytree(STORED / "v1-lapgan-lsun", "run")))
    np.savez("set.npz", images=blocks(60), labels=["a", "b"] * 30)
    octavegan.resume(run, data="set.npz")
    assert parzen(run.latest, "set.npz")[0] == "held out of its last training only"


def test_the_tree_finds_the_duplicates_that_comparing_all_pairs_does():
    images = Subset.of(np.concatenate([drawings(), drawings()[:50, :, ::-1] ^ 1, drawings()[:9]]))
    expected = first_duplicates(thumbnails_of(images, np.arange(len(images))))
    assert duplicate_groups(images).tolist() == expected.tolist()
    assert expected[600:].max() < 50


def test_a_held_out_image_that_came_back_as_a_jpeg_is_no_longer_claimed(trained_on):
    run = train_tiny(saved(images := blocks(60)), HOLD, images=4)
    shutil.copytree("set", "other")
    for row in np.flatnonzero(~trained_on(images))[:3]:
        Image.fromarray(images[row]).save(f"other/a{row:03}.jpg", quality=95)
        Path(f"other/a{row:03}.png").unlink()
    assert parzen(octavegan.resume(run, data="other", images=4).latest, "set") == ("held out", 3)


def test_an_edit_of_the_split_is_named():
    run = train_tiny(blocks(60), images=4)
    run.config.write_text(run.config.read_text().replace("holdout = 0", "holdout = 6"))
    with pytest.raises(InputError, match=r"data\.holdout was 0"):
        octavegan.resume(run, images=4)

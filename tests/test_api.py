"""Wrong arguments are named at the entry."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import octavegan
from octavegan import InputError
from tests.helpers import noise_images, read_log, train_tiny

IMAGES = noise_images(4)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("count", lambda: octavegan.nearest(IMAGES, IMAGES, count=None)),
        ("count", lambda: octavegan.evaluate(IMAGES, IMAGES, count=2.5)),
        ("metric", lambda: octavegan.evaluate(IMAGES, IMAGES, metrics=[None])),
        ("model", lambda: octavegan.load(None)),
        ("settings", lambda: octavegan.train(IMAGES, settings=["a=b"])),
        ("setting", lambda: octavegan.train(IMAGES, settings={1: 2})),
        ("data", lambda: octavegan.train(None)),
        ("classes", lambda: octavegan.inspect(IMAGES, classes=["cat", "dog"])),
        ("config", lambda: octavegan.train(IMAGES, config={"seed": 1})),
        ("empty", lambda: octavegan.train(IMAGES, from_model="")),
        ("format_version", lambda: octavegan.train(IMAGES, settings={"format_version": 7})),
        ("seed", lambda: octavegan.experiment("selfsup-tasks", IMAGES, out="o", seeds=[[0, 1]])),
        ("run", lambda: octavegan.resume(3)),
        ("seeds", lambda: octavegan.experiment("selfsup-tasks", IMAGES, out="o", seeds=3)),
        ("seeds", lambda: octavegan.experiment("selfsup-tasks", IMAGES, out="o", seeds="0-2")),
    ],
)
def test_a_wrong_argument_is_named(name, call, tmp_path):
    with pytest.raises(InputError, match=name):
        call()
    assert not list(tmp_path.iterdir())


def test_numbers_and_settings_as_notebooks_have_them():
    settings = {"data": {"mirror": False}}
    run = train_tiny(IMAGES, settings, images=1.2e1, seed=np.int64(3))
    assert read_log(run)[-1]["images"] == 12
    assert "mirror = false" in run.config.read_text()


def test_a_label_file_is_found_from_any_folder_and_stays_with_its_data(photos, monkeypatch):
    rows = (
        f"{kind}/{index}.png,{'ab'[index % 2]}" for kind in ("cold", "warm") for index in range(6)
    )
    Path("labels.csv").write_text("\n".join(["file_name,label", *rows]))
    run = train_tiny(
        photos, {"data.labels": Path("labels.csv")}, classes=True, out=photos.parent / "run"
    )
    monkeypatch.chdir(shutil.copytree(photos, photos.parent / "other"))
    assert octavegan.load(octavegan.resume(run, images=4)).classes == ("a", "b")
    for data, classes in ((".", ("cold", "warm")), (photos, ("a", "b"))):
        assert octavegan.load(octavegan.train(data, config=run.config, images=4)).classes == classes


def test_a_retrained_run_has_its_own_copy_of_images_from_memory():
    first = train_tiny(IMAGES, preset="lapgan", size=16, images=8)
    second = octavegan.retrain(first, 8)
    shutil.rmtree(first.path), shutil.rmtree("cache")
    assert read_log(octavegan.resume(second, images=4))[-1]["images"] == 8

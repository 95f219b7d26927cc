"""Wrong arguments are named at the entry."""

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

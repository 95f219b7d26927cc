"""The verdict, on stand-ins for models that are known to be good, collapsed, copying or bad."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import ndimage

import octavegan
from octavegan import InputError, Run
from octavegan.core.image_spec import ImageSpec
from octavegan.core.sampler import Sampler
from octavegan.evaluation import verdict
from octavegan.evaluation.explain import BesideReals
from octavegan.utils.ops import from_pixels
from tests.helpers import dino_folder, drawings, noise_images, train_tiny


class Replay(Sampler):
    """Draws one of the given pictures, from among its class's share of them."""

    def __init__(self, pixels, classes=()):
        super().__init__(ImageSpec(size=32, channels=3, classes=classes), 1)
        self.images = torch.nn.Parameter(from_pixels(torch.tensor(pixels.copy())))

    def generate(self, noise, labels):
        count = max(len(self.classes), 1)
        picks = (torch.special.ndtr(noise[:, 0]) * (len(self.images) // count)).long()
        return self.images[picks * count + labels]


def said(pixels, images=1000, weights=None, data=None):
    dataset = octavegan.inspect(drawings()[:200] if data is None else data)
    return "\n".join(
        verdict.verdict(Run(Path("my run")), Replay(pixels), dataset, images, 5, weights)
    )


@pytest.mark.parametrize(
    ("pixels", "words"),
    [
        (lambda: drawings()[200:], ["near to your", "no sign of it", "'my run' --minutes 10"]),
        (lambda: drawings()[200:202], ["it has collapsed"]),
        (lambda: drawings()[:200], ["it copies (100", "would make it copy more"]),
        (lambda: noise_images(200, 32), ["far from your", "would probably help"]),
    ],
    ids=["good", "collapsed", "copying", "untrained"],
)
def test_each_kind_of_model_gets_its_own_verdict(pixels, words):
    text = said(pixels())
    assert [word for word in words if word not in text] == [], text


def test_duplicates_in_the_data_hide_neither_copying_nor_a_collapse():
    data = np.concatenate([drawings()[:100], drawings()[:100, :, ::-1]] * 2)
    assert "it copies" in said(drawings()[:100], data=data)
    assert "it has collapsed" in said(drawings()[200:203], data=data)


def test_a_small_set_is_checked_only_for_copies():
    text = said(drawings()[:16], data=drawings()[:16])
    assert ("take 64 different images" in text, "it copies" in text) == (True, True)


def test_chance_is_not_put_into_words_as_a_difference():
    def words(count, start):
        sets = (drawings()[first : first + count] for first in (start, start + count))
        return octavegan.evaluate(*sets, metrics="swd,msssim").protocol["verdict"]

    assert words(16, 0) == []
    for texture, similarity in (words(70, start) for start in range(0, 450, 150)):
        assert ("near to" in texture, "not clearly" in similarity) == (True, True)


def test_a_network_tells_blur_from_the_real_thing(monkeypatch):
    monkeypatch.setattr(verdict, "SAMPLES", 32)
    weights, fresh = dino_folder() / "model.safetensors", drawings()[200:]
    good = said(fresh, 10**6, weights)
    assert ("most samples pass" in good, "would add little" in good) == (True, True), good
    assert "few samples pass" in said(ndimage.gaussian_filter(fresh, (0, 8, 8, 0)), 10**6, weights)


def test_precision_and_recall_are_put_beside_the_reals_own():
    reals, fakes = torch.randn(2, 600, 4, generator=torch.Generator().manual_seed(0))
    assert BesideReals.of(fakes, reals).is_good
    likeness, variety = BesideReals.of(fakes / 5, reals).lines("it")
    assert ("most samples" in likeness, "few of your" in variety) == (True, True)


def test_each_class_meets_its_own_reals():
    names, options = ("face", "flower", "house"), {"metrics": "swd", "count": 150}
    reals = [(image, names[index % 3]) for index, image in enumerate(drawings()[:150])]
    pixels = drawings()[150:450].copy()
    pixels[2::3] = noise_images(100, 32)
    report = octavegan.evaluate(Replay(pixels, names), reals, per_class=True, **options)
    assert report.scores["swd/house"] > 3 * max(
        report.scores["swd/face"], report.scores["swd/flower"]
    )
    assert (
        report.protocol["classes"]["face"]
        == "50 samples against 50 reals (SWD 50 a side, its floor 25)"
    )
    assert any("house has too few" in note for note in report.protocol["notes"])
    assert f"reals: {report.scores['swd_floor/face']:.4g}" in report.as_text()
    renamed = [(image, name.replace("house", "House")) for image, name in reals[:30]]
    notes = octavegan.evaluate(Replay(pixels, names), renamed, per_class=True, **options).protocol[
        "notes"
    ]
    assert sum("no scores" in note for note in notes) == 2
    with pytest.raises(InputError, match="classes that both sides have"):
        octavegan.evaluate(pixels, reals, per_class=True, **options)


def test_a_run_ends_with_its_verdict_on_the_terminal_and_in_its_report(capsys, monkeypatch):
    assert "too short to judge" in train_tiny(drawings()[:80]).report.read_text("utf-8")
    monkeypatch.setattr("octavegan.run.start.JUDGED_FROM_IMAGES", 1)
    run = train_tiny(drawings()[:80])
    ending = capsys.readouterr().err.splitlines()[-5:]
    assert [line.split()[0] for line in ending] == [
        "Texture:",
        "Variety:",
        "Copying:",
        "More",
        "Next:",
    ]
    assert ending[3] in run.report.read_text("utf-8")

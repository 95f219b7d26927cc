"""Scoring during training, the best model, and the report."""

import re
from itertools import chain, repeat

import numpy as np
import pytest
import torch
from scipy import ndimage

import octavegan
from octavegan.config import Size
from octavegan.core.sampler import Sampler
from octavegan.methods.lapgan import method as laplacian
from octavegan.metrics.quick import QuickStats
from octavegan.storage.tensor_files import read_header, read_tensors
from octavegan.training import validation
from tests.helpers import drawings, noise_images, read_log, train_tiny


def sketch(pixels):
    return QuickStats.of([torch.tensor(pixels.copy())], Size(32, 32))


def test_the_quick_score_sees_realism_and_variety():
    reals, others = sketch(drawings()[:256]), drawings()[256:512]
    fair = sketch(others).distance(reals)
    damaged = {
        "blur": ndimage.gaussian_filter(others, (0, 1, 1, 0)),
        "noise": (others + np.random.default_rng(0).normal(0, 20, others.shape)).clip(0, 255),
        "colour": others // np.uint8([1, 1, 2]),
        "collapse": others[np.arange(256) % 3],
    }
    for name, pixels in damaged.items():
        assert sketch(pixels.astype(np.uint8)).distance(reals) > 1.5 * fair, name
    assert sketch(others).variety(reals, 256) == pytest.approx(1, abs=0.1)
    assert sketch(damaged["collapse"]).variety(reals, 256) < 0.01


@pytest.fixture
def often(monkeypatch):
    """A score every 16 images."""
    monkeypatch.setattr(validation, "SAMPLES", {"other": 8})
    monkeypatch.setattr(validation, "EXACT_IMAGES_PER_SAMPLE", 2)


@pytest.mark.usefixtures("often")
def test_scoring_leaves_training_as_it_was(photos, monkeypatch):
    scored = train_tiny(photos, preset="ssgan", size=8, images=100)
    assert sum("quick_score" in line for line in read_log(scored)) == 5
    monkeypatch.setattr(validation.Validator, "is_due", lambda *_: False)
    assert (
        train_tiny(photos, preset="ssgan", size=8, images=100).latest.read_bytes()
        == scored.latest.read_bytes()
    )


@pytest.mark.usefixtures("often")
@pytest.mark.parametrize(
    ("scores", "best"), [([9, 5, 8, 7], 32), ([9, 5, 5.4, 5.9], 48), ([9, 8, 7, 6], 64)]
)
def test_the_best_model_follows_the_score_and_a_near_tie_goes_to_the_later(
    scores, best, photos, monkeypatch
):
    coming = chain(scores, repeat(99))
    monkeypatch.setattr(QuickStats, "distance", lambda *_: next(coming))
    run = octavegan.resume(train_tiny(photos, size=4, images=64), images=16)
    assert read_header(run.best, "model")["record"]["images"] == best
    found = [
        read_tensors(path, "model")[1]
        for path in (run.best, train_tiny(photos, size=4, images=best).latest)
    ]
    torch.testing.assert_close(*found, rtol=0, atol=0)


def test_a_rough_score_never_displaces_a_full_one(photos, monkeypatch):
    monkeypatch.setattr(validation, "SAMPLES", {"other": 16})
    run = train_tiny(photos, size=4, images=256, batch=32)
    best = run.best.read_bytes()
    monkeypatch.setattr(QuickStats, "distance", lambda *_: 9999)
    assert octavegan.resume(run, images=2, batch=2).best.read_bytes() == best
    monkeypatch.setattr(validation, "IMAGES_PER_SAMPLE", 1000)
    assert octavegan.resume(run, images=2).best.read_bytes() == best


def test_a_generator_that_draws_a_tiny_set_evenly_is_varied():
    reals = sketch(drawings()[np.arange(64) % 3])
    assert sketch(drawings()[np.arange(64) // 22]).variety(reals, 3) == pytest.approx(1, abs=0.1)
    assert sketch(drawings()[[0] * 64]).variety(reals, 3) == 0


@pytest.mark.usefixtures("often")
def test_parzen_chooses_each_level_from_the_second_half_of_its_training(photos, monkeypatch):
    coming, weights = iter([9, 2, 1, 0, 9, 1, 3, 2]), []

    def likelihood(sampler, level, images, random):
        weights.append(sampler.generators[level].out.weight.clone())
        return next(coming)

    monkeypatch.setattr(laplacian, "level_likelihood", likelihood)
    settings = {"method.best_by": "parzen"}
    model = octavegan.load(train_tiny(photos, settings, preset="lapgan", size=16, images=128))
    assert model.trained == 2
    assert torch.equal(model.generators[0].out.weight, weights[1])
    assert torch.equal(model.generators[1].out.weight, weights[6])


@pytest.mark.usefixtures("often")
@pytest.mark.parametrize(("distinct", "warnings"), [(2, 1), (64, 0)])
def test_only_a_collapsed_generator_is_warned_of(distinct, warnings, monkeypatch, capsys):
    images = noise_images(128, 4)
    monkeypatch.setattr(
        Sampler, "render", lambda _, noise, *rest: images[np.arange(len(noise)) % distinct]
    )
    run = train_tiny(images[64:], size=4)
    assert capsys.readouterr().err.count("has collapsed") == warnings
    assert run.report.read_text("utf-8").count("has collapsed") == warnings


def test_the_report_stands_alone_and_keeps_names_as_text(photos):
    (photos / "<img src=x onerror='{{7*7}}'>.png").write_bytes(b"")
    run = train_tiny(photos, out="<b>run")
    page = run.report.read_text("utf-8")
    assert "&lt;img src=x onerror=&#39;{{7*7}}&#39;&gt;.png</td><td>the file is empty" in page
    assert "<b>run" not in page
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:", "best."}
    assert page.count('class="frame"') == 3
    for text in (
        "Finished",
        "Quick score",
        "Losses",
        "method.max_width",
        "<polyline",
        "Samples of the best model",
        "Real images",
        "cpu (threads",
        "<td>8x8</td>",
    ):
        assert text in page


def test_the_report_of_a_crash_does_not_say_training(photos):
    def crash(progress):
        page = progress.run.report.read_text("utf-8")
        assert ">Training<" in page
        assert page.count("Not begun") == 3
        raise ZeroDivisionError("<oops>")

    with pytest.raises(ZeroDivisionError):
        train_tiny(photos, out="run", callback=crash)
    page = (photos.parent / "run" / "report.html").read_text("utf-8")
    assert (">Failed<" in page, "&lt;oops&gt;" in page, "location.reload" in page) == (
        True,
        True,
        False,
    )

"""The octave generator's base."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import octavegan
from octavegan.config import Size
from octavegan.data.duplicates import first_duplicates
from octavegan.data.subset import Subset
from octavegan.methods.octave.clustering import k_means, principal_factors
from octavegan.methods.octave.mixture import Mixture
from octavegan.methods.octave.mixture_fit import fit
from octavegan.storage.tensor_files import read_tensors
from octavegan.utils.ops import from_pixels
from octavegan.utils.rng import seeded
from tests.helpers import drawings, noise_images, setup_of, train_tiny


def fitted(pixels, labels=None, clusters=16, rank=8, mirror=False, count=None):
    labels = np.zeros(len(pixels), np.int64) if labels is None else labels
    setup = replace(setup_of(4, mirror=mirror), images=Subset.of(pixels), labels=labels)
    size = Size(pixels.shape[2], pixels.shape[1])
    mixture = Mixture(size, pixels.shape[3], labels.max() + 1, clusters, rank, None)
    with seeded(0):
        fit(mixture, setup, count or len(pixels), size, lambda images: [])
    return mixture


def samples(mixture, count=2000, label=0):
    with seeded(1):
        return mixture(torch.randn(count, mixture.noise_size), torch.full((count,), label)).picture


def kinds_of(pictures):
    """Of the demo set, whose three kinds take turns."""
    reals = from_pixels(torch.tensor(drawings())).flatten(1)
    return torch.cdist(pictures.flatten(1), reals).argmin(1) % 3


def test_one_cluster_is_the_datas_principal_components():
    random = np.random.default_rng(0)
    rows = random.normal(size=(200, 3)) * (30, 15, 6) @ random.normal(size=(3, 48)) / 2
    pixels = (128 + rows + random.normal(0, 9, (200, 48))).clip(0, 255).astype(np.uint8)
    pixels = pixels.reshape(200, 4, 4, 3)
    data = from_pixels(torch.tensor(pixels)).flatten(1).numpy()
    values, vectors = np.linalg.eigh(np.cov(data.T, bias=True))
    mixture = fitted(pixels, clusters=1, rank=2)
    factors = (mixture.factors[0] @ mixture.basis).numpy()
    expected = vectors[:, -2:] * values[-2:] @ vectors[:, -2:].T
    np.testing.assert_allclose(factors.T @ factors, expected, atol=1e-4)
    drawn = samples(mixture, 20_000).flatten(1).numpy()
    np.testing.assert_allclose(drawn.mean(0), data.mean(0), atol=0.01)
    np.testing.assert_allclose(np.cov(drawn.T), expected, atol=0.01)


def test_seeds_choose_one_cluster_each_by_its_share():
    mixture = Mixture(Size(4, 4), 1, 2, 4, 1, None)
    mixture.shares.copy_(torch.tensor([[0.25] * 4, [0.6, 0.3, 0.1, 0]]))
    with seeded(0):
        weights = mixture.weights(torch.randn(20_000, 9), torch.ones(20_000).long())
    assert weights.mean(0).tolist() == pytest.approx([0.6, 0.3, 0.1, 0], abs=0.01)
    assert (weights.amax(1) > 0.9).float().mean() > 0.995


def test_a_samples_own_code_draws_it_again():
    mixture, labels = fitted(drawings(), mirror=True), torch.zeros(200).long()
    with seeded(0):
        base = mixture(0.5 * torch.randn(200, mixture.noise_size), labels)
    again = mixture(mixture.noise_for(*mixture.encode(base, labels), labels), labels)
    assert ((again.picture - base.picture).abs().amax((1, 2, 3)) < 1e-3).float().mean() > 0.9


def test_pictures_that_the_fit_never_saw_get_codes_as_large_as_a_seeds():
    pixels = noise_images(1000, 8)
    mixture = fitted(pixels, clusters=2, count=60)
    base = mixture.describe(from_pixels(torch.tensor(pixels)), [])
    codes = mixture.encode(base, torch.zeros(1000).long())[1]
    assert codes[codes != 0].std() > 0.7


def test_a_rare_kind_keeps_its_share():
    kinds = np.arange(600) % 3
    pixels = np.concatenate([drawings()[kinds < 2], drawings()[kinds == 2][:21]])
    assert 0.035 < (kinds_of(samples(fitted(pixels))) == 2).float().mean() < 0.065


def test_each_class_draws_its_own_kind_and_a_tiny_class_has_no_cluster_to_itself():
    labels = np.arange(600) % 3
    labels[[0, 1]] = 3
    mixture = fitted(drawings(), labels, mirror=True)
    for label in range(3):
        assert (kinds_of(samples(mixture, 200, label)) == label).float().mean() > 0.98
    assert mixture.shares[:3, mixture.shares[3] > 0].any(0).all()


def test_mirroring_gives_each_cluster_a_twin_and_no_symmetric_samples():
    pixels = noise_images(60, 8) // 4
    pixels[:, :, :4] += 150
    lean = [
        (drawn[..., :4] - drawn[..., 4:]).mean((1, 2, 3))
        for drawn in (samples(fitted(pixels, mirror=mirror)) for mirror in (False, True))
    ]
    assert lean[0].min() > 1
    assert lean[1].abs().quantile(0.01) > 1
    assert (lean[1] > 0).float().mean() == pytest.approx(0.5, abs=0.05)


@given(count=st.integers(12, 80), clusters=st.integers(1, 9), seed=st.integers(0, 99))
def test_no_cluster_is_too_small(count, clusters, seed):
    with seeded(seed):
        points = torch.randn(count, 2) ** 3
        assert k_means(points, clusters, 12).bincount().min() >= 12


def test_resaved_and_mirrored_pictures_are_duplicates():
    first = from_pixels(torch.tensor(noise_images(600, 8)))
    again = torch.cat([first, first[:3] + 0.02, first[5:7].flip(3)])
    assert first_duplicates(again).tolist() == [*range(600), 0, 1, 2, 5, 6]


def test_an_unusual_row_is_no_component():
    with seeded(0):
        rows = torch.randn(24, 500) * torch.tensor([20] + [1] * 23)[:, None]
    plain = torch.linalg.svd(rows - rows.mean(0), full_matrices=False)[2][:8]
    bounded = torch.linalg.qr(principal_factors(rows, 8).T)[0].T
    explained = [
        (basis @ rows[0]).square().sum() / rows[0].square().sum() for basis in (plain, bounded)
    ]
    assert explained[0] > 0.99 > 0.8 > explained[1]


def readable_shares(path, pixels):
    """Of each picture's variance, what the best mix of all the pictures in the file explains."""
    stored = read_tensors(path, "model")[1]
    reals = from_pixels(torch.tensor(pixels)).flatten(1).double()
    rows = torch.cat([stored["generator.mixture.basis"], stored["generator.mixture.origin"][None]])
    _, lengths, span = torch.linalg.svd(rows[:, : reals.shape[1]].double(), full_matrices=False)
    return (reals @ span[lengths > 1e-6].T).square().sum(1) / reals.square().sum(1)


def odd_one_out():
    pixels = 96 + noise_images(30, 32) // 4
    pixels[0] = 255 * (noise_images(1, 32, seed=1)[0] > 127)
    return pixels


HARD_SETS = {
    "twenty": lambda: noise_images(20, 32),
    "three": lambda: noise_images(3, 32),
    "few, repeated": lambda: noise_images(8, 32).repeat(40, 0),
    "one, repeated": lambda: noise_images(40, 32)[[0] * 200 + list(range(40))],
    "mirror images": lambda: np.concatenate([p := noise_images(14, 32), p[:, :, ::-1]]),
    "odd one out": odd_one_out,
    "tiny classes": lambda: noise_images(90, 32),
}


@pytest.mark.parametrize("name", HARD_SETS)
def test_no_picture_can_be_read_back_from_a_model_file(name):
    """Noise shares nothing between pictures, so whatever is explained of one was kept of it."""
    pixels, classes = HARD_SETS[name](), name == "tiny classes"
    data = [(picture, str(i // 2)) for i, picture in enumerate(pixels)] if classes else pixels
    run = train_tiny(data, {"method.clusters": 40}, preset="octave", images=4, classes=classes)
    assert readable_shares(run.model, pixels).max() < 0.75


def test_a_model_file_holds_nothing_per_image():
    settings = {"method.clusters": 4}
    runs = [train_tiny(drawings()[:n], settings, preset="octave", images=4) for n in (50, 200)]
    few, many = ({k: t.shape for k, t in read_tensors(r.model, "model")[1].items()} for r in runs)
    assert few == many


def test_the_base_stays_small_and_is_the_first_column():
    run = train_tiny(drawings()[:40], preset="octave-scratch", size="256x128", images=2, batch=2)
    columns = octavegan.levels(octavegan.load(run), [0])
    assert next(iter(columns)) == "base"
    assert columns["base"].shape == (1, 32, 64, 3)


def test_a_walk_between_clusters_has_no_jump_and_ends_on_its_seeds():
    model = octavegan.load(train_tiny(drawings(), preset="octave-scratch", images=4))
    kinds = kinds_of(from_pixels(torch.tensor(model.sample(range(20))))).tolist()
    seeds = [kinds.index(0), kinds.index(2)]
    frames = octavegan.interpolate(model, seeds, frames=40).astype(int)
    assert np.abs(frames[[0, -1]] - model.sample(seeds)).mean() < 1
    assert (
        np.abs(np.diff(frames, axis=0)).mean((1, 2, 3)).max()
        < np.abs(frames[0] - frames[-1]).mean() / 8
    )


def test_projection_finds_the_cluster_and_the_code_at_once():
    run = train_tiny(drawings(), {"method.base_images": 600}, preset="octave-scratch", images=4)
    model = octavegan.load(run)
    for target in model.sample(range(1000, 1004)):
        assert octavegan.project(model, target, steps=1).psnr > 30


def test_truncation_keeps_every_kind_of_picture():
    model = octavegan.load(train_tiny(drawings(), preset="octave-scratch", images=4))
    free, safe = (from_pixels(torch.tensor(model.sample(range(60), truncation=t))) for t in (1, 0))
    assert torch.equal(kinds_of(free), kinds_of(safe))
    assert (
        len(safe.flatten(1).mean(1).round(decimals=3).unique()) <= model.generator.mixture.clusters
    )

"""The metrics that look at pixels, against independent implementations."""

import numpy as np
import pytest
import pytorch_msssim
import torch
from scipy import ndimage, signal, stats

import octavegan
from octavegan.metrics import msssim, swd
from tests.helpers import drawings, noise_images
from tests.reference import swd as reference


def test_sliced_distance_matches_scipy(monkeypatch):
    monkeypatch.setattr(swd, "PROJECTED", 1000)
    random, directions = np.random.default_rng(0), swd.random_directions(5, 7, seed=0).double()
    a, b = random.normal(size=(500, 7)), random.random((500, 7))
    expected = np.mean([stats.wasserstein_distance(a @ d, b @ d) for d in directions.numpy()])
    found = swd.sliced_distance(torch.tensor(a), torch.tensor(b), directions)
    assert found == pytest.approx(expected, rel=1e-9)


def test_bf16_products_hardly_move_a_small_distance():
    a, b = torch.tensor(np.random.default_rng(0).laplace(size=(2, 20_000, 49)), dtype=torch.float32)
    directions = swd.random_directions(64, 49, seed=0)
    rounded = swd.sliced_distance(a.bfloat16(), b.bfloat16(), directions)
    assert rounded == pytest.approx(swd.sliced_distance(a, b, directions), rel=0.005)


def test_swd_matches_plain_numpy_level_by_level(monkeypatch):
    monkeypatch.setattr(swd, "SPOOL_BYTES", 1000)  # through the scratch files
    reals = drawings()[:300]
    fakes = ndimage.gaussian_filter(reals, (0, 1.5, 0, 0)) // 2 + noise_images(300, 32) // 8
    scores = octavegan.evaluate(fakes, reals, metrics="swd").scores
    assert {32: scores["swd_32"], 16: scores["swd_16"]} == pytest.approx(
        reference.swd(fakes, reals), rel=0.05
    )
    assert scores["swd"] == pytest.approx((scores["swd_32"] + scores["swd_16"]) / 2)


def test_swd_is_near_its_floor_for_other_reals_and_rises_with_damage():
    reals, others = np.split(drawings()[:450], [300])

    def scores(fakes):
        return octavegan.evaluate(fakes, reals, metrics=["swd"]).scores

    clean, blurred = scores(others), scores(ndimage.gaussian_filter(others, (0, 1, 1, 0)))
    assert clean["swd"] == pytest.approx(clean["swd_floor"], rel=0.5)
    assert blurred["swd_32"] > 3 * clean["swd_32"]
    assert scores(others // 2 + noise_images(150, 32) // 4)["swd_32"] > 3 * clean["swd_32"]
    assert scores(reals)["swd"] == 0


def test_flat_images_have_a_finite_swd():
    flat = np.full((4, 32, 32, 3), 77, np.uint8)
    assert octavegan.evaluate(flat, flat + 50, metrics="swd").scores["swd"] < 1


def related_pairs(side):
    random = np.random.default_rng(0)
    a = ndimage.gaussian_filter(random.normal(128, 300, (3, 3, side, side)), (0, 0, 2, 2))
    return a, 0.8 * a + random.normal(size=a.shape) * np.reshape([2, 20, 80], (3, 1, 1, 1))


def test_msssim_matches_pytorch_msssim():
    # On one channel: over several, it takes the powers before the mean, and PGGAN does not.
    a, b = (torch.tensor(x[:, :1], dtype=torch.float32) for x in related_pairs(192))
    expected = pytorch_msssim.ms_ssim(a, b, size_average=False)
    torch.testing.assert_close(msssim.msssim(a, b), expected, rtol=1e-4, atol=0)


def test_msssim_shrinks_its_window_for_small_colour_images():
    a, b = related_pairs(32)
    found, expected = msssim.msssim(torch.tensor(a), torch.tensor(b)), 1
    for scale, exponent in enumerate(msssim.EXPONENTS):
        n = min(11, a.shape[2])
        window = np.outer(*[signal.windows.gaussian(n, 1.5 * n / 11)] * 2)[None, None]
        ma, mb, aa, bb, ab = (
            signal.convolve(x, window / window.sum(), "valid") for x in (a, b, a * a, b * b, a * b)
        )
        term = (2 * (ab - ma * mb) + 7.65**2) / (aa - ma**2 + bb - mb**2 + 7.65**2)
        if scale == 4:
            term *= (2 * ma * mb + 2.55**2) / (ma**2 + mb**2 + 2.55**2)
        expected *= term.mean((1, 2, 3)).clip(0) ** exponent
        a, b = (ndimage.uniform_filter(x, (1, 1, 2, 2))[..., 1::2, 1::2] for x in (a, b))
    np.testing.assert_allclose(found, expected, rtol=1e-8)


def test_msssim_sees_a_collapse_but_not_the_order_of_a_folder():
    reals = drawings()[:200]
    collapsed = octavegan.evaluate(reals[[0] * 20], reals, metrics="ms-ssim").scores
    assert collapsed["msssim"] == pytest.approx(1) != collapsed["msssim_real"]
    twins = octavegan.evaluate(reals.repeat(2, 0), reals, metrics="msssim").scores
    assert twins["msssim"] == pytest.approx(twins["msssim_real"], abs=0.1)

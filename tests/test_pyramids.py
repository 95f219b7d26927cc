import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from octavegan.config import Size
from octavegan.pyramids import GAUSSIAN, SIMPLE, TRAINING

TAPS = np.array([1, 4, 6, 4, 1]) / 16
KERNEL = np.outer(TAPS, TAPS)[None, None]


def images(size):
    return np.random.default_rng(0).normal(size=(2, 3, size.height, size.width))


def resized(resize, array, size):
    return resize(torch.from_numpy(array), size).numpy()


@pytest.mark.parametrize(("fine", "coarse"), [((16, 12), (8, 6)), ((15, 9), (8, 5))])
def test_the_gaussian_kind_matches_scipy(fine, coarse):
    fine, coarse = Size(*fine), Size(*coarse)
    expected = ndimage.convolve(images(fine), KERNEL, mode="mirror")[..., ::2, ::2]
    np.testing.assert_allclose(resized(GAUSSIAN.down, images(fine), coarse), expected)
    spread = np.zeros_like(images(fine))
    spread[..., ::2, ::2] = images(coarse)
    expected = ndimage.convolve(spread, 4 * KERNEL, mode="mirror")
    np.testing.assert_allclose(resized(GAUSSIAN.up, images(coarse), fine), expected)


def test_the_simple_kind_matches_scipy():
    fine, coarse = Size(12, 8), Size(6, 4)
    means = ndimage.uniform_filter(images(fine), (1, 1, 2, 2))[..., 1::2, 1::2]
    np.testing.assert_allclose(resized(SIMPLE.down, images(fine), coarse), means)
    copies = np.kron(images(coarse), np.ones((2, 2)))
    np.testing.assert_array_equal(resized(SIMPLE.up, images(coarse), fine), copies)
    with pytest.raises(ValueError, match="factors of two"):
        resized(SIMPLE.down, images(Size(14, 14)), Size(8, 8))


@pytest.mark.parametrize(
    ("fine", "coarse"), [((14, 14), (8, 8)), ((96, 21), (64, 12)), ((8, 8), (4, 4))]
)
def test_the_training_kind_matches_scipy(fine, coarse):
    fine, coarse = Size(*fine), Size(*coarse)
    slivers = ndimage.zoom(
        images(fine), (1, 1, *coarse[::-1]), order=0, grid_mode=True, mode="nearest"
    )
    areas = slivers.reshape(2, 3, coarse.height, fine.height, coarse.width, fine.width).mean((3, 5))
    np.testing.assert_allclose(resized(TRAINING.down, images(fine), coarse), areas, atol=1e-12)
    factors = (1, 1, fine.height / coarse.height, fine.width / coarse.width)
    corner_aligned = ndimage.zoom(images(coarse), factors, order=1, mode="nearest")
    np.testing.assert_allclose(
        resized(TRAINING.up, images(coarse), fine), corner_aligned, atol=1e-12
    )


def test_a_laplacian_pyramid_holds_scipys_bands():
    ladder = [Size(6, 4), Size(12, 8), Size(24, 16)]
    fine, expected = images(ladder[-1]), []
    for _ in ladder[1:]:
        coarse = ndimage.convolve(fine, KERNEL, mode="mirror")[..., ::2, ::2]
        zeros_between = np.kron(coarse, [[1, 0], [0, 0]])
        expected.insert(0, fine - ndimage.convolve(zeros_between, 4 * KERNEL, mode="mirror"))
        fine = coarse
    bands = GAUSSIAN.laplacian(torch.from_numpy(images(ladder[-1])), ladder)
    for band, wanted in zip(bands, [fine, *expected], strict=True):
        np.testing.assert_allclose(band, wanted, atol=1e-12)


@given(st.sets(st.integers(2, 40), min_size=1, max_size=4))
def test_any_bands_on_any_ladder_add_up_as_in_scipy(sides):
    expected, *finer = bands = [images(Size(side + 3, side)) for side in sorted(sides)]
    for band in finer:
        factors = np.divide(band.shape, expected.shape)
        expected = band + ndimage.zoom(expected, factors, order=1, mode="nearest")
    found = TRAINING.reconstruct(list(map(torch.from_numpy, bands)))
    np.testing.assert_allclose(found, expected, atol=1e-10)

import math

import numpy as np
import pytest
import torch
from scipy import linalg, special, stats

import octavegan
from octavegan.config import Size
from octavegan.core.image_spec import ImageSpec
from octavegan.core.sampler import Level
from octavegan.methods.lapgan import likelihood
from octavegan.methods.lapgan.networks import Generator
from octavegan.methods.lapgan.sampler import LAPGANSampler
from octavegan.metrics.parzen import Detail, Window
from octavegan.pyramids import TRAINING
from tests.helpers import noise_images


def test_a_window_is_a_mixture_of_normals_and_its_sigma_is_the_likeliest():
    random = np.random.default_rng(0)
    images, samples = random.normal(size=(20, 3)), random.normal(size=(50, 3))
    window = likelihood.whole_window(torch.tensor(images), torch.tensor(samples).split(16))
    kernels = [stats.multivariate_normal(sample, 0.4**2).logpdf(images) for sample in samples]
    np.testing.assert_allclose(
        window.log_density(0.4), special.logsumexp(kernels, 0) - math.log(50)
    )
    grid = np.geomspace(0.05, 5, 2000)
    best = grid[np.argmax([window.log_density(sigma).mean() for sigma in grid])]
    assert window.best_sigma() == pytest.approx(best, rel=0.005)
    assert Window(torch.zeros(2, 2), 3).best_sigma() > 0


def test_block_means_cost_log_2_for_each_coarse_value():
    detail = Detail(Size(8, 4), Size(4, 2), channels=3)
    assert (detail.dimensions, detail.offset) == (72, pytest.approx(-24 * math.log(2)))


def test_coarse_and_detail_densities_multiply_to_the_closed_form():
    """White noise is normal both in its coarse version and in the null space."""
    fine, coarse = Size(7, 5), Size(4, 3)
    matrix = TRAINING.down(torch.eye(70).double().view(70, 2, 5, 7), coarse).flatten(1).T.numpy()
    images = np.random.default_rng(0).normal(size=(6, 70))
    detail = Detail(fine, coarse, channels=2)
    lengths = detail.squared_lengths(torch.tensor(images).view(6, 2, 5, 7))
    np.testing.assert_allclose(lengths, np.square(images @ linalg.null_space(matrix)).sum(1))
    of_coarse = stats.multivariate_normal(cov=matrix @ matrix.T).logpdf(images @ matrix.T)
    total = of_coarse + detail.window(lengths[:, None]).log_density(1.0).numpy()
    np.testing.assert_allclose(total, stats.norm.logpdf(images).sum(1))


class Grey(LAPGANSampler):
    """Draws zeros, so that each of its windows is one normal distribution."""

    def __init__(self):
        generator, sizes = Generator(), [Size(8, 8), Size(16, 16)]
        generator.noise_dim = 1
        super().__init__([generator] * 2, sizes, TRAINING, ImageSpec(size=16, channels=3))
        self.zero = torch.nn.Parameter(torch.zeros(3, 1, 1))

    def draw_level(self, level, coarse, noise, labels):
        return Level(self.zero.expand(len(noise), 3, *self.sizes[level]))


def test_evaluate_gives_white_noise_its_entropy_by_both_routes():
    report = octavegan.evaluate(Grey(), noise_images(36), metrics="parzen", parzen_samples=3)
    sigma = (1 / 3) ** 0.5  # of U(−1, 1)
    expected = -768 * stats.norm(scale=sigma).entropy()
    assert report.scores["parzen"] == pytest.approx(expected, rel=0.01)
    assert report.scores["parzen_multiscale"] == pytest.approx(expected, rel=0.01)
    details = report.protocol["parzen"]
    assert details["parzen_multiscale_sigmas"] == pytest.approx([sigma / 2, sigma], rel=0.05)
    assert (details["validation_images"], details["test_images"]) == (9, 27)

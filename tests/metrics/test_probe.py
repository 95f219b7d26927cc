import numpy as np
import pytest
import torch
from scipy import optimize, special, stats

from octavegan.metrics.probe import logistic_regression, probe_accuracy


def blobs(count, gap):
    random = np.random.default_rng(0)
    labels = random.integers(2, size=count)
    features = random.normal(size=(count, 3))
    features[:, 0] += gap * labels
    return features, labels


def test_the_regression_equals_scipys():
    x, y = blobs(60, 1.0)

    def loss(values):
        logits = x @ values[:6].reshape(2, 3).T + values[6:]
        return values[:6] @ values[:6] / 2 - special.log_softmax(logits, 1)[range(60), y].sum()

    expected = optimize.minimize(loss, np.zeros(8)).x[:6]
    weight, _ = logistic_regression(torch.tensor(x), torch.tensor(y), 2)
    assert weight.flatten().tolist() == pytest.approx(expected, abs=1e-3)


def test_it_reaches_the_best_accuracy_whatever_the_scale_of_the_features():
    x, y = blobs(8000, 2.0)
    x = x * [1e-4, 1e3, 0] + 5
    found = probe_accuracy(torch.tensor(x), torch.tensor(y))
    assert found == pytest.approx(stats.norm.cdf(1), abs=0.02)


def test_it_is_tested_on_images_that_it_was_not_fitted_to():
    x = torch.randn(400, 300, generator=torch.Generator().manual_seed(0))
    assert probe_accuracy(x, torch.arange(400) % 2) < 0.6

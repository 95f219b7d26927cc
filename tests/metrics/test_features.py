"""The metrics that look through a network, against independent implementations."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from scipy import linalg
from torch_fidelity import feature_extractor_inceptionv3
from torch_fidelity.metric_isc import isc_features_to_metric
from torch_fidelity.metric_kid import kid_features_to_metric
from torch_fidelity.metric_prc import prc_features_to_metric

import octavegan
from octavegan import InputError
from octavegan.metrics import distributions, features
from octavegan.metrics.features import FeatureExtractor
from tests.helpers import dino_folder, drawings, noise_images, random_dino
from tests.reference import inception

CPU = torch.device("cpu")


def clouds(first, second, dimensions=12):
    random = np.random.default_rng(0)
    mixing = random.normal(size=(dimensions, dimensions)) / dimensions**0.5
    a, b = random.normal(size=(first, dimensions)) @ mixing, random.random((second, dimensions))
    return torch.tensor(a + 3).float(), torch.tensor(2 * b + 2).float()


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(distributions, "BLOCK", 50_000)


@pytest.mark.parametrize("counts", [(5000, 300), (8, 300), (300, 8), (5, 9)])
def test_frechet_distance_matches_scipy(counts):
    a, b = clouds(*counts)
    (mean_a, cov_a), (mean_b, cov_b) = (
        (x.mean(0), np.cov(x.T)) for x in (a.double().numpy(), b.double().numpy())
    )
    shared = np.sqrt(linalg.eigvals(cov_a @ cov_b).real.clip(0)).sum()
    expected = np.square(mean_a - mean_b).sum() + np.trace(cov_a + cov_b) - 2 * shared
    assert distributions.frechet_distance(a, b) == pytest.approx(expected, rel=1e-6)
    assert distributions.frechet_distance(a, a) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("counts", [(60, 90), (2000, 50)])  # one kernel matrix, and one a subset
def test_kid_matches_torch_fidelity(counts):
    a, b = (x.double() for x in clouds(*counts))
    expected = kid_features_to_metric(a, b, kid_subset_size=min(counts), rng_seed=3, verbose=False)
    halves = kid_features_to_metric(
        a, b, kid_subset_size=min(counts) // 2, rng_seed=3, verbose=False
    )
    mean, std = expected["kernel_inception_distance_mean"], halves["kernel_inception_distance_std"]
    assert distributions.kid(a, b, 3) == pytest.approx((mean, std))


def test_kids_spread_on_a_small_set_is_about_its_true_error():
    random = torch.Generator().manual_seed(0)
    sets = torch.randn(40, 2, 30, 8, generator=random)
    means, spreads = np.array([distributions.kid(a, b + 0.5, 0) for a, b in sets]).T
    assert 0.6 < spreads.mean() / means.std() < 1.7


def test_no_spread_is_claimed_from_one_estimate():
    a, b = clouds(199, 3)
    assert distributions.inception_score(a, 0)[1] is distributions.kid(a, b, 0)[1] is None


def test_inception_score_matches_torch_fidelity():
    logits = 3 * clouds(1003, 1)[0]
    expected = isc_features_to_metric(logits, rng_seed=3)
    assert distributions.inception_score(logits, 3) == pytest.approx(list(expected.values()))


@pytest.mark.parametrize("count", [10, 1000])
def test_sure_and_varied_answers_score_the_number_of_classes_even_if_sorted(count):
    logits = 1000.0 * F.one_hot(torch.arange(count) * 5 // count)
    assert distributions.inception_score(logits, 0)[0] == pytest.approx(5, rel=0.05)


def test_precision_and_recall_match_torch_fidelity():
    a, b = clouds(700, 500, dimensions=4)
    expected = prc_features_to_metric(a, b, verbose=False)
    assert 0.05 < expected["precision"] < expected["recall"] - 0.05 < 0.95
    found = distributions.precision_recall(a, b)
    assert found == pytest.approx((expected["precision"], expected["recall"]), abs=1e-6)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    inception.write_random_weights(path := tmp_path_factory.mktemp("weights") / "random.pth")
    return path


def test_the_whole_pipeline_equals_torch_fidelitys_on_the_same_weights(weights):
    reals, fakes = drawings()[:12], drawings()[12:22] // 4 * 3 + noise_images(10, 32) // 8
    expected = inception.fidelity_scores(fakes, reals, weights, is_splits=1)
    assert expected["is_inception_custom"] > 1.01
    report = octavegan.evaluate(fakes, reals, weights=weights, device="cpu")
    assert {name: report.scores[name] for name in expected} == pytest.approx(expected, rel=1e-3)
    assert not {"fid", "is", "kid"} & report.scores.keys()


def test_cached_features_are_extended_and_never_mixed_up(weights, monkeypatch):
    seen = []

    def corners(self, pixels):
        seen.extend(pixels)
        return pixels[:, 0, :4].flatten(1).float(), torch.zeros(len(pixels), 2)

    def score(reals, count, **options):
        seen.clear()
        report = octavegan.evaluate(
            noise_images(9), reals, metrics="fid", count=count, weights=weights, **options
        )
        return report.scores["fd_inception_custom"], len(seen)

    monkeypatch.setattr(FeatureExtractor, "__call__", corners)
    reals = noise_images(20, seed=1)
    assert score(reals, 5)[1] == 5 + 5
    extended = score(reals, 20)
    assert extended[1] == 9 + 15
    assert score(reals, 20) == (extended[0], 9)
    assert score(reals, 20, precision="bf16") == (extended[0], 9 + 20)
    assert score(reals // 2, 20)[1] == 9 + 20
    assert score(reals, 20, size=8)[1] == 9 + 20


def test_only_the_standard_weights_give_the_standard_names(weights, monkeypatch):
    network = FeatureExtractor("inception", weights, CPU)
    network.sha256 = features.KINDS["inception"].sha256
    names = [network.score_name(metric) for metric in ("fd", "is", "kid", "recall")]
    assert names == ["fid", "is", "kid", "recall_inception"]
    other = FeatureExtractor("inception-tv", weights, CPU)
    other.sha256 = other.kind.sha256
    assert [other.score_name(metric) for metric in ("fd", "is")] == [
        "fd_inception_tv",
        "is_inception_tv",
    ]


def test_weights_that_cannot_be_had_stop_the_job(tmp_path, monkeypatch, site):
    (tmp_path / "other.pth").write_bytes(b"not the weights")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    for name, reason in (("missing.pth", "404"), ("other.pth", "checksum")):
        monkeypatch.setattr(feature_extractor_inceptionv3, "URL_INCEPTION_V3", f"{site}/{name}")
        with pytest.raises(InputError, match=f"{reason}.*--features inception-tv"):
            octavegan.evaluate(noise_images(4), noise_images(4))
    assert not list((tmp_path / "hub").rglob("*.pth"))


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


@pytest.mark.parametrize("name", features.KINDS)
def test_a_foreign_weights_file_is_refused_and_not_run(name, tmp_path):
    torch.save(Trap(), tmp_path / "trap.pth")
    with pytest.raises(InputError, match="does not hold the weights"):
        FeatureExtractor(name, tmp_path / "trap.pth", CPU)(torch.tensor(noise_images(1)))
    assert not (tmp_path / "sprung").exists()


def test_inception_tv_matches_timm(weights, tmp_path):
    import timm

    theirs = timm.create_model("inception_v3").eval()
    state = torch.load(weights)
    theirs.load_state_dict(state | {name: state[name][:1000] for name in ("fc.weight", "fc.bias")})
    save_file(
        {k: v.clone() for k, v in theirs.state_dict().items()}, tmp_path / "model.safetensors"
    )
    pixels = torch.tensor(drawings()[:2])
    with torch.no_grad():
        images = F.interpolate(pixels.permute(0, 3, 1, 2) / 127.5 - 1, 299, mode="bilinear")
        maps = theirs.forward_features(images)
        expected = maps.mean((2, 3)), theirs.forward_head(maps)
    torch.testing.assert_close(
        FeatureExtractor("inception-tv", tmp_path, CPU)(pixels), expected, rtol=1e-3, atol=1e-3
    )


def test_dinov2_matches_transformers():
    pixels = torch.tensor(noise_images(1, 224))
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    expected = random_dino()(((pixels / 255 - mean) / std).permute(0, 3, 1, 2)).pooler_output
    found = FeatureExtractor("dinov2", dino_folder(), CPU)(pixels)[0]
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)

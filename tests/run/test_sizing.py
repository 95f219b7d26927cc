import pytest
import torch

import octavegan
from octavegan import presets
from octavegan.presets import compose
from octavegan.run import sizing
from tests.helpers import TINY, noise_images, setup_of

TWO_CORES = {"small": 70, "medium": 17}


@pytest.fixture
def choose(monkeypatch):
    """Gives the settings on a machine with those images per second. Another trial is an error."""

    def run(rates, threads=2, cuda=False, preset="octave", **changes):
        def rate(config, setup):
            return rates[config.train.model_size]

        monkeypatch.setattr(sizing, "images_per_second", rate)
        monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
        for module in (sizing, presets):
            monkeypatch.setattr(module, "usual_model_size", lambda _: "large" if cuda else "small")
        given = {f"train.{name}": value for name, value in changes.items()}
        given["train.device"] = "cpu"
        return sizing.sized(lambda more: compose(preset, changes=given | more))

    return run


@pytest.mark.parametrize(("minutes", "rates"), [(None, {}), (30, {}), (50, {"small": 70})])
def test_two_cores_keep_the_small_model(minutes, rates, choose, capsys):
    config = choose(rates, minutes=minutes).with_auto_settings(setup_of(64))
    method = config.method
    assert (config.data.max_size, method.max_width, method.batch) == (64, 64, 16)
    assert 'model_size = "small"' in config.to_toml()
    assert "Model size: small" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("rates", "cuda", "minutes", "side"),
    [
        (TWO_CORES, False, 120, 128),
        ({"small": 400, "medium": 90}, False, 15, 128),
        ({"small": 400, "medium": 50}, False, 15, 64),
        ({"large": 500}, True, 5, 256),
        ({"large": 77}, True, 20, 256),
        ({"large": 77, "medium": 300}, True, 5, 128),
        ({"large": 0, "medium": 40, "small": 150}, True, 5, 64),
    ],
)
def test_the_largest_model_that_sees_enough_images_is_taken(rates, cuda, minutes, side, choose):
    assert choose(rates, 32, cuda, minutes=minutes).data.max_size == side


def test_nothing_is_timed_where_there_is_no_choice(choose):
    assert choose({}, 32, images=10**7).data.max_size == 64
    assert choose({}, 32, model_size="medium").data.max_size == 128
    assert choose({}, 32, preset="pggan", minutes=600).train.model_size is None


@pytest.mark.parametrize("own", ["method.generator", "method.tasks.own"])
def test_a_users_own_code_is_not_tried_on_noise_of_another_size(own):
    changes = {own: "mine", "train.minutes": 600, "train.device": "cpu"}
    config = sizing.sized(lambda more: compose("octave-scratch", changes=changes | more))
    assert config.train.model_size is None


def test_a_real_trial_is_followed_by_the_size_that_it_chose(monkeypatch, capsys):
    monkeypatch.setattr(sizing, "MOST_PER_THREAD", 1e9)
    changes = {"data.size": 8, "train.minutes": 1e5, "train.device": "cpu", **TINY}
    config = sizing.sized(lambda more: compose("pggan-quick", changes=changes | more))
    assert (config.method.base_width, config.method.max_width) == (4096, 8)
    assert "Model size: large" in capsys.readouterr().err


def test_train_stores_the_choice():
    settings = {**TINY, "data.max_size": 4}
    run = octavegan.train(noise_images(8), preset="pggan-quick", minutes=1e-3, settings=settings)
    assert "model_size" in run.config.read_text()

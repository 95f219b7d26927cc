import shutil
import types

import numpy as np
import pytest

import octavegan
from octavegan import InputError, Run
from octavegan.storage.run_dir import locked
from octavegan.training.checkpoint import Checkpoint
from octavegan.training.compile.modes import ExecutionMode
from octavegan.training.step import Step
from tests.helpers import noise_images, read_log, train_tiny
from tests.training.resuming import EVEN, assert_same_weights


@pytest.mark.parametrize(
    ("preset", "stop"),
    [
        *(("pggan", stop) for stop in (0, 12, 20, 28, 32, 56, 72)),
        ("pggan-lsgan", 52),
        ("pggan-cifar10", 52),
    ],
)
def test_resuming_from_any_point_is_exact(photos, stopped, preset, stop):
    flags = {"preset": preset, "size": 16, "classes": True}
    run = stopped(photos, stop, **flags)
    assert Checkpoint.read(run.checkpoint).state.images == stop + 4
    octavegan.resume(run)
    assert_same_weights(run, train_tiny(photos, EVEN, images=80, **flags))


@pytest.mark.parametrize(
    ("preset", "stop"),
    [
        ("lapgan", 36),
        ("lapgan", 52),
        ("lapgan-lsun", 40),
        ("gan-dense", 8),
        ("ss-sscgan", 20),
        ("octave", 24),
    ],
)
def test_the_other_methods_resume_exactly(photos, stopped, preset, stop):
    flags = {"preset": preset, "size": 16, "classes": True}
    run = octavegan.resume(stopped(photos, stop, {}, **flags))
    assert_same_weights(run, train_tiny(photos, images=80, **flags))


def test_an_unfinished_run_is_not_retrained(photos, stopped):
    with pytest.raises(InputError, match="Finish it first"):
        octavegan.retrain(stopped(photos, 8, {}, preset="lapgan", size=16), 16)


def test_a_slow_set_up_does_not_eat_the_fade(photos, monkeypatch):
    clock = types.SimpleNamespace(now=0.0)

    def taking(seconds, function):
        def timed(*arguments):
            clock.now += seconds
            return function(*arguments)

        return timed

    monkeypatch.setattr(
        "octavegan.training.clock.time", types.SimpleNamespace(monotonic=lambda: clock.now)
    )
    monkeypatch.setattr(Step, "__call__", taking(1, Step.__call__))
    monkeypatch.setattr(ExecutionMode, "__call__", taking(14, ExecutionMode.__call__))
    log = read_log(train_tiny(photos, EVEN | {"log.seconds": 0}, minutes=1, size=8))
    # The second stage has seconds 20 to 60, and its first step comes at 34.
    alphas = [line["alpha"] for line in log if line["stage"] == "8x8"]
    assert alphas == pytest.approx([min(step / 13, 1) for step in range(1, 27)], rel=0.02)
    assert log[-1]["seconds"] == 60


def test_optimisers_are_cleared_at_both_ends_of_a_fade(photos, monkeypatch):
    plain, counts = Step.__call__, []

    def counting(step, *arguments):
        counts.append({int(t) for n, t in step.optimizer_state().items() if ".step." in n})
        return plain(step, *arguments)

    monkeypatch.setattr(Step, "__call__", counting)
    train_tiny(photos, EVEN, images=60)
    assert counts == [{0}, {1}, {2}] * 5


@pytest.mark.parametrize("channels", [1, 3])
def test_images_given_in_memory_resume_from_the_folder_alone(stopped, tmp_path, channels):
    pixels = noise_images(6, channels=channels)
    data = list(zip(pixels, [0, 1, 10] * 2, strict=True))
    moved = Run(stopped(data, classes=True).path.rename(tmp_path / "moved"))
    octavegan.resume(moved)
    assert_same_weights(moved, train_tiny(data, EVEN, images=80, classes=True))


def test_a_run_resumes_from_the_cache_when_its_data_is_gone(photos, stopped, tmp_path):
    whole, run = train_tiny(photos, EVEN, images=80), stopped(photos)
    moved = photos.rename(tmp_path / "moved")
    photos.mkdir()  # as an unmounted drive looks
    with pytest.raises(InputError, match="no usable image"):
        octavegan.resume(run)
    photos.rmdir()
    assert_same_weights(octavegan.resume(run), whole)
    shutil.rmtree(tmp_path / "cache")
    with pytest.raises(InputError, match=r"no longer at .* --data"):
        octavegan.resume(run, images=4)
    octavegan.resume(run, data=moved)
    octavegan.resume(run, images=4)
    assert read_log(run)[-1]["images"] == 84


def test_changed_data_needs_consent_and_touched_data_does_not(photos, stopped):
    run = stopped(photos, classes=True)
    (photos / "cold" / "0.png").touch()
    octavegan.resume(run)
    (photos / "cold" / "0.png").unlink()
    with pytest.raises(InputError, match="have changed"):
        octavegan.resume(run, images=4)
    octavegan.resume(run, images=4, data=photos)
    (photos / "cold").rename(photos / "icy")
    with pytest.raises(InputError, match="classes"):
        octavegan.resume(run, images=4, data=photos)


def test_a_finished_run_is_left_alone_unless_extended(photos):
    run = train_tiny(photos)
    before = run.latest.read_bytes()
    octavegan.resume(run)
    assert run.latest.read_bytes() == before
    octavegan.resume(run, images=32, batch=8)
    last = read_log(run)[-1]
    assert (last["images"], last["stage"], last["alpha"]) == (96, "16x16", 1)
    assert run.latest.read_bytes() != before
    octavegan.resume(run, minutes=0.005)
    assert read_log(run)[-1]["seconds"] >= last["seconds"] + 0.3 / 4


def test_extending_an_unfinished_run_stretches_what_is_left(photos, stopped):
    run = stopped(photos, 28)  # two of the five phases are done
    octavegan.resume(run, images=300)
    ends = {line["stage"]: line["images"] for line in read_log(run)}
    assert ends == {"4x4": 16, "8x8": 132, "16x16": 332}


def test_train_never_overwrites(photos):
    run = train_tiny(photos)
    before = {path: path.read_bytes() for path in run.path.rglob("*.*")}
    with pytest.raises(InputError, match="octavegan resume"):
        train_tiny(photos, out=run.path, seed=1)
    with pytest.raises(InputError, match="not an empty folder"):
        train_tiny(photos, out=photos)
    assert train_tiny(photos, seed=1).path != run.path
    assert before == {path: path.read_bytes() for path in run.path.rglob("*.*")}


def test_a_run_has_one_writer(photos):
    run = train_tiny(photos)
    with locked(run.path), pytest.raises(InputError, match="Another process"):
        octavegan.resume(run, images=4)


def test_a_runs_config_serves_for_other_data(photos):
    grey = train_tiny(noise_images(4, channels=1))
    assert octavegan.load(octavegan.train(photos, config=grey.config)).channels == 3
    with pytest.raises(InputError, match="Keep one"):
        octavegan.train(photos, config=grey.config, preset="pggan-lsgan")


def test_a_grey_run_resumes_from_its_cache_and_stays_grey_on_colour_data(photos, stopped, tmp_path):
    np.save(path := tmp_path / "grey.npy", noise_images(6, channels=1))
    whole, run = train_tiny(path, EVEN, images=80), stopped(path)
    path.unlink()
    assert_same_weights(octavegan.resume(run), whole)
    octavegan.resume(run, images=4, data=photos)
    octavegan.resume(run, images=4)
    assert (octavegan.load(run).channels, read_log(run)[-1]["images"]) == (1, 88)

import errno
import os
import shutil
import sys
import time
import types

import numpy as np
import pytest
import torch

import octavegan
from octavegan import InputError, Run, TrainingError
from octavegan.training.checkpoint import Checkpoint
from octavegan.training.step import Step
from tests.helpers import noise_images, read_log, train_tiny
from tests.training.resuming import EVEN, assert_same_weights


def test_a_run_killed_before_its_first_checkpoint_starts_again(photos, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "write", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            train_tiny(photos, out="run")
    assert_same_weights(octavegan.resume("run"), train_tiny(photos))


def test_a_deleted_checkpoint_does_not_cost_the_model(photos):
    run = train_tiny(photos)
    run.checkpoint.unlink()
    before = run.latest.read_bytes()
    with pytest.raises(InputError, match="is missing"):
        octavegan.resume(run, images=8)
    assert run.latest.read_bytes() == before


def test_a_log_line_cut_short_is_dropped(photos, stopped):
    run = stopped(photos)
    with run.log.open("a") as log:
        log.write('{"images": 2')
    octavegan.resume(run)
    assert [line["images"] for line in read_log(run)] == [16, 24, 48, 80]


def test_a_failed_write_keeps_the_last_checkpoint(photos, stopped, monkeypatch):
    run = stopped(photos)
    before = run.checkpoint.read_bytes()

    def fill_disk(path, data):
        with path.open("wb") as file:
            file.write(data[:100])
        raise OSError("No space left on device")

    monkeypatch.setattr(type(run.path), "write_bytes", fill_disk)
    with pytest.raises(OSError, match="No space"):
        octavegan.resume(run)
    assert run.checkpoint.read_bytes() == before
    assert octavegan.load(run).sample([0]).shape == (1, 16, 16, 3)


def test_a_run_that_diverges_once_goes_back_and_finishes(photos, at_images, capsys):
    at_images(56, lambda step: step.parameters["g"][0].data.fill_(np.nan))
    settings = EVEN | {"checkpoint.seconds": 0, "method.lr": 0.004}
    run = train_tiny(photos, settings, images=80)
    assert "after 60 images. Going back to 56" in capsys.readouterr().err
    assert "half the learning rate" in run.report.read_text("utf-8")
    log = read_log(octavegan.resume(run, images=4))
    assert [line["images"] for line in log] == list(range(4, 88, 4))
    assert [line["lr"] for line in log] == [0.004] * 14 + [0.002] * 7


@pytest.mark.parametrize("poison", [np.nan, 3.4e38])
def test_lasting_divergence_fails_the_run_and_spares_the_last_good_model(
    poison, photos, monkeypatch
):
    plain, attempts = Step.__call__, []

    def poisoned(step, progress, steps, images):
        images = plain(step, progress, steps, images)
        if images > 56:
            attempts.append(images)
            for average in step.stage.groups["g"].ema_parameters[-2:]:
                average.data.fill_(poison)
        return images

    monkeypatch.setattr(Step, "__call__", poisoned)
    with pytest.raises(TrainingError, match=r"diverged.*3 retries.*lower method.lr"):
        train_tiny(photos, EVEN | {"checkpoint.seconds": 0}, images=80, out="run")
    assert attempts == [60] * 4
    model = octavegan.load("run")
    assert model(model.draw([0]), model.labels([0], None)).isfinite().all()
    assert "Failed" in Run(photos.parent / "run").report.read_text("utf-8")


def test_a_timed_run_that_diverges_gets_its_lost_time_back(photos, monkeypatch):
    plain, clock, steps_taken = Step.__call__, [0.0], []

    def timed(step, progress, steps, images):
        clock[0] += 1
        steps_taken.append(steps)
        if len(steps_taken) == 45:
            step.parameters["g"][0].data.fill_(np.nan)
        return plain(step, progress, steps, images)

    monkeypatch.setattr(Step, "__call__", timed)
    monkeypatch.setattr(
        "octavegan.training.clock.time", types.SimpleNamespace(monotonic=lambda: clock[0])
    )
    run = train_tiny(photos, size=4, minutes=1, started=time.monotonic() - 10.5)
    assert steps_taken.count(0) == 2
    assert read_log(run)[-1]["images"] == pytest.approx(4 * 49, abs=8)  # less the time to start


def test_running_out_of_memory_names_the_remedy(photos, at_images):
    at_images(8, lambda step: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(TrainingError, match="octavegan resume 'my run' --micro-batch"):
        train_tiny(photos, out="my run")


@pytest.mark.parametrize("writes_left", range(2, 14, 2))
def test_a_full_disk_spares_what_was_saved(photos, monkeypatch, writes_left):
    run, room = train_tiny(photos), iter(range(writes_left))

    def fsync(descriptor):
        if next(room, None) is None:
            os.ftruncate(descriptor, 1)
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as full:
        full.setattr(os, "fsync", fsync)
        full.setattr("octavegan.training.hooks.GRID_SECONDS", 0)
        run.config.write_text(run.config.read_text().replace("seconds = 120.0", "seconds = 0.0"))
        with pytest.raises(OSError, match="No space"):
            octavegan.resume(run, images=32)
    assert not list(run.path.rglob("*.partial"))
    assert octavegan.load(run).sample([0]).std() > 0
    assert read_log(octavegan.resume(run, images=4))[-1]["images"] > 64


def contents(run):
    return {path: path.read_bytes() for path in (run.config, run.checkpoint, run.latest, run.best)}


@pytest.mark.parametrize("left", ["best", "snapshots"])
def test_no_trained_model_is_lost_to_starting_again(photos, left):
    run = train_tiny(photos, {"checkpoint.snapshots": 2})
    run.checkpoint.unlink(), run.latest.unlink()
    shutil.rmtree(run.snapshots) if left == "best" else run.best.unlink()
    with pytest.raises(InputError, match="is missing"):
        octavegan.resume(run)


@pytest.mark.parametrize("failing", ["__init__", "__call__"])
def test_a_resume_that_fails_leaves_the_run_as_it_was(photos, monkeypatch, failing):
    run, before = (run := train_tiny(photos)), contents(run)
    np.save("other.npy", noise_images(6))
    with monkeypatch.context() as short:
        short.setattr(Step, failing, lambda *_: torch.empty(2**60, dtype=torch.uint8))
        with pytest.raises(TrainingError, match="out of memory"):
            octavegan.resume(run, data="other.npy", batch=64, images=8)
    octavegan.resume(run, data="other.npy", batch=64)  # finished, so nothing happens
    assert contents(run) == before
    octavegan.resume(run, data="other.npy", batch=8, images=8)
    assert read_log(octavegan.resume(run, images=1))[-1]["images"] == 80


def test_an_extension_whose_first_step_diverges_is_still_trained(photos, at_images):
    run = train_tiny(photos)
    at_images(64, lambda step: step.parameters["g"][0].data.fill_(np.nan))
    last = read_log(octavegan.resume(run, images=16))[-1]
    assert (last["images"], last["retries"]) == (80, 1)

import errno
import os
import shutil
import signal
import subprocess
import sys
import time
import types
from functools import partial

import numpy as np
import pytest
import torch

import octavegan
from octavegan import InputError, Interrupted, Run, TrainingError
from octavegan.storage.run_dir import locked
from octavegan.storage.tensor_files import read_tensors
from octavegan.training.checkpoint import Checkpoint
from octavegan.training.compile.modes import ExecutionMode
from octavegan.training.step import Step
from tests.helpers import COMMAND, TINY_FLAGS, noise_images, read_log, train_tiny

# Five equal phases: 4 px, fade, 8 px, fade, 16 px.
EVEN = {"method.total_images": 1}


def assert_same_weights(a, b):
    for file, kind in (("checkpoint", "checkpoint"), ("latest", "model"), ("best", "model")):
        tensors = [read_tensors(getattr(run, file), kind)[1] for run in (a, b)]
        torch.testing.assert_close(*tensors, rtol=0, atol=0)


@pytest.fixture
def at_images(monkeypatch):
    """Runs an action once, just before the step that follows a given number of images."""

    def arrange(count, action):
        plain, pending = Step.__call__, [action]

        def hooked(step, progress, steps, images):
            if images == count and pending:
                pending.pop()(step)
            return plain(step, progress, steps, images)

        monkeypatch.setattr(Step, "__call__", hooked)

    return arrange


@pytest.fixture
def stopped(at_images, tmp_path):
    def train(data, images_before_last_step=20, settings=EVEN, **flags):
        at_images(images_before_last_step, lambda step: signal.raise_signal(signal.SIGINT))
        with pytest.raises(Interrupted):
            train_tiny(data, settings, out=tmp_path / "stopped", **{"images": 80} | flags)
        return Run(tmp_path / "stopped")

    return train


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


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
def test_a_run_survives_ctrl_c_sigterm_and_kill(photos, tmp_path):
    run, settings = Run(tmp_path / "run"), EVEN | {"checkpoint.seconds": 0.1, "log.seconds": 0}
    flags = [f"--set={name}={value}" for name, value in settings.items()]
    command = ["train", photos, "--out", run.path, "--images=2000", "--batch=4", "--device=cpu"]
    command += [*flags, *TINY_FLAGS]
    # The fades span images 400 to 800 and 1200 to 1600.
    for stop, lines, status in (("SIGINT", 110, 130), ("SIGKILL", 160, -9), ("SIGTERM", 320, 143)):
        with subprocess.Popen([*COMMAND, *command], stderr=subprocess.PIPE, text=True) as process:
            while not run.log.exists() or run.log.read_text().count("\n") < lines:
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.01)
            process.send_signal(getattr(signal, stop))
            message = process.stderr.read()
        assert process.returncode == status
        assert ("octavegan resume" in message) == (stop != "SIGKILL")
        command = ["resume", run.path]
    octavegan.resume(run)
    assert_same_weights(run, train_tiny(photos, EVEN, images=2000))
    assert [line["images"] for line in read_log(run)] == list(range(4, 2001, 4))
    assert [path.name for path in run.path.glob("*checkpoint*")] == [run.checkpoint.name]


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


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_closing_the_terminal_saves(photos):
    run, (terminal, its_end) = Run(photos.parent / "run"), os.openpty()
    flags = [
        "--out=run",
        "--images=1000000",
        "--size=4",
        "--set=train.mode=eager",
        "--set=log.seconds=0",
    ]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), its_end)
    listen = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    command = [*COMMAND, "train", photos, *flags, *TINY_FLAGS]
    with subprocess.Popen(command, preexec_fn=listen, **streams) as process:
        while not run.log.exists() or run.log.read_text().count("\n") < 3:
            assert process.poll() is None
            time.sleep(0.02)
        os.close(terminal), os.close(its_end)
        for _ in range(2):  # from the system, and from the shell
            process.send_signal(signal.SIGHUP)
            time.sleep(0.001)
    assert process.returncode == 129
    assert Checkpoint.read(run.checkpoint).state.images == read_log(run)[-1]["images"] > 0


def test_under_nohup_a_hangup_is_ignored(photos, at_images):
    at_images(8, lambda step: signal.raise_signal(signal.SIGHUP))
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert read_log(train_tiny(photos))[-1]["images"] == 64
    finally:
        signal.signal(signal.SIGHUP, before)


@pytest.mark.parametrize(
    ("path", "typed"), [(r"runs\my-001", r"runs\my-001"), (r"C:\R&D\a b", r'"C:\R&D\a b"')]
)
def test_the_resume_command_suits_windows(path, typed, monkeypatch):
    monkeypatch.setattr("octavegan.utils.console.sys", types.SimpleNamespace(platform="win32"))
    assert Run(path).resume_command == f"octavegan resume {typed}"


def test_a_closed_pipe_does_not_end_a_run(photos):
    command = [*COMMAND, "train", photos, "--out=run", "--images=64", *TINY_FLAGS]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        process.stderr.close()
    assert (process.returncode, read_log(Run(photos.parent / "run"))[-1]["images"]) == (0, 64)

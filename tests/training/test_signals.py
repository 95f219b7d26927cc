import os
import signal
import subprocess
import time
import types
from functools import partial

import pytest

import octavegan
from octavegan import Run
from octavegan.training.checkpoint import Checkpoint
from tests.helpers import COMMAND, TINY_FLAGS, read_log, train_tiny
from tests.training.resuming import EVEN, assert_same_weights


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

import signal

import pytest

import octavegan
from octavegan.training.step import Step
from tests.helpers import noise_images, train_tiny


def test_a_signal_in_the_last_step_finishes_the_run_and_still_stops_the_caller(monkeypatch, capsys):
    plain = Step.__call__

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        return plain(*arguments)

    monkeypatch.setattr(Step, "__call__", interrupted)
    with pytest.raises(octavegan.Interrupted, match="just finished"):
        train_tiny(noise_images(4, 4), images=1, out="run")
    octavegan.resume("run")
    assert "is finished" in capsys.readouterr().err

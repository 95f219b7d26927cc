import signal

import pytest

from octavegan import Interrupted, Run
from octavegan.training.step import Step
from tests.helpers import train_tiny
from tests.training.resuming import EVEN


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

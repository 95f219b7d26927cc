import threading

import numpy as np
import pytest
import torch

from octavegan.study import network, server
from octavegan.study.stimuli import Stimuli
from octavegan.study.store import Store
from tests.helpers import noise_images, train_tiny

CPU, NAME = torch.device("cpu"), "=cmd $x^{$"


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A folder that holds `reals.npy` and a run, and their stimuli."""
    folder = tmp_path_factory.mktemp("study")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OCTAVEGAN_CACHE", str(folder / "cache"))
        np.save(reals := folder / "reals.npy", noise_images(48))
        train_tiny(reals, out=folder / NAME)
        return folder, Stimuli.of([folder / NAME], reals, CPU)


@pytest.fixture
def model(trained):
    return trained[0] / NAME


@pytest.fixture
def study(trained, tmp_path):
    stimuli = trained[1]
    store = Store.begin(tmp_path / "study", stimuli.design)
    return stimuli, store, server.application(store, stimuli, 22, "127.0.0.1")


@pytest.fixture
def address(study):
    """Of a study of two trials, served by a thread."""
    stimuli, store, _ = study
    app = server.application(store, stimuli, 2, "127.0.0.1")
    web = network.web_server(app, network.listen("127.0.0.1", 0))
    thread = threading.Thread(target=web.run, daemon=True)
    thread.start()
    yield f"http://127.0.0.1:{web.effective_port}/"
    web.task_dispatcher.shutdown()
    web.trigger.pull_trigger(lambda: web.asyncore.close_all(web._map))
    thread.join(5)

import os

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

# No test may lean on a download, or on what an earlier one left on this machine.
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": os.devnull}

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("OCTAVEGAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def photos(tmp_path):
    """Twelve 16 px images in the classes "cold" and "warm"."""
    random = np.random.default_rng(0)
    for name, colour in {"cold": (20, 60, 200), "warm": (200, 90, 20)}.items():
        (tmp_path / "photos" / name).mkdir(parents=True)
        for index in range(6):
            pixels = (colour + random.integers(40, size=(16, 16, 3))).astype(np.uint8)
            Image.fromarray(pixels).save(tmp_path / "photos" / name / f"{index}.png")
    return tmp_path / "photos"

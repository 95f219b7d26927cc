"""Models on the Hugging Face hub."""

from pathlib import Path

import pytest
from huggingface_hub import constants

import octavegan
from octavegan import InputError
from octavegan.storage import hub
from tests.helpers import train_tiny
from tests.inference.test_outputs import gap


def test_a_hub_repository_loads_from_the_clients_cache_when_offline(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    repository, model = (
        tmp_path / "hub" / "models--owner--roses",
        octavegan.load(train_tiny(photos)),
    )
    octavegan.export(model, repository / "snapshots" / ("0" * 40) / "best.safetensors")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("0" * 40)
    for address in ("owner/roses", "hf://owner/roses@main/best.safetensors"):
        assert gap(octavegan.load(address).sample([0]), model.sample([0])) == 0
    named, loaded = (
        octavegan.evaluate(m, photos, metrics="swd", count=4) for m in ("owner/roses", model)
    )
    assert named.scores == loaded.scores
    with pytest.raises(InputError, match="Cannot download owner/tulips"):
        octavegan.load("owner/tulips")


def test_a_mistyped_path_is_never_taken_for_a_repository(photos):
    local = ["runs/roses", "photos/roses", "a/b.safetensors", "./a/b", "a/b/c", "~/a", Path("a/b")]
    assert [text for text in [*local, "a/b"] if hub.is_address(text)] == ["a/b"]

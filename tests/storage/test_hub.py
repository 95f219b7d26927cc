"""Models on the Hugging Face hub."""

from http.server import BaseHTTPRequestHandler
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


@pytest.mark.parametrize(
    ("status", "code", "remedy"),
    [
        (401, "", "Log in"),
        (401, "GatedRepo", "Ask for access"),
        (403, "", "Ask for access"),
        (404, "RepoNotFound", "Check the name"),
        (404, "RevisionNotFound", "no revision main"),
        (404, "EntryNotFound", "holds no model.safetensors"),
        (429, "", "Wait"),
        (503, "", "Try again later"),
        (None, "", "Check the connection"),
    ],
)
def test_each_failure_of_the_hub_has_its_own_remedy(status, code, remedy, serve, monkeypatch):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            if status:
                self.send_response(status)
                self.send_header("X-Error-Code", code)
                self.end_headers()

    template = serve(Hub) + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    with pytest.raises(InputError, match=remedy):
        octavegan.load("owner/roses")


def test_offline_mode_is_named():
    with pytest.raises(InputError, match="HF_HUB_OFFLINE"):
        octavegan.load("hf://owner/roses")


def test_a_slip_in_a_folders_name_is_not_sent_to_the_hub(photos):
    with pytest.raises(InputError, match=r"Did you mean photos.cold, or hf://phtoos/cold"):
        octavegan.evaluate("phtoos/cold", photos, metrics="swd")

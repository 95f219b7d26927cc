"""The answers here come from scripts. They test the machinery, and are no study."""

import csv
import io
import json
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from http.client import HTTPConnection
from pathlib import Path
from unittest.mock import Mock
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

from octavegan import InputError
from octavegan.study import network, results, server
from octavegan.study.schedule import DURATIONS_MS
from octavegan.study.stimuli import Stimuli
from octavegan.study.store import Store
from tests.helpers import noise_images, train_tiny
from tests.study.conftest import CPU, NAME


def take_part(app, decide, lag=0):
    """Returns every response that the browser would have had."""
    client = app.test_client()
    key, seen = client.post("/participants", json={}).json["key"], []
    while trial := (step := client.post(f"/participants/{key}/trials", json={})).json["trial"]:
        picture = client.get(f"/trials/{trial['key']}/picture")
        real = decide(np.asarray(Image.open(io.BytesIO(picture.data))))
        answer = {"real": real, "measured_ms": trial["duration_ms"] + lag, "response_ms": 400}
        seen.append((step, picture, client.post(f"/trials/{trial['key']}/answer", json=answer)))
    return seen


def test_people_take_part_at_once_and_the_results_add_up(study, command):
    stimuli, store, app = study
    reals = {picture.tobytes() for picture in stimuli.pools["real"]}
    assert not reals & {picture.tobytes() for picture in stimuli.examples}
    people = [(lambda p: p.tobytes() in reals, 0), (lambda p: True, 9), (lambda p: False, 900)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda person: take_part(app, *person), people))
    answers = store.answers()
    assert set(
        Counter((a["participant"], a["source"], a["duration_ms"]) for a in answers).values()
    ) == {1}
    assert len({(a["participant"], a["source"], a["picture"]) for a in answers}) == 66

    status, out, _ = command("study plot study")
    assert status == 0
    chart, table, raw = map(Path, out.splitlines())
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert [int(row["duration_ms"]) for row in rows] == [*DURATIONS_MS] * 2
    found = {(r["source"], r["share_real"], r["std_between_people"][:5], r["people"]) for r in rows}
    assert found == {("real", "1.0", "0.0", "2"), (f"'{NAME}", "0.5", "0.707", "2")}
    assert Counter(r["on_time"] for r in csv.DictReader(raw.read_text().splitlines())) == {
        "1": 44,
        "0": 22,
    }
    with Image.open(chart) as image:
        assert image.width == 1200


def test_nothing_that_is_sent_tells_the_sources_apart(study):
    steps, pictures, replies = zip(*take_part(study[2], lambda p: True), strict=True)
    assert {tuple(step.json["trial"]) for step in steps} == {("duration_ms", "key")}
    assert len({step.json["trial"]["key"] for step in steps}) == 22
    assert len({str(picture.headers) for picture in pictures}) == 1  # the length too
    assert len({reply.data for reply in replies}) == 1


def test_bad_requests_store_nothing_and_a_repeated_answer_changes_nothing(study):
    _, store, app = study
    client = app.test_client()
    key = client.post("/participants", json={}).json["key"]
    path = (
        f"/trials/{client.post(f'/participants/{key}/trials', json={}).json['trial']['key']}/answer"
    )
    good = {"real": True, "measured_ms": 50, "response_ms": 1}
    for bad in ([], {}, good | {"real": "yes"}, good | {"measured_ms": -1}):
        assert client.post(path, json=bad).status_code == 400
    assert client.post(path, data=good).status_code == 415
    assert client.post("/trials/unknown/answer", json=good).status_code == 404
    assert client.get("/examples/99").status_code == 404
    assert client.get("/examples/0", headers={"Host": "other.invalid"}).status_code == 400
    assert store.answers() == []
    for answer in (good, good | {"real": False}):
        assert client.post(path, json=answer).status_code == 200
    assert [row["judged_real"] for row in store.answers()] == [1]


def test_studies_that_cannot_work_are_refused(study, tmp_path):
    np.save("reals.npy", noise_images(48))
    other, small = train_tiny("reals.npy", seed=1), train_tiny("reals.npy", size=8)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for message, request in {
            "other models": lambda: server.serve([other], "reals.npy", "study", port=0),
            "one size": lambda: server.serve([other, small], "reals.npy", "new", port=0),
            "not a model": lambda: server.serve(["reals.npy"], "reals.npy", "new", port=0),
            "--port": lambda: server.serve(
                [other], "reals.npy", "new", port=taken.getsockname()[1]
            ),
            "no answers yet": lambda: results.plot("study"),
            "holds no study": lambda: results.plot("."),
        }.items():
            with pytest.raises(InputError, match=message):
                request()
    assert not (tmp_path / "new").exists()


@pytest.fixture
def started(monkeypatch, capsys):
    """Runs `serve` up to the point at which it would take requests."""
    monkeypatch.setattr(network, "web_server", Mock())

    def start(*given, **flags):
        capsys.readouterr()
        server.serve(*given, port=0, **flags)
        out, err = capsys.readouterr()
        return out, " ".join(err.split()), network.web_server.call_args.args[0]

    return start


@pytest.mark.parametrize("trials", [None, 500])
def test_with_few_reals_saved_twice_no_picture_is_shown_twice(model, started, trials):
    np.save("few.npy", np.concatenate([noise_images(8)] * 2))
    _, said, app = started([model], "few.npy", "few", trials=trials)
    assert "12 trials a person" in said
    assert app.test_client().get("/study").json["trials"] == 12
    shown = [picture.data for _, picture, _ in take_part(app, lambda p: True)]
    shown += [app.test_client().get(f"/examples/{index}").data for index in range(2)]
    assert len(set(shown)) == len(shown) == 14


def test_a_study_that_began_with_duplicates_goes_on(model, started):
    np.save("few.npy", np.concatenate([noise_images(8)] * 2))
    design = Stimuli.of([model], "few.npy", CPU, distinct=False).design
    assert set(design) == {"size", "sources"}  # as version 0.3 stored it
    Store.begin(Path("begun"), design)
    assert "24 trials a person" in started([model], "few.npy", "begun")[1]


def test_on_every_interface_the_printed_addresses_can_be_opened(model, started, monkeypatch):
    cards = {
        "lo": ["127.0.0.1", "::1"],
        "unplugged": ["192.0.2.1"],
        "wifi": ["fe80::1%wifi", "192.0.2.7", "2001:db8::7"],
        "cable": ["169.254.0.3", "198.51.100.7"],
    }
    entries = {
        name: [Mock(address=a, family=socket.AF_INET6 if ":" in a else socket.AF_INET) for a in own]
        for name, own in cards.items()
    }
    states = {name: Mock(isup=name != "unplugged") for name in cards}
    monkeypatch.setattr(network.psutil, "net_if_addrs", lambda: entries)
    monkeypatch.setattr(network.psutil, "net_if_stats", lambda: states)
    listener = Mock(getsockname=lambda: ("0.0.0.0", 80))
    monkeypatch.setattr(network, "listen", lambda *_: nullcontext(listener))
    out, said, _ = started([model], noise_images(8), "all", host="0.0.0.0")
    assert out == "http://192.0.2.7:80/\n"
    assert "open http://198.51.100.7:80/" in said
    assert network.urls("::", 80) == ["http://[2001:db8::7]:80/"]
    states.clear()
    assert network.urls("0.0.0.0", 80) == ["http://127.0.0.1:80/"]


def test_connections_that_stay_open_hold_nobody_up(address):
    with ExitStack() as stack:
        for _ in range(120):
            connection = HTTPConnection("127.0.0.1", urlsplit(address).port, timeout=5)
            stack.callback(connection.close)
            connection.request("GET", "/study")
            assert json.load(connection.getresponse())["examples"] == 12

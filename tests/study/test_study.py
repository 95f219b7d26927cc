"""The answers here come from scripts. They test the machinery, and are no study."""

import csv
import io
import shutil
import socket
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from octavegan import InputError
from octavegan.study import results, server
from octavegan.study.stimuli import Stimuli
from octavegan.study.store import DURATIONS_MS, Store
from tests.helpers import COMMAND, noise_images, train_tiny

CPU, NAME = torch.device("cpu"), "=cmd $x^{$"


@pytest.fixture
def study(tmp_path):
    np.save("reals.npy", noise_images(48))
    run = train_tiny("reals.npy", out=NAME)
    stimuli = Stimuli.of([run], "reals.npy", CPU)
    store = Store.begin(tmp_path / "study", stimuli.design)
    return stimuli, store, server.application(store, stimuli, 22, "127.0.0.1")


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
        assert image.size == (1200, 750)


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
    other, small = train_tiny("reals.npy", seed=1), train_tiny("reals.npy", size=8)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for message, request in {
            "other models": lambda: server.serve([other], "reals.npy", "study", port=0),
            "one size": lambda: server.serve([other, small], "reals.npy", "new", port=0),
            "not a model": lambda: server.serve(["reals.npy"], "reals.npy", "new", port=0),
            "--port": lambda: server.serve(
                [other], "reals.npy", "new", port=taken.getsockname()[1]
            ),
            "no well-timed answers": lambda: results.plot("study"),
            "holds no study": lambda: results.plot("."),
        }.items():
            with pytest.raises(InputError, match=message):
                request()
    assert not (tmp_path / "new").exists()


@contextmanager
def serving(port):
    flags = [f"./{NAME}", "--real=reals.npy", "--out=study", "--trials=3", f"--port={port}"]
    with subprocess.Popen(
        [*COMMAND, "study", "serve", *flags], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


# Notes each picture as it is painted, with the time of its frame.
SPY = """
window.painted = [];
const draw = CanvasRenderingContext2D.prototype.drawImage;
CanvasRenderingContext2D.prototype.drawImage = function (...given) {
  draw.apply(this, given);
  if (this.canvas.id === "screen")
    painted.push([document.timeline.currentTime, [...this.getImageData(0, 0, 16, 16).data]]);
};
"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_in_chromium_by_key_and_by_touch_across_a_killed_server(study):
    from playwright.sync_api import expect, sync_playwright

    stimuli, store, _ = study
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-quic"]
        )
        desk, phone = (
            browser.new_page(),
            browser.new_page(has_touch=True, viewport={"width": 360, "height": 640}),
        )
        desk.add_init_script(SPY)

        def await_trial(page, number):
            expect(page.locator("#count")).to_have_text(f"{number} of 3")
            expect(page.locator("#real")).to_be_enabled()

        with serving(0) as address:
            assert address.startswith("http://127.0.0.1:")
            for page in (desk, phone):
                page.goto(address)
                expect(page.locator("#examples canvas")).to_have_count(12)
            desk.keyboard.press("Enter")
            await_trial(desk, 1)
            phone.tap("#start")
            await_trial(phone, 1)
            desk.keyboard.press("r")
            await_trial(desk, 2)
        desk.keyboard.press("ArrowRight")
        expect(desk.locator("#trouble")).to_be_visible()
        with serving(address.rpartition(":")[2].strip("/")):
            await_trial(desk, 3)
            desk.keyboard.press("g")
            expect(desk.locator("#thanks")).to_be_visible()
            phone.tap("#real")
            await_trial(phone, 2)
            phone.reload()
            await_trial(phone, 2)
        painted = desk.evaluate("painted")

    answers = sorted(store.answers(), key=lambda answer: answer["participant"])
    assert [(a["participant"], a["judged_real"]) for a in answers] == [
        (1, 1),
        (1, 0),
        (1, 0),
        (2, 1),
    ]
    for answer, (shown, picture), (masked, mask) in zip(
        answers[:3], painted[::2], painted[1::2], strict=True
    ):
        expected = stimuli.pools[answer["source"]][answer["picture"]]
        assert np.array_equal(np.reshape(picture, (16, 16, 4))[..., :3], expected)
        assert mask != picture
        assert answer["measured_ms"] == pytest.approx(masked - shown, abs=1)
        assert answer["measured_ms"] > answer["duration_ms"] - 20

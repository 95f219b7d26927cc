"""The answers here come from scripts. They test the machinery, and are no study."""

import shutil
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from octavegan.study import schedule
from tests.helpers import COMMAND

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-quic"]
        )


def await_trial(page, count):
    expect(page.locator("#count")).to_have_text(count)
    expect(page.locator("#real")).to_be_enabled()


@contextmanager
def serving(model, port):
    flags = [model, "--real", model.with_name("reals.npy"), "--out=study", "--trials=3"]
    with subprocess.Popen(
        [*COMMAND, "study", "serve", *flags, f"--port={port}"], stdout=subprocess.PIPE, text=True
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


def test_in_chromium_by_key_and_by_touch_across_a_killed_server(study, model, browser):
    stimuli, store, _ = study
    desk, phone = (
        browser.new_page(),
        browser.new_page(has_touch=True, viewport={"width": 360, "height": 640}),
    )
    desk.add_init_script(SPY)

    with serving(model, 0) as address:
        assert address.startswith("http://127.0.0.1:")
        for page in (desk, phone):
            page.goto(address)
            expect(page.locator("#examples canvas")).to_have_count(12)
        desk.keyboard.press("Enter")
        await_trial(desk, "1 of 3")
        phone.tap("#start")
        await_trial(phone, "1 of 3")
        desk.keyboard.press("r")
        await_trial(desk, "2 of 3")
    desk.keyboard.press("ArrowRight")
    expect(desk.locator("#trouble")).to_be_visible()
    with serving(model, address.rpartition(":")[2].strip("/")):
        await_trial(desk, "3 of 3")
        desk.keyboard.press("g")
        expect(desk.locator("#thanks")).to_be_visible()
        phone.tap("#real")
        await_trial(phone, "2 of 3")
        phone.reload()
        await_trial(phone, "2 of 3")
    painted = desk.evaluate("painted")
    desk.close()
    phone.close()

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


def test_one_person_stays_one_and_loses_no_answer(study, address, browser, monkeypatch):
    monkeypatch.setattr(schedule, "DURATIONS_MS", (50,))
    store, context = study[1], browser.new_context(viewport={"width": 360, "height": 400})

    def reopened(*tabs):
        for tab in tabs:
            tab.close()
        (tab := context.new_page()).goto(address)
        return tab

    def answer_in_vain(key):
        page.route("**/answer", lambda route: route.abort(), times=1)
        with page.expect_event("requestfailed"):
            page.keyboard.press(key)

    page = reopened()
    expect(page.locator("#welcome")).to_be_visible()
    page.keyboard.press("Space")
    page.wait_for_function("scrollY > 0")  # it scrolled the instructions, and started nothing
    page.click("#start")
    await_trial(page, "1 of 2")
    answer_in_vain("r")
    page.reload()
    await_trial(page, "2 of 2")

    page = reopened(page)
    expect(page.locator("#done")).to_have_text("1 of 2")
    page.click("#other")
    expect(page.locator("#welcome")).to_be_visible()
    page.reload()
    page.click("#resume")
    await_trial(page, "2 of 2")
    answer_in_vain("g")

    page = reopened(page)
    expect(page.locator("#thanks")).to_be_visible()
    assert [(a["participant"], a["judged_real"]) for a in store.answers()] == [(1, 1), (1, 0)]
    page.click("#again")
    page.click("#start")
    await_trial(page, "1 of 2")
    context.close()

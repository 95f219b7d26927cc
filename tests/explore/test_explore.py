"""The page in Chromium, and its server. One model and one browser serve all, to be quick."""

import base64
import io
import os
import re
import shlex
import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

import octavegan
from octavegan import InputError
from octavegan.explore.collection import Collection, name_and_home
from octavegan.explore.recipes import Recipe
from octavegan.explore.server import application
from octavegan.inference import projection
from octavegan.storage.image_files import png_bytes
from tests.helpers import COMMAND, noise_images, train_tiny
from tests.inference.test_files import frames_of
from tests.inference.test_outputs import gap

NAME, CLASSES = "<i>it's $mine", ("-a 'b'", "<img src=x>")
STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Within its own data, where anything that is saved beside it might be taken for more."""
    data = tmp_path_factory.mktemp("data")
    for index, pixels in enumerate(noise_images(12)):
        (folder := data / CLASSES[index % 2]).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{index}.png")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OCTAVEGAN_CACHE", str(tmp_path_factory.mktemp("cache")))
        return train_tiny(data, preset="octave-scratch", classes=True, images=4, out=data / NAME)


@pytest.fixture(scope="module")
def model(run):
    return octavegan.load(run, "cpu")


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        stop = pytest.fail if os.environ.get("OCTAVEGAN_REQUIRE_BROWSER") else pytest.skip
        stop("needs Chromium on the PATH: apt-get install chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium,
            args=["--disable-quic", "--disable-gpu", "--disable-background-networking"],
        )


@contextmanager
def serving(model, folder, port=0):
    app = application(Collection(model, Path(folder)), NAME)
    server = make_server("127.0.0.1", port, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}/"
    finally:
        server.shutdown()


@contextmanager
def opened(browser, address, **options):
    """Checks that the page's script never fails, and that it asks nobody else for anything."""
    page, errors, urls = (
        browser.new_page(**{"viewport": {"width": 900, "height": 600}} | options),
        [],
        [],
    )
    page.on("pageerror", lambda error: errors.append(error.message))
    page.on("request", lambda request: urls.append(request.url.removeprefix("blob:")))
    try:
        page.goto(address)
        yield page
    finally:
        page.close()
    assert errors == []
    assert all(url.startswith(address) for url in urls)


def read(file):
    with Image.open(file) as image:
        return np.asarray(image)


def shows(image, expected):
    """Waits until the image has those pixels."""
    url = ""
    for _ in range(5):
        expect(image).to_have_attribute("src", re.compile("^data:"))
        expect(image).not_to_have_attribute("src", url)
        url = image.get_attribute("src")
        if gap(read(io.BytesIO(base64.b64decode(url.partition(",")[2]))), expected) <= 1:
            return
    pytest.fail("It shows other pictures.")


def saved(page, name):
    """The file, and the arguments of the command that draws it again."""
    expect(page.locator("#saved-path")).to_contain_text(name)
    program, *arguments = shlex.split(page.locator("#command").text_content())
    assert program == "octavegan"
    return Path(page.locator("#saved-path").text_content()), arguments


def test_every_edit_is_shown_and_saved_and_drawn_again_by_its_command(browser, model, command):
    with serving(model, "kept") as address, opened(browser, address) as page:
        tiles, picture = page.locator("#grid .tile"), page.locator("#picture")

        def check_saving(number, by_key=False):
            page.keyboard.press("s") if by_key else page.click("#save")
            path, arguments = saved(page, f"picture-00{number}.png")
            shows(picture, read(path))
            assert command("", *arguments, f"--out=again{number}.png")[0] == 0
            assert gap(read(f"again{number}.png"), read(path)) <= 1
            return read(path)

        shows(tiles.nth(3).locator("img"), model.sample([3])[0])
        expect(page.locator("h1")).to_have_text(NAME)
        expect(page.locator("#class option")).to_have_text(["All classes", *CLASSES])
        page.select_option("#class", CLASSES[0])
        page.fill("#truncation", "0.6")
        asked = {"class_name": CLASSES[0], "truncation": 0.6}
        shows(tiles.nth(3).locator("img"), model.sample([3], **asked)[0])
        tiles.nth(3).click()
        assert gap(check_saving(1), model.sample([3], **asked)[0]) <= 1

        page.fill("#spread", "1.5")
        page.click("#other-variations")
        page.locator("#variations .tile").nth(2).click()
        varied = check_saving(2, by_key=True)  # the clicked tile has the focus, and a new picture
        assert gap(varied, model.sample([14], near=3, spread=1.5, **asked)[0]) <= 1
        page.click("#back")
        page.get_by_label("Mix", exact=True).check()
        page.locator("#mixes .tile").nth(1).click()
        expect(page.locator("#title")).to_have_text(f"Seed 3 · {CLASSES[0]} · mixed")
        page.click("#pick")
        tiles.nth(8).click()
        mixed = check_saving(3)
        assert gap(mixed, model.sample(mix=(3, 8), **asked)[0]) <= 1

        page.get_by_label("Adjust", exact=True).check()
        page.get_by_label("Direction 2").fill("2.5")
        adjusted = check_saving(4)
        assert gap(adjusted, mixed) > 4
        with page.expect_download() as download:
            page.click("#download")
        assert np.array_equal(read(download.value.path()), adjusted)
        page.reload()
        shows(picture, adjusted)
        expect(page.locator("#truncation")).to_have_value("0.6")
        page.get_by_label("Adjust", exact=True).check()
        expect(page.get_by_label("Direction 2")).to_have_value("2.5")
        page.click("#reset")
        shows(picture, mixed)

        tiles.nth(59).scroll_into_view_if_needed()
        tiles.nth(119).scroll_into_view_if_needed()
        shows(tiles.nth(119).locator("img"), model.sample([119], **asked)[0])
        expect(tiles.first.locator("img[src]")).to_have_count(0)
        page.click("#shuffle")
        seed = int(tiles.first.get_attribute("title").split()[1])
        shows(tiles.first.locator("img"), model.sample([seed], **asked)[0])
    assert Path("kept/commands.txt").read_text().count("\noctavegan sample") == 4


DROP = """(bytes) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], "photo.png"));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


def test_on_a_phone_a_photo_joins_a_loop_that_is_ordered_and_saved(
    browser, model, command, monkeypatch
):
    monkeypatch.setattr(projection, "STEPS", 2)
    Image.fromarray(noise_images(1, 40)[0]).save("photo.png")
    found = octavegan.project(model, "photo.png", steps=2)
    phone = {"viewport": {"width": 360, "height": 640}, "has_touch": True}
    with serving(model, "kept") as address, opened(browser, address, **phone) as page:
        for index in (0, 1, 2):
            page.locator("#grid .tile").nth(index).tap()
            page.tap("#favourite")
            expect(page.locator("#favourite")).to_have_attribute("aria-pressed", "true")
            assert page.evaluate("document.getElementById('detail').scrollWidth") <= 360
            page.tap("#close")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        Path("<b>notes.png").write_text("no picture")
        with page.expect_file_chooser() as chooser:
            page.tap("#choose-photo")
        chooser.value.set_files("<b>notes.png")
        expect(page.locator("#problem")).to_contain_text("Cannot read <b>notes.png: not an image")
        page.evaluate(DROP, list(Path("photo.png").read_bytes()))
        shows(page.locator("#target"), found.target)
        shows(page.locator("#picture"), found.picture)
        expect(page.locator("#problem")).to_be_hidden()
        page.tap("#favourite")
        expect(page.locator("#favourites .tile")).to_have_count(4)
        page.tap("#close")

        page.locator("#pace").evaluate("pace => pace.value = 20")
        page.tap("#open-loop")
        page.get_by_label("Remove: Seed 2").tap()
        expect(page.locator("#order li")).to_have_count(3)
        page.get_by_label("Earlier: From a photo").tap()
        expect(page.locator("#order li").nth(1).get_by_label("Later: From a photo")).to_be_visible()
        expect(page.locator("#film")).to_have_js_property("duration", 60 / 25)
        expect(page.locator("#film")).to_have_js_property("paused", False)
        page.tap("#save-gif")
        gif, _ = saved(page, "loop-001.gif")
        page.tap("#dismiss-saved")
        page.tap("#save-mp4")
        film, arguments = saved(page, "loop-001.mp4")
    assert np.abs(frames_of(gif)[0, ::16, ::16].astype(int) - model.sample([0])).mean() < 3
    picks = frames_of(film)[::20, 8::16, 8::16].astype(int)
    assert np.abs(picks - model.sample([0, found.latent, 1])).mean((1, 2, 3)).max() < 4
    assert command("", *arguments, "--out=again.mp4")[0] == 0
    assert np.abs(frames_of("again.mp4").astype(int) - frames_of(film)).mean() < 1


def test_by_keyboard_across_a_stopped_server_and_leaving_run_and_data_alone(browser, run, model):
    before = {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}
    folder = run.path.with_name(f"{NAME}-explored")
    with subprocess.Popen(
        [*COMMAND, "explore", run.path, "--port=0", "--device=cpu"], stdout=subprocess.PIPE
    ) as process:
        try:
            address = process.stdout.readline().decode().strip()
            port = int(re.fullmatch(r"http://127\.0\.0\.1:(\d+)/", address)[1])
            with opened(browser, address) as page:
                favourites = page.locator("#favourites .tile")
                shows(page.locator("#picture"), model.sample([0])[0])
                for key in [*["Tab"] * 5, "ArrowRight", "f", "ArrowRight", "Enter"]:
                    page.keyboard.press(key)
                expect(page.locator("#title")).to_contain_text("Seed 2")
                expect(favourites).to_have_count(1)
                process.kill()
                process.wait()
                page.keyboard.press("f")
                expect(page.locator("#stopped")).to_be_visible()
                with serving(model, folder, port):
                    expect(favourites).to_have_count(2)
                    expect(page.locator("#stopped")).to_be_hidden()
                    for key in ["Escape", "ArrowLeft", "s"]:
                        page.keyboard.press(key)
                    assert gap(read(saved(page, "picture-001")[0]), model.sample([1])[0]) <= 1
                    page.reload()
                    shows(favourites.nth(0).locator("img"), model.sample([1])[0])
                    shows(favourites.nth(1).locator("img"), model.sample([2])[0])
        finally:
            process.kill()
    assert before == {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}
    data = octavegan.inspect(run.path.parent, size=16, classes=True)
    assert (len(data.pixels), sorted(data.classes)) == (12, sorted(CLASSES))


def test_only_its_own_page_is_answered_and_bad_requests_are_named():
    model = octavegan.load(STORED / "v1", "cpu")
    client = application(Collection(model, Path("kept")), "v1").test_client()
    own = {"Octavegan-Model": client.get("/model").json["id"], "Origin": "http://localhost"}
    body = {"recipe": {"seed": 1}, "index": 0}
    for change, status in [
        ({"Origin": "http://localhost:9"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Host": "other.invalid", "Origin": "http://other.invalid"}, 400),
        ({"Octavegan-Model": "another"}, 409),
    ]:
        assert client.post("/favourites", json=body, headers=own | change).status_code == status
    assert not Path("kept").exists()
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}
    assert [client.get(path, headers=link).status_code for path in ("/", "/model")] == [200, 403]

    for recipe, message in [
        ({"seed": -1}, "seed"),
        ({"photo": "../x"}, "photo"),
        ({"photo": "0" * 16}, "Drop the photo in again"),
        ({"edits": [{"kind": "mix", "style": {}}]}, "cannot mix"),
        ({"edits": [{"kind": "move", "amounts": [1]}]}, "directions"),
    ]:
        answer = client.post("/saved/picture", json=recipe, headers=own)
        assert (answer.status_code, message in answer.json["error"]) == (400, True)
    gone = client.post("/pictures", json={"recipes": [{"photo": "0" * 16}, {}]}, headers=own)
    assert [list(answer) for answer in gone.json] == [["error"], ["url"]]
    assert not Path("kept").exists()


def test_commands_and_favourites_outlast_further_training(command):
    folder = Path(shutil.copytree(STORED / "v1", "run"))
    before = Collection(octavegan.load(folder, "cpu"), Path("kept"))
    trained = octavegan.load(STORED / "v1", "cpu")
    for weights in trained.parameters():
        weights.add_(0.1)
    octavegan.export(trained, "trained.safetensors").replace(folder / "latest.safetensors")
    after = Collection(octavegan.load(folder, "cpu"), Path("kept"))

    picture, again = before.save_picture(Recipe(seed=3))
    assert command("", *shlex.split(again)[1:], "--out=again.png")[0] == 0
    assert gap(read("again.png"), read(picture)) <= 1 < gap(read(picture), trained.sample([3])[0])
    before.place(Recipe(), 0)
    (words,) = map(shlex.split, after.other_versions())
    assert words[3] == f"--out={before.folder}"
    assert Collection(octavegan.load(words[2], "cpu"), before.folder).other_versions() == []
    # Or a page that stayed open would show its old pictures, and save the new ones.
    pages = [application(each, "run").test_client().get("/model").json for each in (before, after)]
    assert pages[0]["id"] != pages[1]["id"]


def test_stopping_ends_a_projection():
    app = application(Collection(octavegan.load(STORED / "v1", "cpu"), Path("kept")), "v1")
    client, photo = app.test_client(), png_bytes(noise_images(1)[0])
    own = {"Octavegan-Model": client.get("/model").json["id"]}
    app.config["STOPPING"] = True
    assert client.post("/projection", data=photo, headers=own).status_code == 503


def test_a_kept_picture_outlasts_new_directions_and_nothing_else_is_replaced(run, model, command):
    recipe = Recipe.parse({"edits": [{"kind": "move", "amounts": [1, 0, 0, 0, 0, 0]}]})
    first, second = Collection(model, Path("kept")), Collection(model, Path("kept"))
    first.place(recipe, 0)
    second.latents.directions().neg_()
    assert second.place(Recipe(), 0) == [Recipe(), recipe]
    assert second.latents.of(recipe).noise.equal(first.latents.of(recipe).noise)

    with pytest.raises(InputError, match="within the run"):
        Collection(model, run.samples / "mine")
    assert name_and_home(run.latest, model) == (NAME, run.path.parent)
    Path("kept/favourites.json").write_text('{"format_version": 1, "favourites": [3]}')
    with pytest.raises(InputError, match="is damaged"):
        first.favourites()
    Path("kept/favourites.json").write_text("[1, 2")
    status, _, said = command("explore --out kept --port 0", str(run.path))
    assert (status, "favourites.json is damaged" in said) == (2, True)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, said = command(f"explore --port {taken.getsockname()[1]}", str(run.path))
    assert (status, "Change --port" in said) == (2, True)

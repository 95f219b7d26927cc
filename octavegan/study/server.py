"""The study's web application. Nothing that it sends says where a picture came from."""

import hashlib
import ipaddress
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

from flask import Flask, Response, abort, request, send_file
from pydantic import StrictBool

from octavegan.config import Settings, between
from octavegan.errors import InputError, require_range
from octavegan.study import network
from octavegan.study.schedule import DURATIONS_MS
from octavegan.study.stimuli import Stimuli, encoded
from octavegan.study.store import FILE, REAL, Store
from octavegan.utils import console
from octavegan.utils.devices import pick_device
from octavegan.utils.files import AnyPath, expanded

ROUNDS, MAX_TRIALS = 3, 10_000  # by default, each source meets each duration three times
Milliseconds = Annotated[float, between(0, 1e9)]


class Answer(Settings):
    real: StrictBool
    measured_ms: Milliseconds
    response_ms: Milliseconds


def application(store: Store, stimuli: Stimuli, trials: int, host: str) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = 1024
    if host == "127.0.0.1":  # or any site could read the pictures by pointing its name here
        app.config["TRUSTED_HOSTS"] = ["127.0.0.1", "localhost"]

    @app.before_request
    def only_from_the_page() -> None:
        # Another site's form cannot send JSON, and its scripts are not allowed to.
        if request.method == "POST" and not request.is_json:
            abort(415)

    @app.after_request
    def never_cached(response: Response) -> Response:
        response.headers["Cache-Control"] = "no-store"
        response.headers["Cross-Origin-Resource-Policy"] = "same-origin"
        return response

    @app.errorhandler(LookupError)
    def not_found(error: LookupError) -> tuple[str, int]:
        return "Not found", 404

    @app.errorhandler(InputError)
    def bad_answer(error: InputError) -> tuple[dict[str, str], int]:
        return {"error": str(error)}, 400

    @app.get("/")
    def page() -> Response:
        return send_file(Path(__file__).with_name("page.html"))

    @app.get("/study")
    def outline() -> dict[str, Any]:
        digest = hashlib.sha256(json.dumps(store.design).encode()).hexdigest()
        return {"id": digest[:16], "examples": len(stimuli.examples), "trials": trials}

    @app.get("/examples/<int:index>")
    def example(index: int) -> Response:
        return Response(encoded(stimuli.examples[index]), mimetype="image/png")

    @app.post("/participants")
    def join() -> dict[str, str]:
        return {"key": store.join(trials)}

    @app.get("/participants/<key>")
    def progress(key: str) -> dict[str, int]:
        return store.progress(key)._asdict()

    @app.post("/participants/<key>/trials")
    def next_trial(key: str) -> dict[str, Any]:
        progress, trial = store.next_trial(key)
        return progress._asdict() | {"trial": trial and trial._asdict()}

    @app.get("/trials/<key>/picture")
    def picture(key: str) -> Response:
        source, index = store.picture_of(key)
        return Response(encoded(stimuli.pools[source][index]), mimetype="image/png")

    @app.post("/trials/<key>/answer")
    def answer(key: str) -> dict[str, bool]:
        given = Answer.parse(dict(request.json) if isinstance(request.json, dict) else {})
        store.answer(key, given.real, given.measured_ms, given.response_ms)
        return {"stored": True}

    return app


def serve(
    models: Sequence[object],
    real: object,
    out: AnyPath,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    trials: int | None = None,
    device: str = "auto",
    on_ready: Callable[[str], object] = print,
) -> None:
    """Runs the study until it is interrupted. `on_ready` is given its address."""
    trials = ROUNDS * (len(models) + 1) * len(DURATIONS_MS) if trials is None else trials
    require_range("--trials", trials, 1, MAX_TRIALS)
    require_range("--port", port, 0, 65_535)
    with network.listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        folder = expanded(out)
        # Answers name pictures by number, so a study that began with duplicates keeps them.
        distinct = not (folder / FILE).exists() or "distinct_reals" in Store(folder).design
        stimuli = Stimuli.of(models, real, pick_device(device), distinct)
        store = Store.begin(folder, stimuli.design)
        trials = _without_repeats(trials, stimuli)
        server = network.web_server(application(store, stimuli, trials, address), listener)
        console.say(
            f"Sources: {', '.join(stimuli.pools)}. {console.counted(trials, 'trial')} a person."
        )
        url, *others = network.urls(address, port)
        if not ipaddress.ip_address(address).is_loopback:
            console.say("Anyone who can reach this machine can take part, and see your images.")
        if others:
            console.say(f"On this machine's other networks, open {' or '.join(others)}")
        console.say(f"Every answer goes to {store.path} at once. Stop with Ctrl-C.")
        on_ready(url)
        server.run()


def _without_repeats(trials: int, stimuli: Stimuli) -> int:
    pool = len(stimuli.pools[REAL])
    if trials <= (most := pool * len(stimuli.pools)):
        return trials
    console.say(
        f"Each source has {console.counted(pool, 'picture')}, and nobody sees one twice, "
        f"so there are {most:,} trials, not {trials:,}."
    )
    return most

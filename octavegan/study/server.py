"""The study's web application. Nothing that it sends says where a picture came from."""

import ipaddress
import socket
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

from flask import Flask, Response, abort, request, send_file
from pydantic import StrictBool
from waitress import create_server

from octavegan.config import Settings, between
from octavegan.errors import InputError, require_range
from octavegan.study.stimuli import Stimuli, encoded
from octavegan.study.store import DURATIONS_MS, Store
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
    def outline() -> dict[str, int]:
        return {"examples": len(stimuli.examples), "trials": trials}

    @app.get("/examples/<int:index>")
    def example(index: int) -> Response:
        return Response(encoded(stimuli.examples[index]), mimetype="image/png")

    @app.post("/participants")
    def join() -> dict[str, str]:
        return {"key": store.join(trials)}

    @app.post("/participants/<key>/trials")
    def next_trial(key: str) -> dict[str, Any]:
        done, total, trial = store.next_trial(key)
        return {"done": done, "total": total, "trial": trial and trial._asdict()}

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
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Change --port or --host."
        ) from None
    with listener:
        address, port = listener.getsockname()[:2]
        stimuli = Stimuli.of(models, real, pick_device(device))
        store = Store.begin(expanded(out), stimuli.design)
        app = application(store, stimuli, trials, address)
        server = create_server(app, sockets=[listener], threads=8)
        console.say(
            f"Sources: {', '.join(stimuli.pools)}. {console.counted(trials, 'trial')} a person."
        )
        if not ipaddress.ip_address(address).is_loopback:
            console.say("Anyone who can reach this machine can take part, and see your images.")
        console.say(f"Every answer goes to {store.path} at once. Stop with Ctrl-C.")
        on_ready(f"http://{f'[{address}]' if ':' in address else address}:{port}/")
        server.run()

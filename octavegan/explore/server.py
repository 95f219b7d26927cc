"""The page's web application. It listens on this machine alone, and answers only its own page."""

import mimetypes
import socket
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from flask import Flask, Response, abort, request, send_from_directory
from pydantic import Field
from waitress import create_server
from werkzeug.exceptions import HTTPException

from octavegan.config import Settings
from octavegan.core.latent import Latent
from octavegan.errors import InputError, first_line, is_out_of_memory, require_range
from octavegan.explore.collection import Collection, Saved, name_and_home
from octavegan.explore.recipes import Recipe
from octavegan.inference import projection
from octavegan.model_io import load
from octavegan.storage.image_files import png_bytes, png_url
from octavegan.storage.marks import mark_for
from octavegan.utils import console
from octavegan.utils.files import AnyPath, expanded, printable

HOST, PORT = "127.0.0.1", 8001
MAX_BATCH, MAX_PHOTO_BYTES = 16, 256 * 2**20
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; media-src blob:; "
    "frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Pictures(Settings):
    recipes: Annotated[tuple[Recipe, ...], Field(max_length=MAX_BATCH)]


class Placing(Settings):
    recipe: Recipe
    index: int | None


class Loop(Settings):
    recipes: tuple[Recipe, ...]
    frames: int
    suffix: Literal["mp4", "gif"] = "mp4"


def _given[S: Settings](kind: type[S]) -> S:
    return kind.parse(request.json if isinstance(request.json, dict) else {})


def _described(saved: Saved) -> dict[str, str]:
    return {"name": saved.path.name, "path": printable(str(saved.path)), "command": saved.command}


def _guarded_application(model_id: str) -> Flask:
    mimetypes.add_type("text/javascript", ".js")  # Windows' registry may say otherwise
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = MAX_PHOTO_BYTES
    app.config["TRUSTED_HOSTS"] = [HOST, "localhost"]  # or a site could point its name here

    @app.before_request
    def only_from_the_page() -> None:
        own, headers = f"http://{request.host}", request.headers
        follows_link = request.path == "/" and headers.get("Sec-Fetch-Mode") == "navigate"
        is_foreign = headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
        if headers.get("Origin", own) != own or (is_foreign and not follows_link):
            abort(403, "Only octavegan's own page may ask.")
        # No form can send this header. It also stops a tab that was opened for another model.
        if request.method == "POST" and headers.get("Octavegan-Model") != model_id:
            abort(409, "This page is of another model. Reload it.")

    @app.after_request
    def confined(response: Response) -> Response:
        response.headers.update(HEADERS)
        return response

    @app.errorhandler(Exception)
    def failed(error: Exception) -> tuple[dict[str, str], int]:
        if isinstance(error, HTTPException):
            return {"error": error.description or error.name}, error.code or 500
        if isinstance(error, InputError):
            return {"error": printable(str(error))}, 400
        if is_out_of_memory(error):
            return {"error": "Out of memory. Start again with another --device."}, 500
        if isinstance(error, OSError):
            return {"error": f"{error}. Check the disk's space and the folder's permissions."}, 500
        app.logger.error("The request failed.", exc_info=error)
        return {"error": f"That failed: {first_line(error)}"}, 500

    return app


def application(collection: Collection, name: str) -> Flask:
    model, latents = collection.model, collection.latents
    model_id = mark_for(collection.model_copy, model.classes)
    app, projecting, steps_done = _guarded_application(model_id), threading.Lock(), {"steps": 0}

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("page.html")

    @app.get("/model")
    def facts() -> dict[str, Any]:
        return {
            "id": model_id,
            "name": printable(name),
            "size": model.size,
            "classes": model.classes,
            "can_mix": model.can_mix,
            "is_pixel_art": model.is_pixel_art,
            "batch": min(model.batch_size(), MAX_BATCH),
            "max_photo_bytes": MAX_PHOTO_BYTES,
        }

    @app.post("/pictures")
    def pictures() -> list[dict[str, str]]:
        found: list[Latent | InputError] = []
        for recipe in _given(Pictures).recipes:
            try:
                found.append(latents.of(recipe))
            except InputError as error:  # such as a favourite whose file is gone
                found.append(error)
        drawn = iter(model.sample(each for each in found if isinstance(each, Latent)))
        return [
            {"url": png_url(png_bytes(next(drawn)))}
            if isinstance(each, Latent)
            else {"error": printable(str(each))}
            for each in found
        ]

    @app.post("/directions")
    def directions() -> dict[str, int]:
        return {"count": len(latents.directions())}

    @app.get("/favourites")
    def favourites() -> list[dict[str, Any]]:
        return [recipe.model_dump() for recipe in collection.favourites()]

    @app.post("/favourites")
    def place() -> list[dict[str, Any]]:
        given = _given(Placing)
        return [recipe.model_dump() for recipe in collection.place(given.recipe, given.index)]

    def on_step(steps: int) -> None:
        if app.config.get("STOPPING"):
            abort(503)
        steps_done["steps"] = steps

    @app.post("/projection")
    def project() -> dict[str, Any]:
        with projecting, tempfile.TemporaryDirectory() as scratch:
            (photo := Path(scratch, "photo")).write_bytes(request.get_data())
            try:
                found = projection.project(
                    model,
                    photo,
                    steps=projection.STEPS,
                    class_name=request.args.get("class"),
                    on_step=on_step,
                )
            except InputError as error:
                its_name = request.args.get("name", "the photo")
                raise InputError(str(error).replace(str(photo), its_name)) from None
            finally:
                steps_done["steps"] = 0
        recipe = latents.keep_projection(found.latent)
        return {"recipe": recipe.model_dump(), "target": png_url(png_bytes(found.target))}

    @app.get("/projection")
    def progress() -> dict[str, float]:
        return {"share": steps_done["steps"] / projection.STEPS}

    @app.post("/preview")
    def preview() -> Response:
        loop = _given(Loop)
        with tempfile.TemporaryDirectory() as scratch:
            collection.write_loop(loop.recipes, loop.frames, film := Path(scratch, "loop.mp4"))
            return Response(film.read_bytes(), mimetype="video/mp4")

    @app.post("/saved/picture")
    def save_picture() -> dict[str, str]:
        return _described(collection.save_picture(_given(Recipe)))

    @app.post("/saved/loop")
    def save_loop() -> dict[str, str]:
        loop = _given(Loop)
        return _described(collection.save_loop(loop.recipes, loop.frames, loop.suffix))

    @app.get("/saved/<any(picture, loop):kind>-<number>.<any(png, mp4, gif):suffix>")
    def download(kind: str, number: str, suffix: str) -> Response:
        return send_from_directory(collection.folder, f"{kind}-{number}.{suffix}")

    return app


def serve(
    model: AnyPath,
    *,
    port: int | None = None,
    out: AnyPath | None = None,
    device: str = "auto",
    on_ready: Callable[[str], object] = print,
) -> None:
    """Serves the page until it is interrupted. `on_ready` is given its address."""
    with _listener(port) as listener:
        sampler = load(model, device)
        name, home = name_and_home(model, sampler)
        collection = Collection(
            sampler, home / f"{name}-explored" if out is None else expanded(out)
        )
        sampler.sample(range(min(sampler.batch_size(), 2)))  # the first call is the slow one
        app = application(collection, name)
        server = create_server(app, sockets=[listener], threads=8)
        on_ready(f"http://{HOST}:{listener.getsockname()[1]}/")
        console.say("Open that address in a browser. Stop with Ctrl-C.")
        console.say(f"Favourites and what you save go to {collection.folder}")
        if commands := collection.other_versions():
            console.say("The model's weights have changed, and so have the favourites' pictures.")
            console.say("\n  ".join(["To see them as they were:", *commands]))
        with sampler.keeping_means():  # throughout, or threads would undo each other's
            server.run()
            # The process would abort if it exited with a thread still inside PyTorch.
            app.config["STOPPING"] = True
            server.task_dispatcher.shutdown(timeout=60)


def _listener(port: int | None) -> socket.socket:
    """By default always the same port, so that an open page finds a restarted server."""
    if port is None:
        with suppress(OSError):
            return socket.create_server((HOST, PORT))
    require_range("--port", port or 0, 0, 65_535)
    try:
        return socket.create_server((HOST, port or 0))
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port}: {error.strerror}. Change --port."
        ) from None

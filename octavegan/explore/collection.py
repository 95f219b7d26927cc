"""The folder that holds a model's favourites, and the pictures and films that were saved."""

import json
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from filelock import BaseFileLock, FileLock
from pydantic import ValidationError

from octavegan.core.sampler import Sampler
from octavegan.errors import InputError
from octavegan.explore.recipes import Latents, Recipe
from octavegan.inference.export import export
from octavegan.inference.sample_files import write_samples
from octavegan.inference.walk_files import write_walk
from octavegan.storage import guard, hub
from octavegan.storage.marks import SOFTWARE, identity, mark_for
from octavegan.storage.run_dir import is_run_folder
from octavegan.storage.tensor_files import FORMAT_VERSION, check_version
from octavegan.utils.console import quoted
from octavegan.utils.files import AnyPath, reserved, write_text


class Saved(NamedTuple):
    path: Path
    command: str  # that draws it again


def name_and_home(given: AnyPath, model: Sampler) -> tuple[str, Path]:
    """What the model is called, and where its folder goes: beside its run or file, if it can."""
    if hub.is_address(given):
        return os.fspath(given).rstrip("/").rpartition("/")[2], Path.cwd()
    path = Path(identity(model.path))
    run = next(filter(is_run_folder, (path, *path.parents)), None)
    name = run.name if run == path else f"{run.name}-{path.stem}" if run else path.stem
    home = (run or path).parent
    return name, home if os.access(home, os.W_OK) else Path.cwd()


def _command(verb: str, model: Path, flags: list[str]) -> str:
    return " ".join(map(quoted, ["octavegan", verb, str(model), *flags]))


class Collection:
    """Nothing is made on disk until there is something to keep."""

    def __init__(self, model: Sampler, folder: Path) -> None:
        self.model, self.folder = model, Path(os.path.realpath(folder))
        self.latents = Latents(model, self.folder / "latents")
        self._list, self._commands = self.folder / "favourites.json", self.folder / "commands.txt"
        # A run's files change as it trains, even while the page is open.
        digest = mark_for(*map(identity, model.state_dict().values())).split()[-1]
        self.model_copy = self.folder / f"model-{digest}.safetensors"
        if run := next(filter(is_run_folder, (self.folder, *self.folder.parents)), None):
            raise InputError(f"{folder} is within the run {run}. {guard.ELSEWHERE}")
        self.favourites()
        guard.check_file(self._list, SOFTWARE, [model.path])
        guard.check_own([self._commands])

    def favourites(self) -> list[Recipe]:
        if not self._list.is_file():
            return []
        try:
            stored = json.loads(self._list.read_bytes())
            check_version(self._list, stored["format_version"])
            return [Recipe.model_validate(recipe) for recipe in stored["favourites"]]
        except (json.JSONDecodeError, UnicodeError, ValidationError, KeyError, TypeError):
            raise InputError(
                f"{self._list} is damaged, or is another program's. Move it away, or choose "
                "another --out."
            ) from None

    def other_versions(self) -> list[str]:
        """Commands that show the favourites under each other set of weights that was kept."""
        copies = sorted(self.folder.glob("model-*.safetensors"), key=os.path.getmtime)
        others = [path for path in copies if path != self.model_copy] if self.favourites() else []
        return [_command("explore", path, [f"--out={self.folder}"]) for path in others]

    def place(self, recipe: Recipe, index: int | None) -> list[Recipe]:
        """Puts a favourite at `index` in their order, or with None takes it out."""
        if index is not None and not recipe.is_plain_seed:
            self.latents.keep(recipe)
        with self._locked():
            recipes = [other for other in self.favourites() if other != recipe]
            if index is not None:
                self._keep_model()
                recipes.insert(index, recipe)
            listed = [each.model_dump() for each in recipes]
            header = {"software": SOFTWARE, "format_version": FORMAT_VERSION}
            write_text(self._list, json.dumps(header | {"favourites": listed}))
        return recipes

    def save_picture(self, recipe: Recipe) -> Saved:
        latent = self.latents.of(recipe)
        flags = [f"--seeds={recipe.seed}"]
        if recipe.class_name is not None:
            flags.append(f"--class={recipe.class_name}")
        if recipe.truncation != 1:
            flags.append(f"--truncation={recipe.truncation}")
        if not recipe.is_plain_seed:
            flags = self._latent_flags([recipe])
        return self._save(
            "picture.png", lambda out: write_samples(self.model, [latent], out), "sample", flags
        )

    def write_loop(self, recipes: Sequence[Recipe], frames: int, out: Path) -> None:
        write_walk(self.model, map(self.latents.of, recipes), out, frames=frames)

    def save_loop(self, recipes: Sequence[Recipe], frames: int, suffix: str) -> Saved:
        flags = [*self._latent_flags(recipes), f"--frames={frames}"]
        if suffix != "mp4":
            flags.append(f"--out=walk.{suffix}")
        return self._save(
            f"loop.{suffix}",
            lambda out: self.write_loop(recipes, frames, out),
            "interpolate",
            flags,
        )

    def _locked(self) -> BaseFileLock:
        """Another tab or server may be at the folder too."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / ".favourites.lock")

    def _keep_model(self) -> None:
        if not self.model_copy.exists():
            export(self.model, self.model_copy)

    def _latent_flags(self, recipes: Sequence[Recipe]) -> list[str]:
        return [f"--latent={self.latents.keep(recipe)}" for recipe in recipes]

    def _save(self, name: str, write: Callable[[Path], None], verb: str, flags: list[str]) -> Saved:
        command = _command(verb, self.model_copy, flags)
        with self._locked():
            self._keep_model()
        with reserved(self.folder / name) as out:
            write(out)
        with self._commands.open("a", encoding="utf-8", errors="surrogateescape") as file:
            file.write(f"# {out.name}, {time.strftime('%Y-%m-%d %H:%M')}\n{command}\n\n")
        return Saved(out, command)

"""How the page names a picture: a seed or a projected photo, and the edits made to it.

The page holds the recipes, so a reload or a restart of the server loses nothing.
"""

import hashlib
import threading
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from octavegan.config import Settings, between
from octavegan.core.latent import MAX_SEED, MAX_TRUNCATION, Latent
from octavegan.core.sampler import Sampler
from octavegan.errors import InputError
from octavegan.inference.directions import main_directions
from octavegan.storage.marks import identity

DIRECTIONS, MAX_EDITS, CACHED = 6, 200, 64
Seed = Annotated[int, between(0, MAX_SEED)]


class Variation(Settings):
    kind: Literal["variation"]
    seed: Seed
    spread: float


class Mix(Settings):
    kind: Literal["mix"]
    style: "Recipe"


class Move(Settings):
    kind: Literal["move"]
    amounts: tuple[Annotated[float, between(-10, 10)], ...]  # in standard deviations


Edit = Annotated[Variation | Mix | Move, Field(discriminator="kind")]


class Recipe(Settings):
    seed: Seed = 0
    photo: Annotated[str, Field(pattern="^[0-9a-f]{16}$")] | None = None  # in place of the seed
    class_name: str | None = None
    truncation: Annotated[float, between(0, MAX_TRUNCATION)] = 1.0
    edits: Annotated[tuple[Edit, ...], Field(max_length=MAX_EDITS)] = ()

    @property
    def is_plain_seed(self) -> bool:
        return not (self.photo or self.edits)


class Latents:
    """Turns recipes into latents. One that has been kept is read from its file."""

    def __init__(self, model: Sampler, folder: Path) -> None:
        self.model, self.folder = model, folder
        self.of = lru_cache(CACHED)(self._resolved)
        self._directions: Tensor | None = None
        self._finding = threading.Lock()

    def directions(self) -> Tensor:
        with self._finding:
            if self._directions is None:
                self._directions = main_directions(self.model, DIRECTIONS)
            return self._directions

    def keep(self, recipe: Recipe) -> Path:
        """Its picture then stays, though the main directions turn as a model trains."""
        if not (path := self._path(recipe)).exists():
            self.of(recipe).save(path)
        return path

    def keep_projection(self, latent: Latent) -> Recipe:
        recipe = Recipe(photo=identity(latent.noise)[:16], class_name=latent.class_name)
        latent.save(self._path(recipe), overwrite=True)
        return recipe

    def _path(self, recipe: Recipe) -> Path:
        text = f"{self.model.noise_size} {recipe.model_dump_json()}"
        return self.folder / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.safetensors"

    def _resolved(self, recipe: Recipe) -> Latent:
        model = self.model
        if (path := self._path(recipe)).exists():
            return model.latent(Latent.load(path))
        if not recipe.edits:
            if recipe.photo:
                raise InputError(f"That photo's latent, {path}, is gone. Drop the photo in again.")
            latent = model.latent(recipe.seed, recipe.class_name)
            return replace(latent, truncation=recipe.truncation)
        before, edit = (
            self.of(recipe.model_copy(update={"edits": recipe.edits[:-1]})),
            recipe.edits[-1],
        )
        if isinstance(edit, Variation):
            return model.variations(before, [edit.seed], edit.spread)[0]
        if isinstance(edit, Mix):
            return model.mixed(before, self.of(edit.style))
        if len(edit.amounts) != len(directions := self.directions()):
            raise InputError(f"This model has {len(directions)} directions. Reload the page.")
        return replace(before, noise=before.noise + torch.tensor(edit.amounts) @ directions)

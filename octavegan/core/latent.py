"""The noise behind one picture, which can stand wherever a seed does."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from octavegan.errors import InputError, require_range
from octavegan.storage import guard, marks
from octavegan.storage.tensor_files import read_tensors, write_tensors
from octavegan.utils.arguments import checked, described
from octavegan.utils.files import AnyPath, expanded

FILE_NAME = "latent.safetensors"
PICTURES = ("projection.png", "target.png")  # that `project` writes beside it
MAX_SEED, MAX_SEEDS = 2**32 - 1, 10_000_000
MAX_TRUNCATION = 4


@dataclass(frozen=True, eq=False)
class Latent:
    noise: Tensor  # [noise_size], on the CPU
    class_name: str | None = None
    truncation: float = field(default=1.0, kw_only=True)  # any that is asked for multiplies it
    style: "Latent | None" = field(default=None, kw_only=True)  # gives its colour and texture
    mark: str | None = field(default=None, repr=False, kw_only=True)  # of the search that found it
    files: tuple[Path, ...] = field(default=(), repr=False, kw_only=True)  # that it was loaded from

    def __post_init__(self) -> None:
        noise = self.noise
        if not (isinstance(noise, Tensor) and noise.ndim == 1 and noise.isfinite().all()):
            raise InputError(
                "A latent's `noise` must be a tensor [noise_size] of finite numbers, such as "
                f"model.draw([7])[0], and is {described(noise)}."
            )
        if not isinstance(self.class_name, str | None):
            raise InputError(
                f"A latent's `class_name` must be str or None, and is {described(self.class_name)}."
            )
        if not (isinstance(self.truncation, Real) and 0 <= self.truncation <= MAX_TRUNCATION):
            raise InputError(
                f"A latent's `truncation` must be a number from 0 to {MAX_TRUNCATION}, "
                f"and is {described(self.truncation)}."
            )
        if self.style is not None and (not isinstance(self.style, Latent) or self.style.style):
            raise InputError("A latent's `style` must be an unmixed latent. Use `model.mixed`.")

    @property
    def identity(self) -> str:
        """The same for the same search, though the model has trained further in between."""
        own = self.mark or marks.mark_for("latent", marks.identity(self.noise), self.class_name)
        if self.truncation == 1 and not self.style:
            return own
        return marks.mark_for(own, float(self.truncation), self.style and self.style.identity)

    @checked
    def save(self, path: AnyPath, *, overwrite: bool = False) -> None:
        """Another latent's file is replaced only with `overwrite`."""
        path = expanded(path)
        guard.check_file(path, self.identity, overwrite=overwrite)
        self.write(path)

    def write(self, path: Path) -> None:
        """For a path that has passed the guard."""
        path.parent.mkdir(parents=True, exist_ok=True)
        header, tensors = self._header(), {"noise": self.noise}
        if self.style:
            header["style"], tensors["style"] = self.style._header(), self.style.noise
        write_tensors(path, "latent", header | {"software": self.identity}, tensors)

    def _header(self) -> dict[str, Any]:
        return {"class": self.class_name, "truncation": float(self.truncation)}

    @classmethod
    @checked
    def load(cls, path: AnyPath) -> Self:
        """From its file, or from the folder that `project` wrote."""
        given = expanded(path)
        if not (file := given / FILE_NAME if given.is_dir() else given).is_file():
            raise InputError(f"There is no latent at {path}. Give what `octavegan project` wrote.")
        header, tensors = read_tensors(file, "latent")
        if "noise" not in tensors:
            raise InputError(f"{file} holds no noise. Project the picture again.")
        file = file.resolve()
        files = (file, *map(file.with_name, PICTURES)) if file.name == FILE_NAME else (file,)
        style = cls._read(tensors["style"], header.get("style", {})) if "style" in tensors else None
        latent = replace(cls._read(tensors["noise"], header), style=style, files=files)
        is_edited = latent.truncation != 1 or style  # and so its mark is more than a search's
        return latent if is_edited else replace(latent, mark=header.get("software"))

    @classmethod
    def _read(cls, noise: Tensor, header: dict[str, Any]) -> Self:
        return cls(noise.float(), header.get("class"), truncation=header.get("truncation", 1.0))


Seed = int | Latent


def rendering_of(seed: Seed) -> tuple[float, Latent | None]:
    """What decides its picture besides noise and class: its own truncation and style."""
    return (seed.truncation, seed.style) if isinstance(seed, Latent) else (1.0, None)


def listed(seeds: Iterable[Seed]) -> list[Seed]:
    try:
        given = None if isinstance(seeds, str | bytes) else iter(seeds)
    except TypeError:
        given = None
    if given is None:
        raise InputError(
            f"`seeds` is {described(seeds)}. Give a list of seeds, such as [0, 1] or range(8)."
        )
    some = list(islice(given, MAX_SEEDS + 1))
    if len(some) > MAX_SEEDS:
        raise InputError(f"That is over {MAX_SEEDS:,} seeds. Ask for fewer at a time.")
    return [seed if isinstance(seed, Latent) else _number(seed) for seed in some]


def some_of(seeds: Iterable[Seed]) -> list[Seed]:
    if not (some := listed(seeds)):
        raise InputError("No seeds are given. Give some, such as [0, 1] or range(8).")
    return some


def _number(seed: int) -> int:
    try:
        number = operator.index(seed)
    except TypeError:
        raise InputError(
            f"`seeds` holds {described(seed)}. Give integers, or latents: the `.latent` of a "
            "projection, or what `Latent.load` gives."
        ) from None
    require_range("Seed", number, 0, MAX_SEED)
    return int(number)

"""The noise behind one picture, which can stand wherever a seed does."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Self

from torch import Tensor

from octavegan.errors import InputError, require_range
from octavegan.storage import guard, marks
from octavegan.storage.tensor_files import read_tensors, write_tensors
from octavegan.utils.arguments import checked, described
from octavegan.utils.files import AnyPath, expanded

FILE_NAME = "latent.safetensors"
PICTURES = ("projection.png", "target.png")  # that `project` writes beside it
MAX_SEED, MAX_SEEDS = 2**32 - 1, 10_000_000


@dataclass(frozen=True, eq=False)
class Latent:
    noise: Tensor  # [noise_size], on the CPU
    class_name: str | None = None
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

    @property
    def identity(self) -> str:
        """The same for the same search, though the model has trained further in between."""
        return self.mark or marks.mark_for("latent", marks.identity(self.noise), self.class_name)

    @checked
    def save(self, path: AnyPath, *, overwrite: bool = False) -> None:
        """Another latent's file is replaced only with `overwrite`."""
        path = expanded(path)
        guard.check_file(path, self.identity, overwrite=overwrite)
        self.write(path)

    def write(self, path: Path) -> None:
        """For a path that has passed the guard."""
        path.parent.mkdir(parents=True, exist_ok=True)
        header = {"class": self.class_name, "software": self.identity}
        write_tensors(path, "latent", header, {"noise": self.noise})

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
        noise, mark = tensors["noise"].float(), header.get("software")
        return cls(noise, header.get("class"), mark=mark, files=files)


Seed = int | Latent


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

"""The noise behind one picture, which can stand wherever a seed does."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from torch import Tensor

from octavegan.errors import InputError
from octavegan.storage.tensor_files import read_tensors, write_tensors
from octavegan.utils.files import AnyPath

FILE_NAME = "latent.safetensors"


@dataclass(frozen=True, eq=False)
class Latent:
    noise: Tensor  # [noise_size], on the CPU
    class_name: str | None = None

    def save(self, path: AnyPath) -> None:
        header = {"class": self.class_name}
        write_tensors(Path(path).expanduser(), "latent", header, {"noise": self.noise})

    @classmethod
    def load(cls, path: AnyPath) -> Self:
        """From its file, or from the folder that `project` wrote."""
        given = Path(path).expanduser()
        if not (file := given / FILE_NAME if given.is_dir() else given).is_file():
            raise InputError(f"There is no latent at {path}. Give what `octavegan project` wrote.")
        header, tensors = read_tensors(file, "latent")
        if "noise" not in tensors:
            raise InputError(f"{file} holds no noise. Project the picture again.")
        return cls(tensors["noise"].float(), header.get("class"))


Seed = int | Latent


def listed(seeds: Iterable[Seed]) -> list[Seed]:
    if not isinstance(seeds, Iterable) or isinstance(seeds, str):
        raise InputError("Give a list of seeds, such as [0, 1] or range(8).")
    return [seed if isinstance(seed, Latent) else operator.index(seed) for seed in seeds]


def some_of(seeds: Iterable[Seed]) -> list[Seed]:
    if not (some := listed(seeds)):
        raise InputError("No seeds are given. Give some, such as [0, 1] or range(8).")
    return some

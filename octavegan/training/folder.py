"""The files of a run, and the lock that gives them one writer."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from octavegan.errors import InputError
from octavegan.files import PARTIAL

LOCK = ".lock"


@dataclass(frozen=True)
class Run:
    """A run's folder."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def config(self) -> Path:
        return self.path / "config.toml"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def latest(self) -> Path:
        return self.path / "latest.safetensors"

    @property
    def best(self) -> Path:
        return self.path / "best.safetensors"

    @property
    def model(self) -> Path:
        """The one that the folder stands for."""
        return self.best if self.best.exists() else self.latest

    @property
    def log(self) -> Path:
        return self.path / "log.jsonl"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def samples(self) -> Path:
        return self.path / "samples"

    @property
    def snapshots(self) -> Path:
        return self.path / "snapshots"

    @property
    def data(self) -> Path:
        """Holds images that were handed over in memory, so that the run can resume."""
        return self.path / "data.npz"

    @property
    def resume_command(self) -> str:
        return f"octavegan resume {shlex.quote(str(self.path))}"

    def require_unused(self) -> None:
        if self.config.exists():
            raise InputError(
                f"{self.path} already holds a run. Continue it with `{self.resume_command}`, "
                "or choose another --out."
            )
        if not is_vacant(self.path):
            raise InputError(
                f"{self.path} exists and is not an empty folder. Choose another --out."
            )


def is_vacant(path: Path) -> bool:
    return not path.is_file() and all(map(_is_scratch, path.glob("*")))


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system drops the lock when its holder dies, however that happens."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another process is training {folder}. Stop it first.") from None
    with held:
        yield


def _is_scratch(path: Path) -> bool:
    return path.name in (LOCK, ".DS_Store") or path.name.endswith(PARTIAL)

"""The files of a run, and the lock that gives them one writer."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from filelock import FileLock, Timeout
from PIL import Image

from octavegan.errors import InputError
from octavegan.storage.tensor_files import read_header
from octavegan.utils import html
from octavegan.utils.console import quoted
from octavegan.utils.files import PARTIAL

LOCK = ".lock"


def _inside(name: str) -> Path:
    return cast(Path, property(lambda run: run.path / name))


@dataclass(frozen=True)
class Run:
    """A run's folder."""

    path: Path

    config = _inside("config.toml")
    checkpoint = _inside("checkpoint.safetensors")
    latest = _inside("latest.safetensors")
    best = _inside("best.safetensors")
    log = _inside("log.jsonl")
    report = _inside("report.html")
    samples = _inside("samples")
    snapshots = _inside("snapshots")
    data = _inside("data.npz")  # images that were handed over in memory, so that it can resume

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def model(self) -> Path:
        """The one that the folder stands for."""
        return self.best if self.best.exists() else self.latest

    @property
    def resume_command(self) -> str:
        return f"octavegan resume {quoted(str(self.path))}"

    def _repr_html_(self) -> str:
        grid = max(self.samples.glob("images*.png"), default=None)
        text = html.pre(f"A run in {self.path}; see {self.report}")
        return text + html.image(Image.open(grid)) if grid else text

    def best_record(self) -> dict[str, Any]:
        """How the best model was chosen. A damaged one has no record, and is simply replaced."""
        with suppress(FileNotFoundError, InputError):
            return read_header(self.best, "model").get("record", {})
        return {}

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


def is_run_folder(path: Path) -> bool:
    return Run(path).config.exists() and Run(path).log.exists()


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

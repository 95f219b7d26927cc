"""The check that every result passes, before the work for it begins.

A result may take the place of nothing, of an empty file, or of the same request's earlier result;
with `overwrite`, of any earlier result. It never replaces an input, a run's file or a symbolic
link, and never follows a link out of the folder that was named for it.
"""

import os
import re
import stat
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from octavegan.errors import InputError
from octavegan.storage.marks import file_mark
from octavegan.storage.run_dir import Run, is_run_folder
from octavegan.utils import console
from octavegan.utils.files import expanded, require_no_symlink

ELSEWHERE = "Choose another --out."
NOT_DATA = re.compile(
    r"\.(csv|tsv|jsonl?|toml|ya?ml|ini|db|txt|md|log|html|pdf|docx|xlsx|py|ipynb|sh|zip"
    r"|safetensors|onnx|pth?)"
)


def check_file(
    path: Path, mark: str, inputs: Iterable[object] = (), overwrite: bool = False
) -> None:
    """`inputs` are models, images and data as they were given. Those in memory are passed over."""
    check_folder(path.parent, [(path.name, mark)], inputs, overwrite)


def check_folder(
    folder: Path,
    files: Iterable[tuple[str, str]],
    inputs: Iterable[object] = (),
    overwrite: bool = False,
) -> None:
    """`files` are the relative name and the mark of each that is to be written."""
    read, top, shared = list(_read_paths(inputs)), _real(folder), []
    read_files = {_file_id(path) for path, _ in read}
    holds_only_results = cache(_holds_only_results)

    @cache
    def reserved_in(parent: Path) -> list[str]:
        if not (real := _real(parent)).is_relative_to(top):
            raise InputError(f"{parent} is a link that leads out of {folder}. {ELSEWHERE}")
        _require_writable(parent)
        for data, takes_results in read:
            # Among the user's own pictures, a result is known by its mark and passed over.
            if real.is_relative_to(data) and (takes_results or holds_only_results(data)):
                raise InputError(f"{parent} is inside the data, which it would change. {ELSEWHERE}")
        return _run_names(real)

    for name, mark in files:
        path = folder / name
        if any(fnmatchcase(path.name.lower(), own) for own in reserved_in(path.parent)):
            raise InputError(f"{path} belongs to a run, and would be lost. {ELSEWHERE}")
        if not os.path.lexists(path):
            continue
        require_no_symlink(path)
        if _file_id(path) in read_files:
            raise InputError(f"{path} is an input, and would be lost. {ELSEWHERE}")
        _require_replaceable(path, mark, overwrite)
        if path.stat().st_nlink > 1:
            shared.append(path)
    _note_hard_links(shared)


def check_own(paths: Iterable[Path]) -> None:
    """For the files that a run, a study or an experiment keeps up to date in its own folder."""
    paths = list(paths)
    for path in paths:
        require_no_symlink(path)
    _note_hard_links([path for path in paths if path.is_file() and path.stat().st_nlink > 1])


def run_files(run: Run) -> list[Path]:
    return [run.config, run.checkpoint, run.latest, run.best, run.log, run.report, run.data]


def _require_replaceable(path: Path, mark: str, overwrite: bool) -> None:
    found = path.stat()
    if not stat.S_ISREG(found.st_mode):
        raise InputError(f"{path} is a folder or a device, not a file. {ELSEWHERE}")
    if not found.st_mode & 0o222:
        raise InputError(f"{path} is read-only. {ELSEWHERE}")
    if not found.st_size:
        return
    if not (earlier := file_mark(path)):
        raise InputError(
            f"{path} exists, and would be lost: only files that are marked as octavegan's "
            "results are replaced. Choose another --out, or delete it first."
        )
    if earlier != mark and not overwrite:
        raise InputError(
            f"{path} holds a different result, which would be lost. "
            "Choose another --out, or add --overwrite."
        )


def _require_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        what = "a file" if nearest.exists() else "a broken link"
        raise InputError(f"{nearest} is {what}, not a folder. {ELSEWHERE}")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"You have no permission to write in {nearest}. {ELSEWHERE}")


def _note_hard_links(paths: list[Path]) -> None:
    """A file is replaced by renaming, which leaves its other names as they were."""
    if paths:
        which = f"{paths[0]} and {len(paths) - 1:,} more have" if paths[1:] else f"{paths[0]} has"
        console.say(f"{which} hard links elsewhere. Those keep the old contents.")


def _run_names(folder: Path) -> list[str]:
    """Patterns for the files that a run has in `folder`, or may come to have."""
    if is_run_folder(folder):
        return [path.name for path in run_files(Run(folder))]
    run = Run(folder.parent)
    return (
        ["images[0-9]*"]
        if folder in (run.samples, run.snapshots) and is_run_folder(run.path)
        else []
    )


def _read_paths(inputs: Iterable[object]) -> Iterator[tuple[Path, bool]]:
    """With the data of any run among them, and whether that took in results among other images."""
    for given in inputs:
        if isinstance(given, str | os.PathLike) and (path := _real(given)).exists():
            yield path, False
            for folder in filter(is_run_folder, (path, *path.parents[:2])):
                with suppress(OSError, ValueError, KeyError, TypeError):
                    data = tomllib.loads(Run(folder).config.read_text("utf-8-sig"))["data"]
                    yield Path(data["source"]).resolve(strict=True), data.get("own_output", False)


def _holds_only_results(data: Path) -> bool:
    """As when a model trains on another's samples."""
    any_found = False
    for parent, folders, names in os.walk(data):
        paths = [Path(parent, name) for name in folders if not name.startswith(".")]
        if any(path.is_symlink() for path in paths):
            return False
        folders[:] = [path.name for path in paths if not is_run_folder(path)]
        for path in (Path(parent, name) for name in names if not name.startswith(".")):
            if not NOT_DATA.fullmatch(path.suffix.lower()):
                if not (path.is_file() and file_mark(path)):
                    return False
                any_found = True
    return any_found


def _real(path: str | os.PathLike[str]) -> Path:
    """`Path.resolve` fails on a circle of links."""
    return Path(os.path.realpath(expanded(path)))


def _file_id(path: Path) -> object:
    """The same for every name of a file. Some cloud drives number no files."""
    found = path.stat()
    return (found.st_dev, found.st_ino) if found.st_ino else _real(path)

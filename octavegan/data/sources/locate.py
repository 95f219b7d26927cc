"""Turns DATA, as typed, into a Source, and notices when it changes."""

import hashlib
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from octavegan.data.sources import (
    containers,
    datasets,
    demo,
    files,
    idx,
    numpy_files,
    parquet,
    splits,
)
from octavegan.data.sources.containers import Listing, Member, file_member
from octavegan.data.sources.file_classes import given_table
from octavegan.data.sources.source import Source, SourceSettings
from octavegan.data.sources.video import SUFFIXES as VIDEO_SUFFIXES
from octavegan.errors import InputError
from octavegan.storage.run_dir import is_run_folder
from octavegan.utils.files import AnyPath, cache_root

NAMES = ("demo", *datasets.DOWNLOADS)
FORMS = (
    "a folder of images or videos, a .zip or .tar of one, a video, a Parquet, IDX, .npy or .npz "
    f"file, or one of: {', '.join(NAMES)}"
)
ADVICE = {  # on files that are taken for data
    **dict.fromkeys((".pkl", ".pt", ".pth"), numpy_files.NOT_SCORES),
    **dict.fromkeys((".csv", ".tsv"), "A list of labels goes with --labels."),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".rar", ".7z"), "Unpack archives first."),
    ".arrow": "Open it with datasets.load_from_disk, and pass that from Python.",
}
FEW_PICTURES = 3  # beside a data set, so few are its previews


def locate(data: AnyPath) -> str:
    """A built-in name or an absolute path, which means the same from any folder."""
    path = Path(data).expanduser()
    if data in NAMES and (not path.exists() or is_run_folder(path)):
        return str(data)
    if not os.fspath(data) or not path.exists():
        raise InputError(f"There is no file or folder {os.fspath(data)!r}. Give {FORMS}.")
    if is_run_folder(path):
        raise InputError(f"{path} is a run, not data. Give the images, or use `octavegan resume`.")
    # The hub's cache links each file to one with no suffix, by which it could not be told.
    real = path.resolve()
    if path.is_file() and real.suffix != path.suffix and not real.suffix:
        return str(path.parent.resolve() / path.name)
    return str(real)


def fingerprint(location: str, labels: str | None = None, first_rules: bool = False) -> str:
    """Changes whenever a file is added, removed, renamed or rewritten. Reads no contents."""
    if location in NAMES:
        return f"v{demo.VERSION}" if location == "demo" else "official"
    path = Path(location)
    if path.is_dir():
        found = [file for file in containers.walk(path, first_rules)[0] if _may_count(file[0])]
    else:
        found = [("", file.stat()) for file in _with_labels_file(path)]
    if labels:
        found.append((given_table(labels).name, Path(labels).stat()))
    digest = hashlib.sha256()
    for name, stat in found:
        # ctime catches a replacement that keeps its size and modification time.
        digest.update(ascii((name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
    if any(parquet.is_part(name) for name, _ in found) and not find_spec("pyarrow"):
        digest.update(b"unread")  # the pictures beside them are used only until it is installed
    return digest.hexdigest()[:24]


@contextmanager
def opened(
    settings: SourceSettings, scratch: Path, left_out: Collection[str] = ()
) -> Iterator[Source]:
    """The files named in `left_out` are taken not to be there."""
    with ExitStack() as stack:
        source = _source(settings, scratch, set(left_out), stack)
        if settings.labels and not source.sort:
            raise InputError(
                f"--labels lists files, and the images in {settings.source} have no names. Drop it."
            )
        yield source


def _source(
    settings: SourceSettings, scratch: Path, left_out: set[str], stack: ExitStack
) -> Source:
    location = str(settings.source)
    if location == "demo":
        splits.choose([], settings.split)
        return demo.demo_source()
    named = location in datasets.DOWNLOADS
    path = datasets.download(location, cache_root() / "downloads") if named else Path(location)
    suffix = path.suffix.lower()
    if path.is_dir() or containers.is_archive(path):
        listing = stack.enter_context(containers.listing(path, settings))
    elif suffix in (".npy", ".npz"):
        return numpy_files.read(path, settings)
    elif (
        suffix in (*VIDEO_SUFFIXES, ".gif") or parquet.is_part(path.name) or idx.is_part(path.name)
    ):
        listing = Listing([file_member(p, p.name, p.stat()) for p in _with_labels_file(path)], [])
    else:
        advice = ADVICE.get(suffix, "")
        raise InputError(
            f"{path} is a single file of no known form. Give {FORMS}. {advice}".strip()
        )
    members = [member for member in listing.members if member.name not in left_out]
    source = _among(members, settings, scratch, stack)
    if not source.names and source.ignored:
        kinds = ", ".join(f"{suffix} ({count:,})" for suffix, count in source.ignored.items())
        advice = " ".join({ADVICE[suffix] for suffix in source.ignored if suffix in ADVICE})
        raise InputError(
            f"There is no usable image in {path}, only files of these kinds: {kinds}. "
            f"Give {FORMS}. {advice}".strip()
        )
    return replace(source, remarks=[*listing.remarks, *source.remarks])


def _among(
    members: Sequence[Member], settings: SourceSettings, scratch: Path, stack: ExitStack
) -> Source:
    if official := datasets.recognise(members, settings, scratch, stack):
        return official
    if settings.first_rules and (pictures := files.by_first_rules(members)).names:
        return pictures
    tables = [member for member in members if parquet.is_part(member.name)]
    packed = tables or [member for member in members if idx.is_part(member.name)]
    # Beside a data set, pictures are either its previews or what it describes.
    loose = files.count(members) if packed else 0
    remarks = []
    if packed:
        try:
            source = (
                parquet.read(tables, settings, scratch, stack)
                if tables
                else idx.read(packed, settings, stack)
            )
            if loose <= max(len(source.names), FEW_PICTURES):
                remarks = [f"left out beside the data set: {loose:,} pictures or videos"] * bool(
                    loose
                )
                return replace(source, remarks=[*source.remarks, *remarks])
        except InputError as error:
            if loose <= FEW_PICTURES:
                raise
            remarks = [f"left out: {error}"]
    source = files.read(members, settings, scratch, stack)
    return replace(source, remarks=[*source.remarks, *remarks])


def _may_count(name: str) -> bool:
    return any(
        test(name) for test in (files.may_count, datasets.is_part, parquet.is_part, idx.is_part)
    )


def _with_labels_file(path: Path) -> list[Path]:
    """An IDX file's labels lie beside it."""
    if not idx.is_part(path.name):
        return [path]
    labels = idx.set_and_role(path.name)[0], False
    beside = [p for p in sorted(path.parent.iterdir()) if p.is_file() and idx.is_part(p.name)]
    return [path, *(p for p in beside if idx.set_and_role(p.name) == labels)]

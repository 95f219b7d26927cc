"""The class of each file: from a label file, or else from its folder."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from octavegan.data.sources import label_files, splits
from octavegan.data.sources.containers import Member, file_member
from octavegan.data.sources.label_files import Finder, Row
from octavegan.data.sources.labels import NoLabels, with_labels
from octavegan.data.sources.source import Source, SourceSettings
from octavegan.data.sources.splits import Folder
from octavegan.errors import InputError
from octavegan.utils import console

# 100CANON and 101APPLE are a camera's.
SHARD = re.compile(
    r"(?i:(shard|chunk|part)[-_ ]?\d+([-_ ]?of[-_ ]?\d+)?)|[1-9]\d\d[A-Z_][A-Z0-9_]{4}"
)
NUMBERED_FILE = re.compile(r"(?:.*/)?(\d{5})/(img)?(\d{5,})\.\w+")
UNDECODED = re.compile("[\udc80-\udcff]")
NAMED_ROWS = 5


def folder_of(name: str) -> Folder:
    return _parts(name[: name.rfind("/") + 1])


@lru_cache(256)  # so that a folder's files share one tuple
def _parts(folder: str) -> Folder:
    return tuple(unicodedata.normalize("NFC", folder).split("/")[:-1])


def first_folders(folders: Sequence[Folder]) -> list[str | None]:
    """The first part of each, below any that all of them share."""
    shared = 0
    for level in zip(*set(folders), strict=False):
        if len(set(level)) > 1:
            break
        shared += 1
    return [parts[shared] if len(parts) > shared else None for parts in folders]


def labelled(
    source: Source,
    files: Sequence[str],
    folders: Mapping[str, Folder],
    members: Sequence[Member],
    settings: SourceSettings,
) -> Source:
    """Each image is from one of the `files`, which are in `folders` once splits are set aside."""
    tables = _tables(members, folders)
    remarks: list[str] = []

    def by_table() -> list[str | None]:
        rows, place = _rows(tables, settings)
        root, names = Path(settings.source or "").name, list(folders)
        classes, unmatched = label_files.matched(rows, names, root)
        if len(unmatched) == len(rows):
            first = f"It lists {rows[0].file}" if rows else "It has no rows"
            raise InputError(
                f"No row of {place} names an image. {first}, and the data has {names[0]}. "
                "List the files by their paths within the data."
            )
        remarks.append(f"labels are from {place}")
        unused = Finder([m.name for m in members if m.name not in folders], root)
        if lost := [row.file for row in unmatched if not unused.find(row.file)]:
            remarks.append(f"{console.counted(len(lost), 'row')} with no image: {_some(lost)}")
        return list(map(dict(zip(names, classes, strict=True)).get, files))

    def by_folder() -> list[str | None]:
        return list(map(dict(zip(folders, _from_folders(folders), strict=True)).get, files))

    lack = ""
    if tables or settings.labels:
        listed = with_labels(source, by_table, settings.classes)
        if not (lack := listed.no_labels):
            return replace(listed, remarks=[*listed.remarks, *remarks])
    source = with_labels(source, by_folder, settings.classes, keep_all=True)
    return replace(source, no_labels=lack or source.no_labels)


def listed_splits(
    names: list[str], members: Sequence[Member], settings: SourceSettings
) -> dict[str, str | None]:
    """Each file's, if a label file has a column of splits."""
    tables = [table for table in _tables(members, names) if table.suffix != ".json"]
    with suppress(InputError):
        rows, _ = _rows(tables, settings.model_copy(update={"label_column": "split"}))
        found, _ = label_files.matched(rows, names, Path(settings.source or "").name)
        listed = [split and splits.canonical(split) for split in found]
        if "train" in listed:
            return dict(zip(names, listed, strict=True))
    return {}


def given_table(labels: str) -> Member:
    if not (path := Path(labels)).is_file():
        raise InputError(f"There is no label file {labels}. Give a CSV file of names and labels.")
    return file_member(path, labels, path.stat())


def _tables(members: Sequence[Member], names: Iterable[str]) -> list[Member]:
    """The label files in those files' folders, or above them."""
    above = {f[:depth] for f in set(map(folder_of, names)) for depth in range(len(f) + 1)}
    return [m for m in members if label_files.is_label_file(m.name) and folder_of(m.name) in above]


def _rows(tables: Sequence[Member], settings: SourceSettings) -> tuple[list[Row], str]:
    """Also where they are from."""
    rows, places, lack = list[Row](), [], NoLabels()
    for table in [given_table(settings.labels)] if settings.labels else tables:
        try:
            rows += label_files.read(table, settings.label_column, bool(settings.labels))
            places.append(table.name)
        except NoLabels as error:
            if settings.labels:
                raise InputError(str(error)) from None
            lack = error
    if not places:
        raise lack
    return rows, _some(places)


def _from_folders(folders: Mapping[str, Folder]) -> list[str | None]:
    numbered = all(map(_is_in_numbered_shard, folders))
    plain = {
        folder: tuple(
            part for part in folder[: -1 if numbered else None] if not SHARD.fullmatch(part)
        )
        for folder in set(folders.values())
    }
    classes = first_folders([plain[folder] for folder in folders.values()])
    found = set(classes) - {None}
    if not found and len(shards := set(first_folders(list(plain))) - {None}) > 1:
        raise NoLabels(
            f"The folders {_some(sorted(map(str, shards)))} are shards, not classes. "
            "Give the labels with --labels, or drop --classes."
        )
    if undecoded := min(filter(UNDECODED.search, filter(None, found)), default=None):
        raise NoLabels(
            f"The name of the folder {undecoded!a} is not UTF-8. Rename it. For a zip made on "
            "Windows, name its code page: --set data.zip_encoding=cp850 (Western), cp866 "
            "(Cyrillic), cp932 (Japanese), cp949 (Korean) or gbk (Chinese)."
        )
    return classes


def _is_in_numbered_shard(name: str) -> bool:
    """As StyleGAN's tool, FFHQ and img2dataset number them: the file's number tells the folder."""
    if not (match := NUMBERED_FILE.fullmatch(name)):
        return False
    folder, number = int(match[1]), int(match[3])
    is_stylegan = bool(match[2]) and len(match[3]) == 8
    return is_stylegan or folder in (number // 1000, number // 1000 * 1000, number // 10_000)


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - NAMED_ROWS:,} more" if len(names) > NAMED_ROWS else ""
    return ", ".join(names[:NAMED_ROWS]) + more

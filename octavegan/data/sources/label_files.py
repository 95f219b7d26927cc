"""Files that list images with their labels: CSV, JSON Lines, and StyleGAN's dataset.json."""

import csv
import io
import json
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import islice
from typing import NamedTuple

import webencodings

from octavegan.data.sources.containers import Member, refusing_damage
from octavegan.data.sources.labels import (
    LABEL_COLUMNS,
    NoLabels,
    class_name,
    column_among,
    no_label_column,
)
from octavegan.errors import InputError, first_line

NAMES = ("metadata.csv", "metadata.jsonl", "dataset.json")  # that are found without --labels
FILE_COLUMNS = (
    *("file_name", "file", "file_path", "path", "image", "image_path", "image_name"),
    *("image_file", "image_id", "img", "video", "name", "id"),
)
CAPTION_COLUMNS = ("text", "caption", "prompt", "description")
SEPARATORS = ",;\t|"
TITLE_ROWS = 20  # may stand above the header
EMPTY_CELLS = ("", "-1", "nan", "n/a", "#n/a")
MAX_BYTES = 2**30


class Row(NamedTuple):
    file: str
    label: str | None


def is_label_file(name: str) -> bool:
    return posixpath.basename(name).lower() in NAMES


def read(member: Member, column: str | None, given: bool) -> list[Row]:
    """The rows' files are relative to the member's folder, unless it was `given` by --labels."""
    if member.size > MAX_BYTES:
        raise InputError(f"{member.name} is over the limit of 1 GiB. Keep only its two columns.")
    parse = {".json": _stylegan, ".jsonl": _json_lines}.get(member.suffix, _csv)
    try:
        with refusing_damage(member.name), member.open() as file:
            # UTF-8, unless a byte-order mark says UTF-16. Any other encoding could only be guessed.
            text = webencodings.decode(file.read(), "utf-8", "strict")[0]
        rows = list(parse(text, member.name, column, given))
    except (FileNotFoundError, PermissionError) as error:  # mending these changes the fingerprint
        raise InputError(
            f"Cannot read {member.name}: {error.strerror}. Restore it, or remove it."
        ) from None
    except UnicodeDecodeError:
        raise InputError(f'{member.name} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{member.name} is not JSON: {first_line(error)}. Correct it.") from None
    folder = "" if given else posixpath.dirname(member.name)
    return [Row(posixpath.join(folder, row.file), row.label) for row in rows]


def matched(
    rows: Sequence[Row], names: Sequence[str], root: str
) -> tuple[list[str | None], list[Row]]:
    """The label of each file of `names`, which are in the folder `root`, and the rows left over."""
    finder, unmatched = Finder(names, root), []
    found: dict[int, list[tuple[int, Row]]] = {}
    for row in rows:
        if not (match := finder.find(row.file)):
            unmatched.append(row)
        elif match.file is None:
            raise InputError(f"Several images are called {row.file}. List each with its folder.")
        else:
            found.setdefault(match.file, []).append((match.looseness, row))
    classes: list[str | None] = [None] * len(names)
    for index, matches in found.items():
        least = min(looseness for looseness, _ in matches)
        unmatched += [row for looseness, row in matches if looseness > least]
        labels = {row.label for looseness, row in matches if looseness == least} - {None}
        if len(labels) > 1:
            raise InputError(
                f"{names[index]} has several labels: {', '.join(sorted(map(str, labels)))}. "
                "Keep one row for it."
            )
        classes[index] = next(iter(labels), None)
    return classes, unmatched


class Match(NamedTuple):
    looseness: int
    file: int | None  # None if several files fit


class Finder:
    """A row may give more or less of a path, leave out its suffix, and differ in letter case."""

    def __init__(self, names: Sequence[str], root: str) -> None:
        self.names, self.root = names, root
        self.exact = {_path(name): index for index, name in enumerate(names)}

    def find(self, file: str) -> Match | None:
        if (path := _path(file)) in self.exact:
            return Match(0, self.exact[path])
        for dropped, ending in enumerate(_endings(path.casefold())):
            # A row's own folders may be dropped only down to where the data's begin.
            if ending in self._by_ending:
                index, depth = self._by_ending[ending]
                if not dropped or depth <= 1:
                    return Match(1 + bool(dropped) * (1 + depth), index)
        return None

    @cached_property
    def _by_ending(self) -> dict[str, tuple[int | None, int]]:
        """The file, and how many folders stand before that ending, the root among them."""
        found: dict[str, tuple[int | None, int]] = {}
        for index, name in enumerate(self.names):
            stem = posixpath.splitext(name)[0]
            # A spreadsheet takes 0012 for a number.
            for form in {name, stem, re.sub(r"(^|/)0+(?=\d+$)", r"\1", stem)}:
                for depth, ending in enumerate(_endings(_path(f"{self.root}/{form}").casefold())):
                    other, least = found.setdefault(ending, (index, depth))
                    if depth < least and depth <= 1:  # a file's whole path outranks an ending
                        found[ending] = index, depth
                    elif other != index and (depth == least or least > 1):
                        found[ending] = None, least
        return found


def _path(name: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", name).replace("\\", "/"))


def _endings(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _columns(header: Sequence[str], name: str, column: str | None, given: bool) -> tuple[str, str]:
    """Of the files and of the labels."""
    if not (files := column_among(header, FILE_COLUMNS)):
        raise NoLabels(f"{name} has no column of file names. Give it the header: file_name,label")
    others = [cell for cell in header if cell != files and cell.strip()]
    labels = column_among(others, LABEL_COLUMNS, column)
    if not labels and given and len(others) == 1 and not column_among(others, CAPTION_COLUMNS):
        labels = others[0]
    if not labels:
        raise NoLabels(no_label_column(name, header))
    return files, labels


def _csv(text: str, name: str, column: str | None, given: bool) -> Iterator[Row]:
    separator, skipped, header = _header(text)
    files, labels = map(header.index, _columns(header, name, column, given))
    lines = io.StringIO(text, newline="")
    reader = csv.reader(
        islice(lines, skipped, None), delimiter=separator, skipinitialspace=True, strict=True
    )
    cells = []
    try:
        for row in reader:
            row = [cell.strip() for cell in row] + [""] * (len(header) - len(row))
            if any(row[len(header) :]):
                raise csv.Error("there are more cells than in the header")
            if row[files] and row != header:
                cells.append((row[files], _label(row[labels])))
    except csv.Error as error:
        raise InputError(
            f"{name}, line {skipped + reader.line_num}: {error}. "
            f"Put double quotes around each cell that holds {separator!r}."
        ) from None
    # Spreadsheets capitalise words as they are typed. "A" and "a" may well be two classes.
    spellings = Counter(label for _, label in cells if label and len(label) > 2)
    usual = {label.lower(): label for label, _ in reversed(spellings.most_common())}
    return (Row(file, label and usual.get(label.lower(), label)) for file, label in cells)


def _header(text: str) -> tuple[str, int, list[str]]:
    """The separator, the count of lines up to the header's end, and its cells."""
    for number, line in enumerate(islice(io.StringIO(text, newline=""), TITLE_ROWS), 1):
        for separator in SEPARATORS:
            row = csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True)
            cells = [cell.strip() for cell in next(row, [])]
            if sum(map(bool, cells)) > 1 and column_among(cells, FILE_COLUMNS):
                return separator, number, cells
    return ",", 0, []


@lru_cache(4096)
def _label(cell: str) -> str | None:
    cell = re.sub(r"^(-?\d+)[.,]0+$", r"\1", cell)  # pandas writes 3.0 in a column with gaps
    return None if cell.lower() in EMPTY_CELLS else unicodedata.normalize("NFC", cell)


def _json_lines(text: str, name: str, column: str | None, given: bool) -> Iterator[Row]:
    rows = [json.loads(line) for line in text.split("\n") if line.strip()]
    if not (rows and all(isinstance(row, dict) for row in rows)):
        raise NoLabels(f'{name} needs lines such as {{"file_name": "a.png", "label": "cat"}}.')
    files, labels = _columns(list(rows[0]), name, column, given)
    return (Row(str(row.get(files)), class_name(row.get(labels))) for row in rows)


def _stylegan(text: str, name: str, column: str | None, given: bool) -> Iterator[Row]:
    table = json.loads(text)
    pairs = table.get("labels") if isinstance(table, dict) else None
    pairs = list(map(list, pairs.items())) if isinstance(pairs, dict) else pairs
    if not (pairs and isinstance(pairs, list)) or not all(
        isinstance(pair, list) and len(pair) == 2 for pair in pairs
    ):
        raise NoLabels(f'{name} has no labels. Give it "labels": [["a.png", 0], ...].')
    return (Row(str(file), class_name(label)) for file, label in pairs)

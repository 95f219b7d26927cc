"""Parquet files, as the Hugging Face hub stores sets of images."""

import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from octavegan.data.decoding.decode import Unusable
from octavegan.data.sources import splits
from octavegan.data.sources.containers import Member, on_disk, refusing_damage
from octavegan.data.sources.labels import (
    IMAGE_COLUMNS,
    LABEL_COLUMNS,
    NoLabels,
    class_names,
    column_among,
    no_label_column,
    numbered_names,
    with_labels,
)
from octavegan.data.sources.source import (
    Source,
    SourceSettings,
    Stream,
    numbers,
    require_within_limit,
    streamed,
)
from octavegan.errors import InputError

BATCH_ROWS, BATCH_BYTES = 256, 4 * 2**20


class _File(NamedTuple):
    name: str
    path: Path
    metadata: Any = None  # its footer, which is parsed once


def is_part(name: str) -> bool:
    return name.lower().endswith(".parquet")


def read(
    members: Sequence[Member], settings: SourceSettings, scratch: Path, stack: ExitStack
) -> Source:
    chosen, remarks = splits.choose((_split(member.name) for member in members), settings.split)
    used = [member for member in members if _split(member.name) in (None, *chosen)]
    files, columns = [], {}
    # Sorted, so that a folder and its archive give the same order.
    for file in sorted(_File(member.name, on_disk(member, scratch, stack)) for member in used):
        with _opened(file) as table:
            files.append(file._replace(metadata=table.metadata))
            columns[file.name] = _image_column(file, table.schema_arrow, settings.image_column)
    groups = [(file, number) for file in files for number in range(file.metadata.num_row_groups)]
    counts = [file.metadata.row_group(number).num_rows for file, number in groups]
    require_within_limit(sum(counts))

    def images(group: int) -> Stream:
        file, number = groups[group]
        return _images(file, number, columns[file.name])

    if len(folders := {posixpath.dirname(file.name) for file in files}) > 1:
        remarks.append(f"the Parquet files of several folders are joined: {sorted(folders)}")

    def find() -> list[str | None]:
        return [name for file in files for name in _classes(file, settings.label_column)]

    names = [name for file in files for name in numbers(file.metadata.num_rows, file.name)]
    source = Source(names=names, read=streamed(counts, images, stack), classes=[], remarks=remarks)
    return with_labels(source, find, settings.classes)


def _split(name: str) -> str | None:
    *folders, file = name.split("/")
    above = next(filter(None, (splits.split_in(folder)[0] for folder in reversed(folders))), None)
    shard = re.fullmatch(r"(\w+)-\d+-of-\d+.*", file)
    if shard and shard[1] not in ("data", "part", "shard"):
        return splits.canonical(shard[1])
    return splits.split_in(file)[0] or above


@contextmanager
def _opened(file: _File) -> Iterator[Any]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise InputError(
            f'Reading {file.name} needs the parquet extra: pip install ".[parquet]", '
            "or pip install pyarrow"
        ) from None
    # With a buffer, a row group is read a page at a time.
    options = {"buffer_size": 2**20, "pre_buffer": False, "page_checksum_verification": True}
    with (
        refusing_damage(file.name, pyarrow.ArrowException),
        pyarrow.parquet.ParquetFile(file.path, metadata=file.metadata, **options) as table,
    ):
        yield table


def _image_column(file: _File, schema: Any, chosen: str | None) -> str:
    pictures = [field.name for field in schema if _holds_files(field.type)]
    column = column_among(pictures, IMAGE_COLUMNS, chosen)
    if not column and len(pictures) != 1:
        raise InputError(
            f"{file.name} has several columns of images: {', '.join(pictures)}. "
            "Choose one with --set data.image_column=NAME."
            if pictures
            else f"{file.name} has no column of image files, only: {', '.join(schema.names)}. "
            "If it lists their addresses, download them first."
        )
    return column or pictures[0]


def _images(file: _File, number: int, column: str) -> Stream:
    group = file.metadata.row_group(number)
    rows = min(BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1) + 1, BATCH_ROWS)
    with _opened(file) as table:
        for batch in table.iter_batches(rows, [number], [column], use_threads=False):
            for cell in batch.column(0).to_pylist():
                content = cell["bytes"] if isinstance(cell, dict) else cell
                yield content or Unusable("the row holds no image, or only a path")
        raise EOFError("it has fewer rows than it lists")


def _holds_files(kind: Any) -> bool:
    """Bytes, bare or as the hub's {bytes, path}."""
    fields = {kind.field(index).name: kind.field(index).type for index in range(kind.num_fields)}
    return str(fields.get("bytes", kind)) in ("binary", "large_binary", "binary_view")


def _classes(file: _File, chosen: str | None) -> list[str | None]:
    with _opened(file) as table:
        schema = table.schema_arrow
        described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = described.get("info", {}).get("features", {})
        named = {column: kind["names"] for column, kind in features.items() if "names" in kind}
        usual = [*LABEL_COLUMNS, *(named if len(named) == 1 else ())]
        if not (column := column_among(schema.names, usual, chosen)):
            raise NoLabels(no_label_column(file.name, schema.names))
        labels = table.read([column]).column(0).to_pylist()
    return class_names(labels, len(labels), numbered_names(named.get(column, ())))

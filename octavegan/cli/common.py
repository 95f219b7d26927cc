"""From flags to the API's keywords, and from results to standard output."""

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from octavegan.errors import InputError, Interrupted
from octavegan.utils import console
from octavegan.utils.files import expanded, printable, reserved

STARTED = time.monotonic()  # so that --minutes counts the loading of PyTorch too

Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace a different earlier result at --out.")
]


def parse_seeds(text: str) -> list[int]:
    """Reads "7", "0-99" or "1,2,10-12". Ranges include both ends."""
    from octavegan.core.latent import MAX_SEED, MAX_SEEDS

    seeds: list[int] = []
    for part in filter(str.strip, text.split(",")):
        match = re.fullmatch(r"\s*(\d{1,10})\s*(?:-\s*(\d{1,10}))?\s*", part)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (1, 0)
        if not first <= last <= MAX_SEED:
            raise InputError(
                f"Cannot read {part!r} as seeds. Write 7, 0-99 or 1,2,10-12, up to {MAX_SEED}."
            )
        if len(seeds) + last - first >= MAX_SEEDS:
            raise InputError(f"That is over {MAX_SEEDS:,} seeds. Ask for fewer at a time.")
        seeds += range(first, last + 1)
    if not seeds:
        raise InputError("No seeds are given. Write 7, 0-99 or 1,2,10-12.")
    return seeds


def keywords(flags: dict[str, Any], *left_out: str) -> dict[str, Any]:
    """A command's parameters are named as its function's. One not given keeps its default."""
    given = {name: value for name, value in flags.items() if name not in left_out}
    if "settings" in given:
        from octavegan.config import parse_assignment

        given["settings"] = dict(map(parse_assignment, given["settings"] or []))
    return {
        name: value for name, value in given.items() if value is not None and value is not False
    }


@contextmanager
def reporting_stop() -> Iterator[None]:
    """Typer would end on a KeyboardInterrupt in silence."""
    try:
        yield
    except Interrupted as stop:
        console.say(str(stop))
        raise typer.Exit(128 + stop.signal) from None


def destination(out: Path | None, default: str) -> AbstractContextManager[Path]:
    """`out`, or a new name that a command running at the same time will not take too."""
    return nullcontext(expanded(out)) if out else reserved(Path(default))


def result(text: str) -> None:
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    typer.echo(printable(text).encode(encoding, "backslashreplace").decode(encoding))


def run_result(path: Path) -> None:
    if os.environ.get("RANK", "0") == "0":  # of torchrun's processes, one speaks
        result(str(path))

"""Notices and progress bars, on standard error. Text is never read as markup."""

import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from octavegan.utils.files import printable

Advance = Callable[..., None]  # takes the amount done, and perhaps a label and a detail


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Nobody is listening any more, which is no reason to end a run."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())  # or exiting would fail


console = _Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    console.print(printable(message))


@contextmanager
def silenced() -> Iterator[None]:
    before, console.quiet = console.quiet, True
    try:
        yield
    finally:
        console.quiet = before


@contextmanager
def progress_bar(title: str, total: float) -> Iterator[Advance]:
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[detail]}", markup=False),
        console=console,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        disable=not shows_bars(),
    )
    task = bar.add_task(title, total=total, detail="")

    def advance(done: float, label: str = title, detail: str = "") -> None:
        bar.update(task, completed=done, description=label, detail=detail)

    with bar:
        yield advance


def tracked[T](title: str, items: Iterable[T], total: int) -> Iterator[T]:
    with progress_bar(title, total) as advance:
        for done, item in enumerate(items, 1):
            yield item
            advance(done)


def shows_bars() -> bool:
    return console.is_terminal or in_notebook()


def in_notebook() -> bool:
    return console.is_jupyter


def duration(seconds: float) -> str:
    if seconds >= 2 * 86400:
        return f"{seconds / 86400:.0f} days"
    return str(timedelta(seconds=round(seconds)))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def quoted(word: str) -> str:
    """For a command that the user may paste into this platform's shell."""
    if sys.platform != "win32":
        return shlex.quote(word)
    if re.fullmatch(r"[\w.:\\/-]+", word):
        return word
    if not re.search('["“”„$%`!]', word):  # then cmd and PowerShell read it alike
        return f'"{word}"'
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"  # PowerShell's literal

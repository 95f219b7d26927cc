"""The share of pictures judged real against their time on screen, as a chart and as tables."""

import csv
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from octavegan.errors import InputError
from octavegan.storage import guard
from octavegan.study import chart
from octavegan.study.schedule import DURATIONS_MS, Cell
from octavegan.study.store import RESULTS, Store
from octavegan.utils import console
from octavegan.utils.files import AnyPath, atomic_write, expanded

Row = dict[str, Any]
SLACK_MS, SLACK_SHARE = 20, 0.15  # a little over a frame at 60 Hz; a stalled tab is far worse


def plot(study: AnyPath) -> list[Path]:
    """Writes `results.png`, `results.csv` and `answers.csv` in the study's folder."""
    folder = expanded(study)
    store = Store(folder)
    answers = [row | {"on_time": int(_on_time(row))} for row in store.answers()]
    if not answers:
        raise InputError(f"{folder} has no answers yet. Let someone take part first.")
    timely = [row for row in answers if row["on_time"]]
    people = len({row["participant"] for row in timely})
    caption = (
        f"{console.counted(len(timely), 'answer')} from {console.counted(people, 'participant')}"
    )
    console.say(f"{caption}; {len(answers) - len(timely):,} left out for being mistimed.")
    rows = summarise(answers, list(store.pools))
    paths = [folder / name for name in RESULTS]
    guard.check_own(paths)
    _write_csv(paths[1], rows)
    _write_csv(paths[2], answers)
    chart.save(chart.draw(rows, caption), paths[0])
    return paths


def _on_time(answer: Mapping[str, Any]) -> bool:
    planned = answer["duration_ms"]
    return abs(answer["measured_ms"] - planned) <= max(SLACK_MS, SLACK_SHARE * planned)


def summarise(answers: Sequence[Row], sources: Sequence[str]) -> list[Row]:
    """A row for every source at every duration. What is not known is None."""
    cells: dict[Cell, list[Row]] = {cell: [] for cell in product(sources, DURATIONS_MS)}
    for answer in answers:
        cells[answer["source"], answer["duration_ms"]].append(answer)
    return [
        {"source": source, "duration_ms": duration} | _figures(own)
        for (source, duration), own in cells.items()
    ]


def _figures(answers: Sequence[Row]) -> Row:
    """Each person counts once in a cell, however many of its trials they did."""
    timely = [answer for answer in answers if answer["on_time"]]
    judged = defaultdict(list)
    for answer in timely:
        judged[answer["participant"]].append(answer["judged_real"])
    shares = [statistics.fmean(own) for own in judged.values()]
    measured = [answer["measured_ms"] for answer in timely]
    return {
        "share_real": statistics.fmean(shares) if shares else None,
        "std_between_people": statistics.stdev(shares) if len(shares) > 1 else None,
        "people": len(shares),
        "trials": len(timely),
        "mean_measured_ms": round(statistics.fmean(measured), 1) if timely else None,
        "mistimed": len(answers) - len(timely),
    }


def _write_csv(path: Path, rows: Sequence[Row]) -> None:
    with atomic_write(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row | {"source": _as_text(row["source"])} for row in rows)


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name

"""The share of pictures judged real against their time on screen, as a chart and as tables."""

import csv
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from octavegan.errors import InputError
from octavegan.storage import guard
from octavegan.storage.marks import SOFTWARE
from octavegan.study.store import DURATIONS_MS, REAL, RESULTS, Store
from octavegan.utils import console
from octavegan.utils.files import AnyPath, atomic_write, expanded

Row = dict[str, Any]
SLACK_MS, SLACK_SHARE = 20, 0.15  # a little over a frame at 60 Hz; a stalled tab is far worse


def plot(study: AnyPath) -> list[Path]:
    """Writes `results.png`, `results.csv` and `answers.csv` in the study's folder."""
    folder = expanded(study)
    store = Store(folder)
    answers = [row | {"on_time": int(_on_time(row))} for row in store.answers()]
    if not (timely := [row for row in answers if row["on_time"]]):
        raise InputError(f"{folder} has no well-timed answers yet. Let someone take part first.")
    people = len({row["participant"] for row in timely})
    caption = (
        f"{console.counted(len(timely), 'answer')} from {console.counted(people, 'participant')}"
    )
    console.say(f"{caption}; {len(answers) - len(timely):,} left out for being mistimed.")
    rows = summarise(timely, list(store.pools))
    paths = [folder / name for name in RESULTS]
    guard.check_own(paths)
    _draw(paths[0], rows, caption)
    _write_csv(paths[1], rows)
    _write_csv(paths[2], answers)
    return paths


def _on_time(answer: Mapping[str, Any]) -> bool:
    planned = answer["duration_ms"]
    return abs(answer["measured_ms"] - planned) <= max(SLACK_MS, SLACK_SHARE * planned)


def summarise(answers: Sequence[Row], sources: Sequence[str]) -> list[Row]:
    """Each person counts once in a cell, however many of its trials they did."""
    cells: defaultdict[tuple[str, int], defaultdict[int, list[Row]]]
    cells = defaultdict(lambda: defaultdict(list))
    for answer in answers:
        cells[answer["source"], answer["duration_ms"]][answer["participant"]].append(answer)
    rows = []
    for source, duration in sorted(cells, key=lambda cell: (sources.index(cell[0]), cell[1])):
        people = list(cells[source, duration].values())
        shares = [statistics.fmean(a["judged_real"] for a in own) for own in people]
        measured = [a["measured_ms"] for own in people for a in own]
        rows.append(
            {
                "source": source,
                "duration_ms": duration,
                "share_real": statistics.fmean(shares),
                "std_between_people": statistics.stdev(shares) if len(shares) > 1 else None,
                "people": len(people),
                "trials": len(measured),
                "mean_measured_ms": round(statistics.fmean(measured), 1),
            }
        )
    return rows


@rc_context({"text.parse_math": False})  # a model's name may hold dollar signs
def _draw(path: Path, rows: Sequence[Row], caption: str) -> None:
    figure = Figure((8, 5), dpi=150, layout="constrained")
    axes, lines = figure.subplots(), {}
    for source in dict.fromkeys(row["source"] for row in rows):
        own = [row for row in rows if row["source"] == source]
        x, y = [row["duration_ms"] for row in own], [row["share_real"] for row in own]
        spread = [row["std_between_people"] or 0 for row in own]
        (line,) = axes.plot(x, y, "o-", markersize=4, color="0.2" if source == REAL else None)
        low, high = ([a + sign * b for a, b in zip(y, spread, strict=True)] for sign in (-1, 1))
        axes.fill_between(x, low, high, color=line.get_color(), alpha=0.13, linewidth=0)
        lines[source] = line
    axes.set(xscale="log", xlabel="Time on screen (ms)", ylabel="Judged real", ylim=(-0.02, 1.02))
    axes.set_title(f"{caption}. Bands: one standard deviation between people.", fontsize=10)
    axes.set_xticks(DURATIONS_MS, list(map(str, DURATIONS_MS)))
    axes.minorticks_off()
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.legend(list(lines.values()), list(lines), loc="outside right upper", frameon=False)
    with atomic_write(path) as scratch:
        figure.savefig(scratch, format="png", metadata={"Software": SOFTWARE})


def _write_csv(path: Path, rows: Sequence[Row]) -> None:
    with atomic_write(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row | {"source": _as_text(row["source"])} for row in rows)


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name

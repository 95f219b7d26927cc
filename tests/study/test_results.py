"""The answers here are made up. They test the machinery, and are no study."""

import csv
import json
import sqlite3
import warnings
from contextlib import closing
from itertools import combinations
from pathlib import Path

import numpy as np

from octavegan.study import chart, results
from octavegan.study.store import Store

RELEASED_SCHEMA = """
CREATE TABLE design (json TEXT NOT NULL);
CREATE TABLE participants (
    number INTEGER PRIMARY KEY, key TEXT UNIQUE NOT NULL, trials INTEGER NOT NULL
);
CREATE TABLE trials (
    key TEXT PRIMARY KEY, participant INTEGER NOT NULL REFERENCES participants,
    source TEXT NOT NULL, picture INTEGER NOT NULL, duration_ms INTEGER NOT NULL,
    judged_real INTEGER, measured_ms REAL, response_ms REAL, answered TEXT
);
INSERT INTO participants VALUES (1, 'first', 66), (2, 'second', 66);
"""


def stored(answers):
    """As version 0.3 wrote them. Each is of a participant, a duration, its length and a verdict."""
    sources = [{"name": name, "pictures": 6} for name in ("real", "@gan")]
    with closing(sqlite3.connect("study.sqlite")) as db, db:
        db.executescript(RELEASED_SCHEMA)
        design = {"format_version": 1, "size": "16x16", "sources": sources}
        db.execute("INSERT INTO design VALUES (?)", [json.dumps(design)])
        db.executemany(
            "INSERT INTO trials VALUES (?, ?, 'real', 0, ?, ?, ?, 400, '2026-01-01 10:00:00')",
            [(key, who, ms, real, took) for key, (who, ms, took, real) in enumerate(answers)],
        )


def table(name):
    return list(csv.DictReader(Path(name).read_text("utf-8").splitlines()))


def test_what_was_not_measured_is_empty_in_the_table_and_absent_from_the_chart(monkeypatch):
    stored([(1, 50, 50, 1), (2, 50, 50, 0), (1, 75, 900, 1), (1, 100, 100, 1)])
    figures = []
    monkeypatch.setattr(chart, "save", lambda figure, path: figures.append(figure))
    results.plot(".")
    rows = table("results.csv")
    assert [row["source"] for row in rows] == ["real"] * 11 + ["'@gan"] * 11
    columns = "share_real", "std_between_people", "people", "mistimed"
    assert [[row[column][:4] for column in columns] for row in rows[:4]] == [
        ["0.5", "0.70", "2", "0"],
        ["", "", "0", "1"],
        ["1.0", "", "1", "0"],
        ["", "", "0", "0"],
    ]
    assert len(table("answers.csv")) == 4

    axes = figures[0].axes[0]
    line, hollow = axes.lines[:2]
    np.testing.assert_equal(line.get_ydata()[:4], [0.5, np.nan, 1, np.nan])
    np.testing.assert_equal(hollow.get_ydata()[:3], [np.nan, 1, np.nan])
    assert hollow.get_markerfacecolor() == "white"
    (bar,) = axes.collections[0].get_segments()
    np.testing.assert_allclose(bar[:, 1], [0.5 - 0.5**0.5, 0.5 + 0.5**0.5])

    progress, trial = Store(Path()).next_trial("first")
    assert progress == (3, 3 + 5 + 6)  # with the pictures that this person has not seen
    assert trial


def test_all_files_are_written_when_every_answer_is_mistimed():
    stored([(1, 50, 900, 1)])
    assert all(path.stat().st_size for path in results.plot("."))
    assert [row["on_time"] for row in table("answers.csv")] == ["0"]
    assert {row["share_real"] for row in table("results.csv")} == {""}


def test_every_name_is_whole_and_no_label_touches_another():
    names = ["real", "_first", "$x^{$", "W" * 200, "猫", "犬", *(f"run {n}" for n in range(12))]
    with warnings.catch_warnings(action="error"):  # of a missing glyph, or a layout that failed
        figure = chart.draw(results.summarise([], names), "12,345 answers from 123 participants")
        chart.save(figure, Path("chart.png"))
    axes, legend = figure.axes[0], figure.legends[0]
    labels = [text.get_text().replace("\n", "") for text in legend.get_texts()]
    assert labels[:4] == names[:4]
    assert len(set(labels)) == len(names)
    assert len({(line.get_color(), line.get_marker()) for line in legend.get_lines()}) == len(names)
    parts = [axes.title, axes.xaxis.label, *axes.get_xticklabels(), *legend.get_texts()]
    boxes = [part.get_window_extent() for part in parts]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert axes.bbox.height > 3 * figure.dpi

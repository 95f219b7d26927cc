"""A study's one file: its sources, its participants and every trial, in SQLite."""

import json
import secrets
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

from octavegan.errors import InputError
from octavegan.storage.tensor_files import FORMAT_VERSION, check_version
from octavegan.study.schedule import Progress, Schedule
from octavegan.utils.files import atomic_write

FILE = "study.sqlite"
RESULTS = ("results.png", "results.csv", "answers.csv")  # which `plot` writes beside it
REAL = "real"

SCHEMA = """
CREATE TABLE IF NOT EXISTS design (json TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS participants (
    number INTEGER PRIMARY KEY, key TEXT UNIQUE NOT NULL, trials INTEGER NOT NULL
);
CREATE TABLE IF NOT EXISTS trials (
    key TEXT PRIMARY KEY, participant INTEGER NOT NULL REFERENCES participants,
    source TEXT NOT NULL, picture INTEGER NOT NULL, duration_ms INTEGER NOT NULL,
    judged_real INTEGER, measured_ms REAL, response_ms REAL, answered TEXT
);
CREATE INDEX IF NOT EXISTS trials_by_participant ON trials (participant);
"""


class Trial(NamedTuple):
    key: str  # random, and all that the browser learns of the picture
    duration_ms: int


class Store:
    """Each call has its own connection and transaction, so any thread may make it."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE
        if not self.path.is_file():
            raise InputError(f"{folder} holds no study. Give the --out of `octavegan study serve`.")
        try:
            with self._transaction() as db:
                self.design: dict[str, Any] = json.loads(
                    db.execute("SELECT * FROM design").fetchone()[0]
                )
        except (sqlite3.DatabaseError, TypeError) as error:
            raise InputError(
                f"Cannot read {self.path} ({error}). Restore it from a copy."
            ) from None
        check_version(self.path, self.design.get("format_version"))
        self.pools: dict[str, int] = {s["name"]: s["pictures"] for s in self.design["sources"]}

    @classmethod
    def begin(cls, folder: Path, design: Mapping[str, Any]) -> Self:
        """Starts the study, or goes on with the same one."""
        design = {"format_version": FORMAT_VERSION, **design}
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / FILE).exists():
            if taken := [name for name in RESULTS if (folder / name).exists()]:
                raise InputError(f"{folder / taken[0]} would be lost. Choose another --out.")
            with (
                atomic_write(folder / FILE) as scratch,
                closing(sqlite3.connect(scratch)) as db,
                db,
            ):
                db.executescript(f"DROP TABLE IF EXISTS design; {SCHEMA}")
                db.execute("INSERT INTO design VALUES (?)", [json.dumps(design)])
        store = cls(folder)
        if store.design != design:
            raise InputError(
                f"{folder} holds a study of other models or images, and the answers would be "
                "mixed up. Give the same ones, or choose another --out."
            )
        return store

    def join(self, trials: int) -> str:
        key = secrets.token_hex(16)
        with self._transaction() as db:
            db.execute("INSERT INTO participants (key, trials) VALUES (?, ?)", [key, trials])
        return key

    def progress(self, participant: str) -> Progress:
        with self._transaction() as db:
            return self._schedule(db, participant).progress()

    def next_trial(self, participant: str) -> tuple[Progress, Trial | None]:
        """Always a new one, so that reloading the page gives no second look at a picture."""
        with self._transaction() as db:
            db.execute("BEGIN IMMEDIATE")  # two tabs must not be given one picture
            schedule = self._schedule(db, participant)
            if (progress := schedule.progress()).done >= progress.total:
                return progress, None
            source, picture, duration = schedule.draw()
            key = secrets.token_hex(16)
            db.execute(
                "INSERT INTO trials (key, participant, source, picture, duration_ms) "
                "VALUES (?, ?, ?, ?, ?)",
                [key, schedule.participant, source, picture, duration],
            )
        return progress, Trial(key, duration)

    def _schedule(self, db: sqlite3.Connection, participant: str) -> Schedule:
        query = "SELECT number, trials FROM participants WHERE key = ?"
        if not (found := db.execute(query, [participant]).fetchone()):
            raise KeyError(participant)
        past = db.execute("SELECT * FROM trials WHERE participant = ?", [found["number"]])
        return Schedule(self.pools, found["number"], found["trials"], list(map(dict, past)))

    def picture_of(self, trial: str) -> tuple[str, int]:
        with self._transaction() as db:
            query = "SELECT source, picture FROM trials WHERE key = ? AND answered IS NULL"
            if not (found := db.execute(query, [trial]).fetchone()):
                raise KeyError(trial)
        return found["source"], found["picture"]

    def answer(self, trial: str, real: bool, measured_ms: float, response_ms: float) -> None:
        """The first answer stands, so a browser may safely send one again.

        A tab that was left open adds none once its participant has given them all.
        """
        with self._transaction() as db:
            if not db.execute("SELECT 1 FROM trials WHERE key = ?", [trial]).fetchone():
                raise KeyError(trial)
            db.execute(
                "UPDATE trials SET judged_real = ?, measured_ms = ?, response_ms = ?, "
                "answered = datetime('now') WHERE key = ? AND answered IS NULL AND "
                "(SELECT count(answered) FROM trials t WHERE t.participant = trials.participant) "
                "< (SELECT trials FROM participants WHERE number = participant)",
                [real, measured_ms, response_ms, trial],
            )

    def answers(self) -> list[dict[str, Any]]:
        query = (
            "SELECT participant, source, picture, duration_ms, measured_ms, judged_real, "
            "response_ms, answered FROM trials WHERE answered IS NOT NULL ORDER BY rowid"
        )
        with self._transaction() as db:
            return list(map(dict, db.execute(query)))

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.path, timeout=30)) as db, db:
            db.row_factory = sqlite3.Row
            yield db

"""report.html: one page that stands alone, rebuilt from the run's own files."""

import base64
import io
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from octavegan.config import flatten
from octavegan.storage.run_dir import Run
from octavegan.training.reporting.charts import Chart, chart, evenly
from octavegan.training.reporting.log import grids, read_lines
from octavegan.utils import console
from octavegan.utils.files import printable, write_text

FRAMES, FRAME_SIDE = 16, 1040
MOST_SKIPPED = 500
LEAST_SECONDS, TIME_SHARE = 15.0, 0.005  # between updates, and spent on them

SCORE_CHARTS = [
    ("Quick score", "Distance from your pictures. Lower is better.", ("quick_score",)),
    ("Variety", "1 is as varied as your pictures, and near 0 is a collapse.", ("variety",)),
    ("Task accuracy", "The critic's answers to the self-supervised tasks.", ("accuracy/",)),
]
TRAINING_CHARTS = [
    ("Losses", "They show a fight, and do not measure quality.", ("loss/",)),
    ("The critic's scores", "Of reals and of fakes.", ("score/",)),
    ("Speed", "Images per second.", ("images_per_second",)),
]

_TEMPLATES = Environment(
    loader=PackageLoader("octavegan.training.reporting", "."),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=lambda value: printable(value) if isinstance(value, str) else value,
    trim_blocks=True,
)


@dataclass(kw_only=True)
class Report:
    run: Run
    settings: Mapping[str, Any]
    data: Sequence[str]  # lines that describe the images
    skipped: Sequence[Mapping[str, str]]
    _frames: dict[Path, str] = field(default_factory=dict)
    _next: float = 0.0

    def update(self, share: float, notices: Sequence[str]) -> None:
        """Rewrites the page if it is time to."""
        if time.monotonic() >= self._next:
            self.write("Training", share, notices)

    def write(self, state: str, share: float, notices: Sequence[str]) -> None:
        began, lines = time.monotonic(), read_lines(self.run)
        shown = evenly(grids(self.run), FRAMES)
        self._frames = {path: self._frames.get(path) or _inlined(path) for _, path in shown}
        last = {name: value for line in lines for name, value in line.items()}
        page = _TEMPLATES.get_template("report.html").render(
            name=self.run.path.resolve().name,
            state=state,
            share=share,
            notices=notices,
            last=last,
            duration=console.duration(last.get("seconds", 0)),
            best=self.run.best_record().get("images"),
            frames=[(images, self._frames[path]) for images, path in shown if self._frames[path]],
            sections={
                "Scores": _charts(lines, SCORE_CHARTS) + _parzen_charts(lines),
                "Training": _charts(lines, TRAINING_CHARTS),
            },
            settings={k: v for k, v in flatten(self.settings).items() if v is not None},
            data=self.data,
            skipped=self.skipped[:MOST_SKIPPED],
            unlisted=max(len(self.skipped) - MOST_SKIPPED, 0),
        )
        write_text(self.run.report, page)
        self._next = began + max(LEAST_SECONDS, (time.monotonic() - began) / TIME_SHARE)


def _inlined(path: Path) -> str:
    """Empty for a grid that the user has since removed or damaged."""
    with suppress(OSError), Image.open(path) as image:
        image.thumbnail((FRAME_SIDE, FRAME_SIDE))
        image.save(encoded := io.BytesIO(), "WEBP", quality=92, method=0)
        return "data:image/webp;base64," + base64.b64encode(encoded.getvalue()).decode()
    return ""


def _charts(
    lines: Sequence[dict[str, Any]], wanted: Sequence[tuple[str, str, tuple[str, ...]]]
) -> list[Chart]:
    charts = []
    for title, hint, prefixes in wanted:
        series: dict[str, list[tuple[float, float]]] = {}
        for line in lines:
            for name in line:
                if name.startswith(prefixes):
                    series.setdefault(name, []).append((line["seconds"], line[name]))
        charts += [chart(title, hint, series)] if series else []
    return charts


def _parzen_charts(lines: Sequence[dict[str, Any]]) -> list[Chart]:
    """One per level, since their scales differ."""
    charts, hint = [], "Of held-out images, in nats. Higher is better."
    for stage in dict.fromkeys(line["stage"] for line in lines):
        own = [line for line in lines if line["stage"] == stage]
        charts += _charts(own, [(f"Parzen likelihood at {stage}", hint, ("parzen",))])
    return charts

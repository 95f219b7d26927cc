"""The runs' scores as means and spreads over seeds, gathered with the verdicts."""

import json
import statistics
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from itertools import takewhile
from pathlib import Path
from typing import Any

import torch

from octavegan.experiments import claims, plots, tables
from octavegan.experiments.budget import Scale
from octavegan.experiments.design import Experiment, Request
from octavegan.storage.tensor_files import FORMAT_VERSION
from octavegan.utils.files import write_text

Outcomes = dict[tuple[str, int], dict[str, Any]]  # by row and seed


def gathered(
    design: Experiment, request: Request, scale: Scale, outcomes: Outcomes, notes: Sequence[str]
) -> dict[str, Any]:
    outcomes, first = deepcopy(outcomes), design.rows[0].name
    for (name, seed), outcome in outcomes.items():
        if "curve" in outcome and name != first:
            outcomes[first, seed]["scores"] |= speed_ups(outcomes[first, seed], outcome)
    rows = {}
    for row in design.rows:
        if runs := [outcomes[key] for key in sorted(outcomes) if key[0] == row.name]:
            values = {name: _values(runs, name) for run in runs for name in run["scores"]}
            rows[row.name] = {
                "label": row.label,
                "mean": {name: statistics.fmean(v) for name, v in values.items()},
                "std": {name: statistics.stdev(v) if v[1:] else None for name, v in values.items()},
                "runs": runs,
            }
    return {
        "format_version": FORMAT_VERSION,
        "experiment": request.name,
        "request": request.model_dump(),
        "scale": scale.model_dump(),
        "small_settings": design.small_changes if request.small else {},
        "torch": str(torch.__version__),
        "rows": rows,
        "claims": [tested for claim in design.claims if (tested := claims.tested(claim, rows))],
        "notes": [*notes, *_mishaps(rows)],
    }


def speed_ups(growing: Mapping[str, Any], fixed: Mapping[str, Any]) -> dict[str, float]:
    """A run has converged once its SWD stays as low as the worse of the two ends."""
    if not (growing["last_stage_began"] and fixed["seconds"]):
        return {}
    ends = [run["curve"][-1]["swd"] for run in (growing, fixed)]
    soon, late = (
        min(p["seconds"] for p in takewhile(lambda p: p["swd"] <= max(ends), run["curve"][::-1]))
        for run in (growing, fixed)
    )
    rates = [point["images"] / point["seconds"] for point in (growing["last_stage_began"], fixed)]
    # A run that ends worse was not sooner to anything, however early it stopped improving.
    to_quality = late / soon if ends[0] <= ends[1] else min(late / soon, 1)
    return {"speed_up_to_quality": to_quality, "speed_up_in_images": rates[0] / rates[1]}


def _mishaps(rows: Mapping[str, Any]) -> Iterator[str]:
    for row in rows.values():
        for run in row["runs"]:
            if run.get("diverged"):
                yield f"{row['label']}, seed {run['seed']}, diverged; its last sound model counts."
            elif run.get("rolled_back"):
                yield f"{row['label']}, seed {run['seed']}, went back and lowered its rate."
    if len(set(map(claims.reals_of, rows.values()))) > 1:
        yield "The rows did not all have the same images, so some claims are left out."


def _values(runs: Sequence[Mapping[str, Any]], name: str) -> list[float]:
    return [run["scores"][name] for run in runs if name in run["scores"]]


def write(folder: Path, design: Experiment, found: Mapping[str, Any]) -> None:
    write_text(folder / "results.json", json.dumps(found, indent=2))
    write_text(folder / "table.md", tables.markdown(design, found))
    plots.scores(folder / "scores.png", found, tables.columns(found["rows"]))
    if design.snapshots:
        plots.convergence(folder / "convergence.png", found)

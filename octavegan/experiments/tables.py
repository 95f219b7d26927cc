"""An experiment's results as Markdown."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from octavegan.experiments.design import Experiment


def columns(found: Mapping[str, Any]) -> list[str]:
    """The scores of the models themselves."""
    names = dict.fromkeys(name for row in found["rows"].values() for name in row["mean"])
    return [n for n in names if not (n.endswith(("_std", "_real")) or n.startswith("swd_floor"))]


def markdown(design: Experiment, found: Mapping[str, Any]) -> str:
    rows, names = list(found["rows"].values()), columns(found)
    runs = [run for row in rows for run in row["runs"]]
    protocol, seeds = runs[0]["protocol"], sorted({run["seed"] for run in runs})
    scores = [
        [row["label"], _mean(row, "images", ","), _mean(row, "seconds", "")]
        + [_spread(row["mean"].get(name), row["std"].get(name)) for name in names]
        for row in rows
    ]
    of_reals = [
        n.replace("swd", "swd_floor") if n.startswith("swd") else f"{n}_real" for n in names
    ]
    if any(floors := [_spread(rows[0]["mean"].get(name), None) for name in of_reals]):
        scores.append(["Real images", "", "", *floors])
    claims = [
        [c["claim"], c["score"], " against ".join(map(_number, c["means"])), c["verdict"]]
        for c in found["claims"]
    ]
    changes = found["small_settings"] | found["request"]["settings"]
    features = protocol.get("features", {}).get("network")
    parts = [
        f"# {design.title}",
        _table(["Row", "Images", "Seconds", *names], scores),
        f"Mean ± standard deviation over the seeds {', '.join(map(str, seeds))}. "
        f"{protocol['samples']['count']:,} samples against {protocol['reals']['count']:,} reals, "
        f"{'x'.join(map(str, protocol['size']))} pixels"
        f"{f', through {features}' if features else ''}. "
        f"Trained on {' and '.join(sorted({run['device'] for run in runs}))}.",
        _table(["Claim", "Score", "Means", "Verdict"], claims) if claims else "",
        "A verdict needs two seeds or more, and p < 0.05 in a one-sided t-test over them.",
        "Changed from the paper:" * bool(changes),
        "\n".join(f"    {name} = {value!r}" for name, value in changes.items()),
        *found["notes"],
    ]
    if design.for_study:
        models = [f"models/{name}-seed{seeds[0]}.safetensors" for name in found["rows"]]
        parts += ["For the human study, in this folder:"]
        parts += [f"    octavegan study serve {shlex.join(models)} --real DATA --out study"]
    return "\n\n".join(filter(None, parts)) + "\n"


def _mean(row: Mapping[str, Any], key: str, style: str) -> str:
    return format(round(sum(run[key] for run in row["runs"]) / len(row["runs"])), style)


def _number(value: float, digits: int = 3) -> str:
    return f"{value:.0f}" if abs(value) >= 10**digits - 0.5 else f"{value:.{digits}g}"


def _spread(mean: float | None, std: float | None) -> str:
    if mean is None:
        return ""
    return _number(mean) + ("" if std is None else f" ± {_number(std, 2)}")


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |".replace("*", r"\*") for cells in lines)

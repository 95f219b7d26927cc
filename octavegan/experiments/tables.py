"""An experiment's results as Markdown."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from octavegan.evaluation import names
from octavegan.experiments import claims
from octavegan.experiments.design import Experiment

METHOD = (
    "A gain is the mean over seeds of how much better the claim's first row scored than its second "
    "with the same seed. A verdict needs a 95% confidence interval that lies on one side of zero. "
    "Each row's last model is scored, and the half-life of its average is capped by "
    "method.ema_ramp."
)


def columns(rows: Mapping[str, Any]) -> list[str]:
    """The scores of the models themselves."""
    found = dict.fromkeys(name for row in rows.values() for name in row["mean"])
    return [name for name in found if not names.is_auxiliary(name)]


def markdown(design: Experiment, found: Mapping[str, Any]) -> str:
    rows = found["rows"]
    runs = [run for row in rows.values() for run in row["runs"]]
    seeds = sorted({run["seed"] for run in runs})
    parts = [
        f"# {design.title}",
        _scores(rows),
        f"Mean ± standard deviation over the seeds {', '.join(map(str, seeds))}, at "
        f"{'x'.join(map(str, runs[0]['protocol']['size']))} pixels, trained on "
        f"{' and '.join(sorted({run['device'] for run in runs}))}.",
        _table(
            ["Claim", "Score", "Means", "Gain", "95% interval", "Verdict"],
            map(_claim, found["claims"]),
        ),
        METHOD,
        *found["notes"],
        "Scoring:",
        _verbatim(_protocols(runs)),
    ]
    if changes := found["small_settings"] | found["request"]["settings"]:
        parts += ["Changed from the paper:", _verbatim(changes)]
    if design.for_study:
        trained = [row.name for row in design.rows if row.length and row.name in rows]
        models = " ".join(f"models/{name}-seed{seeds[0]}.safetensors" for name in trained)
        parts += ["For the human study, in this folder:"]
        parts += [f"    octavegan study serve {models} --real DATA --out study"]
    return "\n\n".join(parts) + "\n"


def _claim(claim: Mapping[str, Any]) -> list[str]:
    verdict, interval = claim["verdict"], claim["interval"] or ()
    if interval and verdict == claims.OPEN:
        verdict += f"; no gain above {_number(interval[1], 2)}"
    return [
        claim["claim"],
        claim["score"],
        " against ".join(map(_number, claim["means"])),
        _number(claim["gain"]),
        " to ".join(map(_number, interval)),
        verdict,
    ]


def _scores(rows: Mapping[str, Any]) -> str:
    shown, first = columns(rows), next(iter(rows.values()))
    lines = [
        [row["label"], _mean(row, "images", ","), _mean(row, "seconds", "")]
        + [_spread(row["mean"].get(name), row["std"].get(name)) for name in shown]
        for row in rows.values()
    ]
    if any(floors := [_spread(first["mean"].get(names.of_reals(name)), None) for name in shown]):
        lines.append(["Real images", "", "", *floors])
    return _table(["Row", "Images", "Seconds", *shown], lines)


def _protocols(runs: Sequence[Mapping[str, Any]]) -> dict[str, object]:
    """What all runs share. `results.json` has the rest, such as each Parzen window's width."""
    return {
        f"{metric}.{name}": value
        for run in runs
        for metric in ("swd", "msssim", "features", "parzen")
        for name, value in run["protocol"].get(metric, {}).items()
        if not isinstance(value, list)
    }


def _verbatim(values: Mapping[str, object]) -> str:
    return "\n".join(f"    {name} = {value!r}" for name, value in values.items())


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

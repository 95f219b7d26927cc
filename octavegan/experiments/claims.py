"""Judges a claim by its gain, paired seed by seed, and that gain's 95% confidence interval."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from scipy import stats

from octavegan.evaluation import names
from octavegan.experiments.design import Claim

HELD, FAILED, OPEN = "held", "did not hold", "cannot tell"
CONFIDENCE = 0.95


def judged(gains: Sequence[float]) -> dict[str, Any]:
    """A paired t-test. `p` is one-sided, in the direction of the mean gain."""
    mean = statistics.fmean(gains)
    found = {"gain": mean, "seeds": len(gains), "interval": None, "p": None, "verdict": OPEN}
    if len(set(gains)) < 2:  # nothing shows their spread
        return found
    test = stats.ttest_1samp(gains, 0)
    low, high = map(float, test.confidence_interval(CONFIDENCE))
    verdict = HELD if low > 0 else FAILED if high < 0 else OPEN
    return found | {"interval": [low, high], "p": float(test.pvalue) / 2, "verdict": verdict}


def tested(claim: Claim, rows: Mapping[str, Any]) -> dict[str, Any] | None:
    """None if no seed has both scores, or the two rows had different images."""
    name, better = _by_seed(rows.get(claim.better), claim.score)
    if isinstance(claim.worse, str):
        worse = _by_seed(rows.get(claim.worse), claim.worse_score or claim.score)[1]
        if better and worse and reals_of(rows[claim.worse]) != reals_of(rows[claim.better]):
            return None
    else:
        worse = dict.fromkeys(better, claim.worse)
    if not (seeds := sorted(better.keys() & worse.keys())):
        return None
    sign = 1 if names.higher_is_better(name) else -1
    means = [statistics.fmean(side[seed] for seed in seeds) for side in (better, worse)]
    gains = [sign * (better[seed] - worse[seed]) for seed in seeds]
    return {"claim": claim.text, "score": name, "means": means} | judged(gains)


def reals_of(row: Mapping[str, Any]) -> str:
    return row["runs"][0]["protocol"]["reals"]["digest"]


def _by_seed(row: Mapping[str, Any] | None, score: str) -> tuple[str, dict[int, float]]:
    """The score's name in this row, which may tell its network, and its values."""
    for name in row["mean"] if row else ():
        if row and not names.is_auxiliary(name) and names.without_network(name) == score:
            runs = [run for run in row["runs"] if name in run["scores"]]
            return name, {run["seed"]: run["scores"][name] for run in runs}
    return "", {}

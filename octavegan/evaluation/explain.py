"""Scores in plain words, each beside what the real images get under the same test."""

from collections.abc import Sequence
from statistics import fmean, variance
from typing import NamedTuple

from torch import Tensor

from octavegan.metrics.distributions import precision_recall

FEWEST = 32  # images or pairs a side. With fewer, blur passes for real and noise for a finding.
SURE = 3.0  # standard errors
GOOD, FAIR = 0.75, 0.3  # of what the reals get


class BesideReals(NamedTuple):
    """Of samples against half of the reals, and of the other half against it."""

    precision: float
    recall: float
    of_reals: float  # the halves' precision and recall swap with their places, so one mean serves

    @classmethod
    def of(cls, fakes: Tensor, reals: Tensor) -> "BesideReals | None":
        """From features in random order. All are cut to one count, on which scores depend."""
        if (count := min(len(fakes), len(reals) // 2)) < FEWEST:
            return None
        halves = reals[:count], reals[count : 2 * count]
        precisions, recalls = zip(
            *(precision_recall(fakes[:count], h) for h in halves), strict=True
        )
        return cls(fmean(precisions), fmean(recalls), fmean(precision_recall(*halves)))

    @property
    def is_good(self) -> bool:
        return min(self.precision, self.recall) >= GOOD * self.of_reals

    def lines(self, network: str) -> list[str]:
        likeness, variety = self._word(self.precision), self._word(self.recall)
        reals = f"real images get {self.of_reals:.0%}"
        return [
            f"Likeness: {likeness} samples pass for your images with {network} "
            f"(precision {self.precision:.0%}; {reals}).",
            f"Variety: {variety} of your images have samples like them "
            f"(recall {self.recall:.0%}; {reals}).",
        ]

    def _word(self, score: float) -> str:
        share = score / max(self.of_reals, 1e-9)
        return "most" if share >= GOOD else "some" if share >= FAIR else "few"


def texture(distance: float, floor: float, name: str) -> str:
    ratio = distance / max(floor, 1e-9)
    how = "near to" if ratio < 1.75 else "unlike" if ratio < 3 else "far from"
    return (
        f"Texture: the samples' is {how} your images' "
        f"({name} {distance:.3g}; real images get {floor:.3g}). This does not judge shapes."
    )


def similarity(of_samples: Sequence[float], of_reals: Sequence[float]) -> str:
    """From each pair's MS-SSIM."""
    found, usual = fmean(of_samples), fmean(of_reals)
    error = sum(variance(pairs) / len(pairs) for pairs in (of_samples, of_reals)) ** 0.5
    how = "not clearly more or less alike"
    if abs(found - usual) > max(SURE * error, 0.02):
        how = "more alike" if found > usual else "less alike"
    return (
        f"Similarity: samples are {how} than real images are "
        f"(MS-SSIM {found:.2f}; real images get {usual:.2f})."
    )

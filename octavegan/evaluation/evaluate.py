"""Chooses the metrics that were asked for or that apply, and gathers their scores."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from octavegan.config import parse_size
from octavegan.core.latent import MAX_SEED
from octavegan.errors import InputError, require_range, unknown
from octavegan.evaluation import names
from octavegan.evaluation.scores import STANDARD_COUNT, Scorer
from octavegan.evaluation.sources import ModelSource, Pair, open_pair
from octavegan.methods.lapgan.sampler import LAPGANSampler
from octavegan.metrics import msssim, swd
from octavegan.metrics.features import KINDS, STANDARD, FeatureExtractor, kind_of
from octavegan.utils import html
from octavegan.utils.arguments import checked
from octavegan.utils.devices import describe, pick_device
from octavegan.utils.files import AnyPath

THROUGH_FEATURES = {"fd", "is", "kid", "precision", "recall"}
METRICS = ("swd", "msssim", "fid", "is", "kid", "precision", "recall", "parzen")
SPELLINGS = {"fid": "fd", "ms_ssim": "msssim", "pr": "precision", "parzen_multiscale": "parzen"}
LEAST_SIDES = {"swd": swd.PATCH_SIDE, "msssim": msssim.MIN_SIDE}
CPU_COUNT, MAX_COUNT, MAX_PARZEN_SAMPLES = 2000, 500_000, 10_000


class Evaluation(dict[str, Any]):
    """What `evaluate --json` prints."""

    @property
    def scores(self) -> dict[str, float]:
        return self["scores"]

    @property
    def protocol(self) -> dict[str, Any]:
        return self["protocol"]

    def _repr_html_(self) -> str:
        return html.pre(self.as_text())

    def as_text(self) -> str:
        lines, width = [], max(map(len, self.scores))
        for name, value in self.scores.items():
            score, slash, class_name = name.partition("/")
            if names.is_auxiliary(score):
                continue
            std, floor = (
                self.scores.get(beside + slash + class_name)
                for beside in (f"{score}_std", names.of_reals(score))
            )
            beside = f"± {std:.4g}" if std is not None else ""
            beside = f"reals: {floor:.4g}" if floor is not None else beside
            better = "higher" if names.higher_is_better(score) else "lower"
            better = "near the reals'" if score == "msssim" else better
            lines.append(f"{name:{width}} {value:11.6g}  {beside:16} {better} is better")
        lines += ["", *self.protocol["verdict"], ""]
        for name, entry in self.protocol.items():
            if isinstance(entry, dict):
                entry = ", ".join(f"{key} {part}" for key, part in entry.items())
            if name not in ("notes", "verdict"):
                lines.append(f"{name}: {entry}")
        return "\n".join([*lines, *(f"Note: {note}" for note in self.protocol["notes"])])


@checked
def evaluate(
    model: object,
    data: object,
    *,
    metrics: str | Iterable[str] | None = None,
    count: int | None = None,
    reals: int | None = None,
    size: int | str | tuple[int, int] | None = None,
    features: str | None = None,
    weights: AnyPath | None = None,
    precision: str = "fp32",
    parzen_samples: int = 1000,
    per_class: bool = False,
    seed: int = 0,
    device: str = "auto",
    settings: Mapping[str, object] | None = None,
) -> Evaluation:
    """Scores a model, or a set of images, against the real images `data`.

    At most `count` samples meet at most `reals` real images, which by default is as many.
    With `per_class`, each class also meets its own reals, in scores such as `swd/cat`.
    `settings` say how to read them, such as `{"data.split": "test"}`.
    """
    chosen_device = pick_device(device)
    wanted, features = _parse_metrics(metrics, features)
    count = default_count(chosen_device) if count is None else count
    reals = count if reals is None else reals
    require_range("--count", count, 2, MAX_COUNT)
    require_range("--reals", reals, 2, MAX_COUNT)
    require_range("--parzen-samples", parzen_samples, 1, MAX_PARZEN_SAMPLES)
    require_range("--seed", seed, 0, MAX_SEED)
    asked_size, network = None if size is None else parse_size(size), None
    if wanted is None or wanted & THROUGH_FEATURES:  # before any slow work
        network = FeatureExtractor(features, weights, chosen_device, precision)

    pair = open_pair(model, data, asked_size, chosen_device, seed, settings)
    wanted = _applicable(wanted, pair, features)

    def scored(pair: Pair, count: int, reals: int, metrics: set[str]) -> Scorer:
        count, reals = int(min(count, pair.fakes.available)), int(min(reals, pair.reals.available))
        scorer = Scorer(pair=pair, count=count, real_count=reals, seed=seed, device=chosen_device)
        if "swd" in metrics:
            scorer.swd()
        if "msssim" in metrics:
            scorer.msssim()
        if network:
            scorer.feature_metrics(network, metrics & THROUGH_FEATURES)
        if "parzen" in metrics:
            scorer.parzen(parzen_samples)
        return scorer

    classes = _by_class(pair) if per_class else {}
    scorer = scored(pair, count, reals, wanted)
    for name, own in classes.items():
        if not own or min(own.fakes.available, own.reals.available) < 2:
            scorer.notes.append(f"The class {name} has under two images on a side, and no scores.")
        elif wanted - {"parzen"}:
            share = max(count // len(classes), 2)
            scorer.add_class(name, scored(own, share, reals, wanted - {"parzen"}))
    protocol = {
        "samples": pair.fakes.describe() | {"count": scorer.count},
        "reals": pair.reals.describe() | {"count": scorer.real_count},
        "size": list(pair.fakes.size),
        "seed": seed,
        "device": describe(chosen_device),
    }
    return Evaluation(
        scores=scorer.scores,
        protocol=protocol | scorer.protocol | {"notes": scorer.notes, "verdict": scorer.verdict},
    )


def _by_class(pair: Pair) -> dict[str, Pair | None]:
    """None for a class that only one side has."""
    if not (shared := [name for name in pair.fakes.classes if name in pair.reals.classes]):
        raise InputError(
            f"--per-class needs classes that both sides have, and these have {pair.fakes.classes} "
            f"and {pair.reals.classes}. Give data with the same labels."
        )
    pairs = {name: Pair(pair.fakes.of_class(name), pair.reals.of_class(name)) for name in shared}
    return {name: pairs.get(name) for name in (*pair.fakes.classes, *pair.reals.classes)}


def default_count(device: torch.device) -> int:
    return STANDARD_COUNT if device.type == "cuda" else CPU_COUNT


def _parse_metrics(
    metrics: str | Iterable[str] | None, features: str | None
) -> tuple[set[str] | None, str]:
    """A score's full name, such as `fd_dinov2`, also chooses its network."""
    networks = {features.strip().lower().replace("_", "-")} if features else set()
    wanted = set()
    for typed in metrics.split(",") if isinstance(metrics, str) else metrics or ():
        name = str(typed).strip().lower().replace("-", "_")
        head, _, tail = name.partition("_")
        if tail.replace("_", "-") in KINDS:
            name = head
            networks.add(tail.replace("_", "-"))
        if (name := SPELLINGS.get(name, name)) and name not in {*METRICS, "fd"}:
            raise unknown("metric", str(typed), METRICS)
        wanted |= {name} - {""}
    if metrics is not None and not wanted:
        raise InputError(f"No metric is named. Choose from: {', '.join(METRICS)}.")
    if len(networks) > 1:
        raise InputError(f"One call uses one network. Keep one of: {', '.join(sorted(networks))}.")
    network = networks.pop() if networks else STANDARD
    if not kind_of(network).classifies and "is" in wanted:
        raise InputError(f"{network} has no classifier, which IS needs. Drop `is` from --metrics.")
    return wanted or None, network


def _applicable(wanted: set[str] | None, pair: Pair, features: str) -> set[str]:
    size = pair.fakes.size
    if min(pair.fakes.available, pair.reals.available) < 2:
        raise InputError("One image has no distribution to score. Give at least two on each side.")
    too_small = {name for name, least in LEAST_SIDES.items() if min(size) < least}
    if wanted is None:
        lapgan = isinstance(pair.fakes, ModelSource) and isinstance(pair.fakes.model, LAPGANSampler)
        excluded = too_small | (set() if kind_of(features).classifies else {"is"})
        return ({*LEAST_SIDES, *THROUGH_FEATURES} - excluded) | ({"parzen"} if lapgan else set())
    if name := min(wanted & too_small, default=None):
        raise InputError(
            f"{name} needs at least {LEAST_SIDES[name]} pixels a side, and these pictures are "
            f"{size}. Drop it from --metrics."
        )
    return wanted

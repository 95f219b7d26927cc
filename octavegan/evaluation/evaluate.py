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

    def as_text(self) -> str:
        lines, width = [], max(map(len, self.scores))
        for name, value in self.scores.items():
            if names.is_auxiliary(name):
                continue
            floor = names.of_reals(name)
            std = f"± {self.scores[f'{name}_std']:.4g}" if f"{name}_std" in self.scores else ""
            real = f"reals: {self.scores[floor]:.4g}" if floor in self.scores else ""
            better = "higher" if names.higher_is_better(name) else "lower"
            better = "near the reals'" if name == "msssim" else better
            lines.append(f"{name:{width}} {value:11.6g}  {std or real:16} {better} is better")
        details = {name: value for name, value in self.protocol.items() if name != "notes"}
        for name, value in details.items():
            parts = value.items() if isinstance(value, dict) else None
            lines.append(f"{name}: {', '.join(f'{k} {v}' for k, v in parts) if parts else value}")
        lines.insert(len(lines) - len(details), "")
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
    seed: int = 0,
    device: str = "auto",
    settings: Mapping[str, object] | None = None,
) -> Evaluation:
    """Scores a model, or a set of images, against the real images `data`.

    At most `count` samples meet at most `reals` real images, which by default is as many.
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
    scorer = Scorer(
        pair=pair,
        count=int(min(count, pair.fakes.available)),
        real_count=int(min(reals, pair.reals.available)),
        seed=seed,
        device=chosen_device,
    )
    if "swd" in wanted:
        scorer.swd()
    if "msssim" in wanted:
        scorer.msssim()
    if network:
        scorer.feature_metrics(network, wanted & THROUGH_FEATURES)
    if "parzen" in wanted:
        scorer.parzen(parzen_samples)
    protocol = {
        "samples": pair.fakes.describe() | {"count": scorer.count},
        "reals": pair.reals.describe() | {"count": scorer.real_count},
        "size": list(pair.fakes.size),
        "seed": seed,
        "device": describe(chosen_device),
    }
    return Evaluation(
        scores=scorer.scores, protocol=protocol | scorer.protocol | {"notes": scorer.notes}
    )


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

"""A few plain lines on a finished run, found in a few seconds and with no download."""

from pathlib import Path

import torch

from octavegan.core.sampler import Sampler
from octavegan.data.imageset import ImageSet
from octavegan.evaluation import explain
from octavegan.evaluation.explain import BesideReals
from octavegan.evaluation.nearest import search_copies
from octavegan.evaluation.sources import DatasetSource, ImageSource, Pair, model_pair
from octavegan.metrics.features import small_dinov2
from octavegan.metrics.quick import COLLAPSED_VARIETY, QuickStats
from octavegan.storage.run_dir import Run
from octavegan.utils.console import quoted

SECONDS = 4.0  # that it takes, about
SAMPLES, SEARCHED_SAMPLES, MOST_SEARCHED_REALS = 128, 200, 20_000
COPYING, NOISE = 0.05, 0.01  # of the samples, beyond the share of reals that copy each other
SEEN_ENOUGH = 100  # passes over the images


def verdict(
    run: Run, model: Sampler, dataset: ImageSet, images: int, minutes: float, dinov2: Path | None
) -> list[str]:
    """The run has seen so many `images` in so many `minutes`. `dinov2` are its weights."""
    total = len(dataset.pixels) - len(dataset.held_out)
    is_searched, folder = total <= MOST_SEARCHED_REALS, quoted(str(run.path))
    reals = DatasetSource(dataset).distinct(total if is_searched else 4 * SAMPLES)
    pair, count = model_pair(model, "", reals, seed=0), int(min(SAMPLES, reals.available // 2))
    look = f"Next: octavegan sample {folder}"
    if count < 2:
        return ["With so few different images, a model can only learn them by heart.", look]

    fakes, half, other = (
        QuickStats.of(source.batches(count, model.device, "Judging", start), model.size)
        for source, start in ((pair.fakes, 0), (reals, 0), (reals, count))
    )
    variety, beside = fakes.variety(half, count), None
    if count < explain.FEWEST:
        lines = [f"Likeness and variety take {2 * explain.FEWEST} different images to judge."]
    elif dinov2 and (beside := _beside_reals(pair, count, dinov2, model.device)):
        lines = beside.lines("DINOv2")
    else:
        lines = [
            explain.texture(fakes.distance(half), other.distance(half), "quick score"),
            f"Variety: samples differ from each other {variety:.0%} as much as your images do.",
        ]
    copies, copying = (
        False,
        "Copying: not checked in so large a set; `octavegan nearest` does that.",
    )
    if is_searched:
        copies, copying = _copying(pair, model.device)

    if variety < COLLAPSED_VARIETY:
        advice = "would hardly help: it has collapsed. Try another --seed, or a lower method.lr."
    elif copies:
        advice = "would make it copy more. Add images, or train for less."
    elif count < explain.FEWEST:
        advice = "may help, but also make it copy. More images would help more."
    elif images > SEEN_ENOUGH * total and beside and beside.is_good:
        advice = "would add little. More images would add more."
    else:
        advice = "would probably help."
        look += f", or octavegan resume {folder} --minutes {max(round(2 * minutes), 1)}"
    if copies and dataset.settings.source:
        look = f"Next: octavegan nearest {folder} {quoted(dataset.settings.source)}"
    return [*lines, copying, f"More minutes {advice}", look]


def _beside_reals(
    pair: Pair, count: int, weights: Path, device: torch.device
) -> BesideReals | None:
    network = small_dinov2(weights, device)

    def features(source: ImageSource, count: int) -> torch.Tensor:
        return torch.cat(list(map(network, source.batches(count, device, "Judging", batch=32))))

    return BesideReals.of(features(pair.fakes, count), features(pair.reals, 2 * count))


def _copying(pair: Pair, device: torch.device) -> tuple[bool, str]:
    found = search_copies(pair, SEARCHED_SAMPLES, None, device)
    excess = found.copying_rate - found.real_rate
    word = "it copies" if excess >= COPYING else "a little" if excess > NOISE else "no sign of it"
    rates = f"{found.copying_rate:.1%} of samples are near copies; real images get"
    return excess >= COPYING, f"Copying: {word} ({rates} {found.real_rate:.1%})."

"""Which images a run holds out: those that it, or the model that it starts from, held out first."""

from collections.abc import Mapping
from typing import Any

from octavegan import model_io
from octavegan.data import cache, holdout
from octavegan.data.holdout import HeldOut
from octavegan.data.imageset import ImageSet
from octavegan.errors import InputError
from octavegan.presets import RunConfig
from octavegan.utils import console


def for_new_run(dataset: ImageSet, config: RunConfig) -> tuple[ImageSet, HeldOut | None]:
    if not (config.start.model and config.data.holdout):
        return _recorded(holdout.chosen(dataset), unseen=True)
    spec, theirs = model_io.read(config.start.model)[0].pictures, dataset
    if spec.held_out and dataset.settings.source:  # its digests are of its own size
        theirs = cache.prepare(dataset.settings.with_overrides(spec.preparation()))
    names = {theirs.manifest.names[row] for row in holdout.found(theirs, spec.held_out)}
    rows = [row for row, name in enumerate(dataset.manifest.names) if name in names]
    if not rows:  # a model does not say which images it trained on
        return _recorded(holdout.chosen(dataset), unseen=False)
    return _recorded(_holding_again(dataset, rows), spec.held_out_is_unseen)


def for_resumed_run(
    dataset: ImageSet, config: RunConfig, identity: Mapping[str, Any]
) -> tuple[ImageSet, HeldOut | None]:
    """`identity` is what the checkpoint keeps of its data."""
    is_same = identity["digest"] == dataset.digest(config.data.classes)
    if "held_out" not in identity:  # the first checkpoints; equal data gives the same split
        if config.data.holdout and not is_same:
            console.say("This run did not record which images it held out, so it picks others.")
        inherited = config.start.model and not config.start.level
        return _recorded(holdout.chosen(dataset), unseen=is_same and not inherited)
    record = HeldOut.parse(identity["held_out"]) if identity["held_out"] else None
    if is_same:
        return holdout.holding(dataset, identity["held_out_rows"]), record
    if record and (rows := holdout.found(dataset, record)):
        return _recorded(_holding_again(dataset, rows), record.unseen)
    return _recorded(holdout.chosen(dataset), unseen=False)


def _holding_again(dataset: ImageSet, rows: list[int]) -> ImageSet:
    held = holdout.with_duplicates(dataset, rows)
    if len(held) == len(dataset.pixels):
        raise InputError(
            "All of these images are held out of this model's training. "
            "To train on them, use `train --from` with --set data.holdout=0."
        )
    return holdout.holding(dataset, held)


def _recorded(dataset: ImageSet, unseen: bool) -> tuple[ImageSet, HeldOut | None]:
    return dataset, holdout.record(dataset, unseen)

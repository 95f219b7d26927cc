"""Training and inspection from Python. The commands of the same names call these."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, runtime_checkable

from octavegan.config import flatten
from octavegan.data import cache, holdout
from octavegan.data.imageset import ImageSet
from octavegan.data.sources.locate import locate
from octavegan.distributed.group import ProcessGroup
from octavegan.errors import InputError
from octavegan.presets import RunConfig, compose, one_length
from octavegan.run import build, restore, sizing, transfer
from octavegan.run.start import new_run, resume_run
from octavegan.run.worker import run_distributed
from octavegan.storage.run_dir import Run, locked
from octavegan.training.reporting.callback import Callback, with_notebook_display
from octavegan.utils.arguments import checked
from octavegan.utils.files import AnyPath, expanded


@runtime_checkable
class Indexable(Protocol):
    """An array, a tensor, a list of images, or a torch Dataset."""

    def __getitem__(self, index: Any, /) -> Any: ...


Data = AnyPath | Indexable
AnySize = int | str | Sequence[int]


@checked
def train(
    data: Data,
    *,
    out: AnyPath | None = None,
    preset: str | None = None,
    size: AnySize | None = None,
    minutes: float | None = None,
    images: int | None = None,
    batch: int | None = None,
    micro_batch: int | None = None,
    seed: int | None = None,
    classes: bool | None = None,
    labels: AnyPath | None = None,
    fit: str | None = None,
    from_model: AnyPath | None = None,
    weights: AnyPath | None = None,
    device: str | None = None,
    gpus: int | None = None,
    config: AnyPath | None = None,
    settings: Mapping[str, object] | None = None,
    callback: Callback | None = None,
    started: float | None = None,
) -> Run:
    """Trains a new run in `out`, by default a new folder under `runs/`.

    `settings` changes any setting by dotted name, such as `{"checkpoint.seconds": 30}`.
    `callback` is given a `Progress` with each line of the log.
    `minutes` run from this call, or from the `time.monotonic()` given as `started`.
    """
    started = started or time.monotonic()
    flags = _flags("train.", minutes=minutes, images=images, batch=batch, micro_batch=micro_batch)
    flags |= _flags("train.", device=device, weights=_absolute(weights)) | _flags("", seed=seed)
    flags |= _data_flags(size, classes, labels, fit)
    inherited = transfer.inherited(from_model) if from_model is not None else None
    file = expanded(config) if config else None
    given = _own_settings(settings) | flags

    def composed(more: Mapping[str, object]) -> RunConfig:
        return _for_data(compose(preset, file, given | dict(more), inherited), data, given)

    def main(ranks: ProcessGroup) -> Run:
        # Whatever can be refused is refused before the images are decoded.
        run = _unused_run(out)
        usual.method.check(usual.data.crop or usual.data.size)
        if isinstance(data, str | os.PathLike):
            locate(data)  # a mistyped path should not wait for a download
        usual.method.frozen_weights(usual.train.weights)
        sized = sizing.sized(composed, ranks.world_size)
        return new_run(
            sized, _open_images(data, sized), run, started, ranks, with_notebook_display(callback)
        )

    usual = composed({})
    return run_distributed(gpus, usual.train.device, main)


@checked
def resume(
    run: AnyPath,
    *,
    minutes: float | None = None,
    images: int | None = None,
    batch: int | None = None,
    micro_batch: int | None = None,
    device: str | None = None,
    gpus: int | None = None,
    data: AnyPath | None = None,
    weights: AnyPath | None = None,
    callback: Callback | None = None,
    started: float | None = None,
) -> Run:
    """Continues a run. With `minutes` or `images`, it trains for that much more.

    `data` says where the images are now, and accepts them even if they have changed.
    """
    started = started or time.monotonic()
    flags = _flags("train.", batch=batch, micro_batch=micro_batch, device=device)
    flags |= _flags("train.", weights=_absolute(weights))
    more = one_length(_flags("train.", minutes=minutes, images=images))

    def main(ranks: ProcessGroup) -> Run:
        with locked((found := restore.existing(run)).path):
            config = restore.config_of(found, data).with_overrides(flags)
            resume_run(
                found,
                config,
                more,
                data is not None,
                started,
                ranks,
                with_notebook_display(callback),
            )
        return found

    return run_distributed(gpus, device, main)


@checked
def retrain(
    run: AnyPath,
    level: int | str,
    *,
    out: AnyPath | None = None,
    minutes: float | None = None,
    images: int | None = None,
    batch: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    data: AnyPath | None = None,
    settings: Mapping[str, object] | None = None,
) -> Run:
    """Trains one level of a finished LAPGAN afresh, as a new run that keeps the other levels.

    By default the level trains for as long as it first did, with the next seed.
    """
    run, target, started = restore.existing(run), _unused_run(out), time.monotonic()
    if fixed := [name for name in flatten(settings or {}) if name.startswith(("data.", "start."))]:
        raise InputError(f"All levels share {fixed[0]}. To change it, train a new run.")
    first, saved = restore.config_of(run, data), restore.checkpoint_of(run)
    dataset, _ = restore.data_of(run, first, saved, accept_changes=data is not None)
    if data is None and first.data.source is None:  # so that the new run gets a copy of its own
        dataset = replace(dataset, settings=dataset.settings.with_overrides({"source": None}))
    setup = build.make_setup(first.with_overrides({"train.device": "cpu"}), dataset)
    stages = build.make_plan(first, setup, fresh=False).stages
    if not (saved and saved.state.is_finished(stages)):
        raise InputError(f"{run.path} is not finished. Finish it first: {run.resume_command}")

    unit, amount = first.train.length()
    stage = next((stage for stage in stages if transfer.is_named(stage, str(level))), stages[0])
    share = amount * stage.length / sum(stage.length for stage in stages)
    length = {"minutes": share / 60} if unit == "seconds" else {"images": math.ceil(share)}
    start = _flags("start.", level=str(level), model=_absolute(run.model))
    flags = _flags("train.", minutes=minutes, images=images, batch=batch, device=device)
    given = one_length(_own_settings(settings) | flags | _flags("", seed=seed))
    wanted = first.with_overrides(
        _flags("train.", **length) | start | {"seed": first.seed + 1} | given
    )
    main = partial(new_run, wanted, dataset, target, started)
    return run_distributed(None, wanted.train.device, main)


@checked
def inspect(
    data: Data,
    *,
    size: AnySize | None = None,
    preset: str | None = None,
    classes: bool | None = None,
    labels: AnyPath | None = None,
    fit: str | None = None,
    settings: Mapping[str, object] | None = None,
) -> ImageSet:
    """The images exactly as `train` would see them: `.pixels`, `.classes`, `.summary()`."""
    flags = _data_flags(size, classes, labels, fit)
    return holdout.chosen(
        _open_images(data, compose(preset, None, flatten(settings or {}) | flags))
    )


def _flags(table: str, **values: object) -> dict[str, object]:
    """Those that are given, as settings by dotted name."""
    return {table + name: value for name, value in values.items() if value is not None}


def _own_settings(settings: Mapping[str, object] | None) -> dict[str, Any]:
    for name in (flat := flatten(settings or {})):
        if name in ("format_version", "data.source") or name.startswith("start."):
            raise InputError(f"A run records {name} by itself. Drop that setting.")
    return flat


def _for_data(config: RunConfig, data: Data, given: Mapping[str, object]) -> RunConfig:
    """With paths that mean the same from any folder, and no label file of another run's data."""
    labels, source = config.data.labels, config.data.source
    is_other = not isinstance(data, str | os.PathLike) or _absolute(data) != source
    if source and is_other and "data.labels" not in given:
        labels = None
    paths = {"data.labels": _absolute(labels), "train.weights": _absolute(config.train.weights)}
    return config.with_overrides(paths)


def _data_flags(
    size: AnySize | None, classes: bool | None, labels: AnyPath | None, fit: str | None
) -> dict[str, object]:
    classes = True if labels and classes is None else classes
    return _flags("data.", size=size, classes=classes, labels=_absolute(labels), fit=fit)


def _absolute(path: AnyPath | None) -> str | None:
    return str(expanded(path).resolve()) if path else None


def _unused_run(out: AnyPath | None) -> Run | None:
    if out is None:
        return None
    (run := Run(expanded(out))).require_unused()
    return run


def _open_images(data: Data, config: RunConfig) -> ImageSet:
    dataset = cache.prepare_any(data, config.data, config.method.check)
    dataset.labels(config.data.classes)  # refuses unusable classes
    return dataset

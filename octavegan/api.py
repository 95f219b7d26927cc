"""Training and inspection from Python. The commands of the same names call these."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from octavegan import reopen, transfer, ui, wiring
from octavegan.data import cache
from octavegan.data.imageset import ImageSet
from octavegan.data.locate import locate
from octavegan.distributed.team import ALONE, Team
from octavegan.errors import InputError
from octavegan.files import AnyPath, replacing, unused, write_text
from octavegan.follower import in_team
from octavegan.presets import RunConfig, compose, one_length
from octavegan.training.folder import Run, locked
from octavegan.training.position import Position, Unit
from octavegan.training.settings import TrainSettings


class Indexable(Protocol):
    """An array, a tensor, a list of images, or a torch Dataset."""

    def __getitem__(self, index: Any, /) -> Any: ...


Data = AnyPath | Indexable
AnySize = int | str | Sequence[int]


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
    from_model: AnyPath | None = None,
    weights: AnyPath | None = None,
    device: str | None = None,
    gpus: int | None = None,
    config: AnyPath | None = None,
    settings: Mapping[str, object] | None = None,
    started: float | None = None,
) -> Run:
    """Trains a new run in `out`, by default a new folder under `runs/`.

    `settings` changes any setting by dotted name, such as `{"checkpoint.seconds": 30}`.
    `minutes` run from this call, or from the `time.monotonic()` given as `started`.
    """
    started = started or time.monotonic()
    flags = _train_flags(minutes, images, batch, device, weights, micro_batch)
    flags |= _data_flags(size, classes) | ({} if seed is None else {"seed": seed})
    inherited = transfer.inherited(from_model) if from_model else None
    file = Path(config) if config else None
    wanted = compose(preset, file, {**(settings or {}), **flags}, inherited)

    def lead(team: Team) -> Run:
        if out is not None:
            Run(Path(out).expanduser()).require_unused()
        wanted.method.check(wanted.data.crop or wanted.data.size)  # before the data is decoded
        if isinstance(data, str | os.PathLike):
            locate(data)  # a mistyped path should not wait for a download
        wanted.method.frozen_weights(Path(wanted.train.weights) if wanted.train.weights else None)
        return begin(wanted, _prepare(data, wanted), out, started, team)

    return in_team(gpus, wanted.train.device, lead)


def begin(
    wanted: RunConfig, dataset: ImageSet, out: AnyPath | None, started: float, team: Team = ALONE
) -> Run:
    """`train`, for settings that are composed and data that is prepared."""
    wanted = wiring.fitted(wanted, dataset, team.size)
    plan = wiring.make_plan(wanted, dataset, fresh=True, processes=team.size)
    if not (wanted.train.images or wanted.train.minutes):
        wanted = wanted.changed({"train.images": sum(stage.length for stage in plan.stages)})
        ui.say("This preset runs its whole published schedule; --minutes M fits it into less.")

    run = _new_run(wanted) if out is None else Run(Path(out).expanduser())
    with locked(run.path):
        run.require_unused()
        if wanted.data.source is None:
            _store(dataset, run, wanted.data.classes)
        write_text(run.config, wanted.to_toml())
        wiring.lead(run, wanted, dataset, plan, _start(wanted), {}, started, team)
    return run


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
    started: float | None = None,
) -> Run:
    """Continues a run. With `minutes` or `images`, it trains for that much more.

    `data` says where the images are now, and accepts them even if they have changed.
    """
    started = started or time.monotonic()
    changes = _train_flags(None, None, batch, device, weights, micro_batch)
    length = one_length(_train_flags(minutes, images))

    def lead(team: Team) -> Run:
        with locked((found := reopen.existing(run)).path):
            _continue(found, changes, length, data, started, team)
        return found

    return in_team(gpus, device, lead)


def _continue(
    run: Run,
    changes: Mapping[str, object],
    more: Mapping[str, object],
    data: AnyPath | None,
    started: float,
    team: Team,
) -> None:
    config, saved = reopen.config_of(run, data).changed(changes), reopen.checkpoint_of(run)
    config.method.check(None)
    extension = _length(config.changed(more).train)
    dataset = reopen.data_of(run, config, saved, accept_changes=data is not None)
    plan = wiring.make_plan(config, dataset, fresh=not saved, processes=team.size)
    position = saved.position if saved else _start(config)
    if saved:
        saved.restore(plan)
    write_text(run.config, config.to_toml())
    if more:
        if position.is_finished(plan.stages) and len(plan.stages) > 1 and plan.stages[0].judge:
            ui.say("Only the last level trains further; `octavegan retrain` takes the others.")
        position.extend(*extension)
    elif position.is_finished(plan.stages):
        ui.say(f"{run.path} is finished. Add --minutes or --images to train it further.")
        return
    optimizers = saved.optimizers if saved else {}
    del saved  # a second copy of every weight
    wiring.lead(run, config, dataset, plan, position, optimizers, started, team)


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
    run, started = reopen.existing(run), time.monotonic()
    if out is not None:
        Run(Path(out).expanduser()).require_unused()
    first, saved = reopen.config_of(run, data), reopen.checkpoint_of(run)
    dataset = reopen.data_of(run, first, saved, accept_changes=data is not None)
    stages = wiring.make_plan(first.changed({"train.device": "cpu"}), dataset, fresh=False).stages
    if not (saved and saved.position.is_finished(stages)):
        raise InputError(f"{run.path} is not finished. Finish it first: {run.resume_command}")
    if fixed := [name for name in settings or {} if name.startswith(("data.", "start."))]:
        raise InputError(f"All levels share {fixed[0]}. To change it, train a new run.")
    unit, amount = _length(first.train)
    own = next((stage for stage in stages if transfer.is_named(stage, str(level))), stages[0])
    share = amount * own.length / sum(stage.length for stage in stages)
    length = (
        {"train.minutes": share / 60} if unit == "seconds" else {"train.images": math.ceil(share)}
    )
    source = {"start.level": str(level), "start.model": str(run.model.resolve())}
    flags = _train_flags(minutes, images, batch, device) | ({} if seed is None else {"seed": seed})
    changes = one_length({**(settings or {}), **flags})
    wanted = first.changed(length | source | {"seed": first.seed + 1} | changes)
    return in_team(None, wanted.train.device, partial(begin, wanted, dataset, out, started))


def inspect(
    data: Data,
    *,
    size: AnySize | None = None,
    preset: str | None = None,
    classes: bool | None = None,
    settings: Mapping[str, object] | None = None,
) -> ImageSet:
    """The images exactly as `train` would see them: `.pixels`, `.classes`, `.summary()`."""
    config = compose(preset, None, {**(settings or {}), **_data_flags(size, classes)})
    return _prepare(data, config)


def _train_flags(
    minutes: float | None,
    images: int | None,
    batch: int | None = None,
    device: str | None = None,
    weights: AnyPath | None = None,
    micro_batch: int | None = None,
) -> dict[str, object]:
    flags = {
        "minutes": minutes,
        "images": images,
        "batch": batch,
        "micro_batch": micro_batch,
        "device": device,
        "weights": str(Path(weights).expanduser().resolve()) if weights else None,
    }
    return {f"train.{name}": value for name, value in flags.items() if value is not None}


def _data_flags(size: AnySize | None, classes: bool | None) -> dict[str, object]:
    flags = {"data.size": size, "data.classes": classes}
    return {name: value for name, value in flags.items() if value is not None}


def _prepare(data: Data, config: RunConfig) -> ImageSet:
    dataset = cache.prepare_any(data, config.data)
    dataset.labels(config.data.classes)  # refuses unusable classes
    return dataset


def _store(dataset: ImageSet, run: Run, labelled: bool) -> None:
    labels: dict[str, Any] = {"labels": np.array(dataset.contents.classes)} if labelled else {}
    with replacing(run.data) as scratch, scratch.open("wb") as file:
        np.savez(file, images=dataset.pixels, **labels)


def _length(settings: TrainSettings) -> tuple[Unit, float]:
    if settings.minutes:
        return "seconds", 60 * settings.minutes
    if settings.images:
        return "images", settings.images
    raise InputError("The run's config.toml gives no length. Add train.images or train.minutes.")


def _start(config: RunConfig) -> Position:
    unit, amount = _length(config.train)
    return Position(unit=unit, ends=amount)


def _new_run(config: RunConfig) -> Run:
    name = Path(config.data.source or "data").name.partition(".")[0]
    return Run(unused(Path("runs") / (name or "data")))

"""Training and inspection from Python. The commands of the same names call these."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from octavegan import transfer, ui, wiring
from octavegan.config import read_toml
from octavegan.data import cache
from octavegan.data.imageset import ImageSet
from octavegan.data.locate import locate
from octavegan.errors import InputError
from octavegan.files import replacing, unused, write_text
from octavegan.presets import RunConfig, compose, one_length
from octavegan.storage import check_version
from octavegan.training.checkpoint import Checkpoint
from octavegan.training.folder import Run
from octavegan.training.position import Position, Unit
from octavegan.training.settings import TrainSettings


class Indexable(Protocol):
    """An array, a tensor, a list of images, or a torch Dataset."""

    def __getitem__(self, index: Any, /) -> Any: ...


AnyPath = str | os.PathLike[str]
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
    seed: int | None = None,
    classes: bool | None = None,
    from_model: AnyPath | None = None,
    weights: AnyPath | None = None,
    device: str | None = None,
    config: AnyPath | None = None,
    settings: Mapping[str, object] | None = None,
    started: float | None = None,
) -> Run:
    """Trains a new run in `out`, by default a new folder under `runs/`.

    `settings` changes any setting by dotted name, such as `{"checkpoint.seconds": 30}`.
    `minutes` run from this call, or from the `time.monotonic()` given as `started`.
    """
    started = started or time.monotonic()
    flags = _train_flags(minutes, images, batch, device, weights) | _data_flags(size, classes)
    flags |= {} if seed is None else {"seed": seed}
    inherited = transfer.inherited(Path(from_model)) if from_model else None
    file = Path(config) if config else None
    wanted = compose(preset, file, {**(settings or {}), **flags}, inherited)
    if out is not None:
        Run(Path(out).expanduser()).require_unused()
    if wanted.data.size:  # before the data is decoded
        wanted.method.check_size(wanted.data.crop or wanted.data.size)
    if isinstance(data, str | os.PathLike):
        locate(data)  # a mistyped path should not wait for a download
    wanted.method.frozen_weights(Path(wanted.train.weights) if wanted.train.weights else None)
    return _begin(wanted, _prepare(data, wanted), out, started)


def _begin(wanted: RunConfig, dataset: ImageSet, out: AnyPath | None, started: float) -> Run:
    wanted = wiring.fitted(wanted, dataset)
    plan = wiring.make_plan(wanted, dataset, fresh=True)
    if not (wanted.train.images or wanted.train.minutes):
        wanted = wanted.changed({"train.images": sum(stage.length for stage in plan.stages)})
        ui.say("This preset runs its whole published schedule; --minutes M fits it into less.")

    run = _new_run(wanted) if out is None else Run(Path(out).expanduser())
    with run.locked():
        run.require_unused()
        if wanted.data.source is None:
            _store(dataset, run, wanted.data.classes)
        write_text(run.config, wanted.to_toml())
        wiring.train(run, wanted, dataset, plan, _start(wanted), {}, started)
    return run


def resume(
    run: AnyPath,
    *,
    minutes: float | None = None,
    images: int | None = None,
    batch: int | None = None,
    device: str | None = None,
    data: AnyPath | None = None,
    weights: AnyPath | None = None,
    started: float | None = None,
) -> Run:
    """Continues a run. With `minutes` or `images`, it trains for that much more.

    `data` says where the images are now, and accepts them even if they have changed.
    """
    run, started = _existing(run), started or time.monotonic()
    with run.locked():
        config = _config_of(run, data).changed(_train_flags(None, None, batch, device, weights))
        extension = _length(config.changed(one_length(_train_flags(minutes, images))).train)
        saved = _checkpoint_of(run)

        dataset = _data_of(run, config, saved, accept_changes=data is not None)
        plan = wiring.make_plan(config, dataset, fresh=not saved)
        position = saved.position if saved else _start(config)
        if saved:
            saved.restore(plan)
        write_text(run.config, config.to_toml())
        if minutes or images:
            if position.is_finished(plan.stages) and len(plan.stages) > 1 and plan.stages[0].judge:
                ui.say("Only the last level trains further; `octavegan retrain` takes the others.")
            position.extend(*extension)
        elif position.is_finished(plan.stages):
            ui.say(f"{run.path} is finished. Add --minutes or --images to train it further.")
            return run
        optimizers = saved.optimizers if saved else {}
        del saved  # a second copy of every weight
        wiring.train(run, config, dataset, plan, position, optimizers, started)
    return run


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
    run, started = _existing(run), time.monotonic()
    if out is not None:
        Run(Path(out).expanduser()).require_unused()
    first, saved = _config_of(run, data), _checkpoint_of(run)
    dataset = _data_of(run, first, saved, accept_changes=data is not None)
    stages = wiring.make_plan(first.changed({"train.device": "cpu"}), dataset, fresh=False).stages
    if not (saved and saved.position.is_finished(stages)):
        raise InputError(f"{run.path} is not finished. Finish it first: {run.resume_command}")
    if fixed := [name for name in settings or {} if name.startswith(("data.", "start."))]:
        raise InputError(f"All levels share {fixed[0]}. To change it, train a new run.")
    unit, amount = _length(first.train)
    share = amount / len(stages)
    length = (
        {"train.minutes": share / 60} if unit == "seconds" else {"train.images": math.ceil(share)}
    )
    source = {"start.level": str(level), "start.model": str(run.model.resolve())}
    flags = _train_flags(minutes, images, batch, device) | ({} if seed is None else {"seed": seed})
    changes = one_length({**(settings or {}), **flags})
    return _begin(
        first.changed(length | source | {"seed": first.seed + 1} | changes), dataset, out, started
    )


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
) -> dict[str, object]:
    flags = {"minutes": minutes, "images": images, "batch": batch, "device": device}
    flags["weights"] = str(Path(weights).expanduser().resolve()) if weights else None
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


def _existing(path: AnyPath) -> Run:
    run = Run(Path(path).expanduser())
    if not run.config.is_file():
        raise InputError(f"{run.path} is not a run: it has no config.toml. Give a run's folder.")
    return run


def _config_of(run: Run, data: AnyPath | None) -> RunConfig:
    stored = read_toml(run.config)
    check_version(run.config, stored.get("format_version"))
    return RunConfig.parse(stored).changed({} if data is None else {"data.source": locate(data)})


def _checkpoint_of(run: Run) -> Checkpoint | None:
    """None for a run that was killed before its first step, and so can start again."""
    if run.checkpoint.exists():
        return Checkpoint.read(run.checkpoint)
    if run.latest.exists() and not (run.log.exists() and run.log.stat().st_size == 0):
        raise InputError(
            f"{run.checkpoint} is missing, and starting again would replace the trained model. "
            "Restore it, or train a new run."
        )
    return None


def _data_of(
    run: Run, config: RunConfig, saved: Checkpoint | None, accept_changes: bool
) -> ImageSet:
    settings = config.data.changed({"source": config.data.source or str(run.data.resolve())})
    if saved is None:
        return cache.prepare(settings)
    dataset = cache.prepare(settings, saved.data["fingerprint"])
    if dataset.channels != saved.data["channels"]:  # other data; the nets cannot change to suit it
        settings = settings.changed({"channels": saved.data["channels"]})
        dataset = cache.prepare(settings, saved.data["fingerprint"])
    if not accept_changes and saved.data["digest"] != dataset.digest(settings.classes):
        raise InputError(
            f"The images in {settings.source} have changed since this run was saved. Restore "
            f"them, or go on with them as they are now: --data {settings.source}"
        )
    if saved.data["classes"] != list(wiring.pictures_of(config, dataset).classes):
        raise InputError(
            f"This run has the classes {saved.data['classes']}, and the data has "
            f"{dataset.classes}. Give data with the run's classes."
        )
    return dataset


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

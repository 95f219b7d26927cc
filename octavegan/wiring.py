"""Joins a run's settings, its data, its method and the trainer."""

import time
from functools import partial
from pathlib import Path

from torch import Tensor

from octavegan import model, transfer, ui
from octavegan.data.imageset import ImageSet
from octavegan.errors import InputError
from octavegan.hardware import describe, pick_device, pick_dtype
from octavegan.methods.base import Setup
from octavegan.plan import Plan
from octavegan.precompile import compiler_for
from octavegan.presets import RunConfig
from octavegan.rng import seeded
from octavegan.sampler import Pictures
from octavegan.training import loop
from octavegan.training.folder import Run
from octavegan.training.job import Job
from octavegan.training.position import Position
from octavegan.training.report import Report


def pictures_of(config: RunConfig, dataset: ImageSet) -> Pictures:
    return Pictures(
        size=config.data.crop or dataset.size,
        channels=dataset.channels,
        classes=tuple(dataset.classes) if config.data.classes else (),
        uncropped=dataset.size if config.data.crop else None,
        held_out=(held, dataset.contents.digest[:16]) if (held := dataset.held_out) else None,
    )


def setup_of(config: RunConfig, dataset: ImageSet) -> Setup:
    images, held_out = dataset.split()
    return Setup(
        pictures=pictures_of(config, dataset),
        images=images,
        held_out=held_out,
        labels=dataset.labels(config.data.classes)[images.rows],
        batch=config.train.batch,
        mirror=config.data.mirror,
        weights=Path(config.train.weights) if config.train.weights else None,
        grown=config.start.levels or 0,
        dtype=pick_dtype(config.train.precision, pick_device(config.train.device)),
    )


def fitted(config: RunConfig, dataset: ImageSet) -> RunConfig:
    """`config` with the data's place and size, and all that the method leaves to circumstance."""
    config = config.changed({"data.source": dataset.settings.source, "data.size": dataset.size})
    setup, device = setup_of(config, dataset), pick_device(config.train.device)
    config.method.check_size(setup.pictures.size)
    return config.filled(setup, device)


def make_plan(config: RunConfig, dataset: ImageSet, fresh: bool) -> Plan:
    """A plan that is not `fresh` is about to get its weights from a checkpoint."""
    with seeded(config.seed, "weights"):  # on the CPU, so that every device starts alike
        plan = config.method.plan(setup_of(config, dataset))
    if config.start.level:
        if not config.start.model:
            raise InputError("start.level is set without start.model. Use `octavegan retrain`.")
        plan = transfer.only(plan, config.start.level)
    if fresh and config.start.model:
        transfer.adopt(plan, config, Path(config.start.model))
    plan.move_to(pick_device(config.train.device))
    return plan


def train(
    run: Run,
    config: RunConfig,
    dataset: ImageSet,
    plan: Plan,
    position: Position,
    optimizers: dict[str, Tensor],
    started: float,
) -> None:
    position.lose(time.monotonic() - started)
    device, setup = pick_device(config.train.device), setup_of(config, dataset)
    pictures, precision = setup.pictures, str(setup.dtype).removeprefix("torch.")
    left = max(position.ends - position.spent, 0)
    length = ui.duration(left) if position.unit == "seconds" else ui.counted(int(left), "image")
    ui.say("Data: " + "\n".join(dataset.describe()))
    if pictures.classes:
        ui.say(f"Classes: {', '.join(pictures.classes)}")
    elif len(dataset.classes) > 1 and not position.images:
        ui.say(f"Hint: --classes would use the {len(dataset.classes)} subfolders as labels.")
    if (
        any(note.startswith("transparency") for note in dataset.contents.notes)
        and not position.images
    ):
        ui.say("Hint: --set data.channels=4 would keep the transparency.")
    ui.say(
        f"Training {config.preset} for {length} on {describe(device)}, {precision}, in {run.path}"
    )

    blueprint = model.Blueprint(preset=config.preset, method=config.method, pictures=pictures)
    job = Job(
        plan=plan,
        pixels=setup.images,
        labels=setup.labels,
        mirror=setup.mirror,
        data_identity={
            "fingerprint": dataset.fingerprint,
            "digest": dataset.digest(config.data.classes),
            "classes": pictures.classes,
            "channels": pictures.channels,
        },
        run=run,
        report=Report(
            run=run,
            settings=config.model_dump(mode="json"),
            data=dataset.describe(list_skipped=False),
            skipped=dataset.contents.skipped,
        ),
        seed=config.seed,
        device=device,
        mode=config.train.mode,
        # A CPU has no cores to spare, and its runs must not hang on when a compiler finishes.
        compiler=compiler_for(config.method, setup, device) if device.type == "cuda" else None,
        checkpoint_seconds=config.checkpoint.seconds,
        log_seconds=config.log.seconds,
        save_model=partial(model.save, blueprint),
    )
    loop.train(job, position, optimizers)
    ui.say(f"Done: {position.images:,} images in {ui.duration(position.seconds)}. See {run.report}")

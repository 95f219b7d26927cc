"""Joins a run's settings, its data, its method and the trainer."""

import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from octavegan import extensions, model, transfer, ui
from octavegan.data.imageset import ImageSet
from octavegan.distributed.team import Team
from octavegan.errors import InputError
from octavegan.hardware import describe, pick_device, pick_dtype, training_kernels
from octavegan.methods.base import Setup
from octavegan.plan import Plan
from octavegan.precompile import compiler_for
from octavegan.presets import RunConfig
from octavegan.rng import seeded
from octavegan.sampler import Pictures
from octavegan.training import loop
from octavegan.training.checkpoint import Checkpoint
from octavegan.training.folder import Run
from octavegan.training.job import Job
from octavegan.training.position import Position
from octavegan.training.report import Report


class Briefing(NamedTuple):
    """What the leader of a team sends to the others."""

    run: Run
    config: RunConfig
    start: Checkpoint
    extensions: bytes


def pictures_of(config: RunConfig, dataset: ImageSet) -> Pictures:
    return Pictures(
        size=config.data.crop or dataset.size,
        channels=dataset.channels,
        classes=tuple(dataset.classes) if config.data.classes else (),
        uncropped=dataset.size if config.data.crop else None,
        held_out=(held, dataset.contents.digest[:16]) if (held := dataset.held_out) else None,
    )


def setup_of(config: RunConfig, dataset: ImageSet, processes: int = 1) -> Setup:
    images, held_out = dataset.split()
    return Setup(
        pictures=pictures_of(config, dataset),
        images=images,
        held_out=held_out,
        labels=dataset.labels(config.data.classes)[images.rows],
        batch=config.train.batch,
        mirror=config.data.mirror,
        minutes=config.train.minutes,
        length=config.train.images,
        weights=Path(config.train.weights) if config.train.weights else None,
        grown=config.start.levels or 0,
        dtype=pick_dtype(config.train.precision, pick_device(config.train.device)),
        processes=processes,
    )


def fitted(config: RunConfig, dataset: ImageSet, processes: int = 1) -> RunConfig:
    """`config` with the data's place and size, and all that the method leaves to circumstance."""
    config = config.changed({"data.source": dataset.settings.source, "data.size": dataset.size})
    setup, device = setup_of(config, dataset, processes), pick_device(config.train.device)
    config.method.check(setup.pictures.size)
    return config.filled(setup, device)


def make_plan(config: RunConfig, dataset: ImageSet, fresh: bool, processes: int = 1) -> Plan:
    """A plan that is not `fresh` is about to get its weights from a checkpoint."""
    with seeded(config.seed, "weights"):  # on the CPU, so that every device starts alike
        plan = config.method.plan(setup_of(config, dataset, processes))
    if config.start.level:
        if not config.start.model:
            raise InputError("start.level is set without start.model. Use `octavegan retrain`.")
        plan = transfer.only(plan, config.start.level)
    if fresh and config.start.model:
        transfer.adopt(plan, config, Path(config.start.model))
    plan.move_to(pick_device(config.train.device))
    if fresh:
        with seeded(config.seed, "init"), training_kernels():
            plan.init_from_data()
    return plan


def lead(
    run: Run,
    config: RunConfig,
    dataset: ImageSet,
    plan: Plan,
    position: Position,
    optimizers: dict[str, Tensor],
    started: float,
    team: Team,
) -> None:
    job = job_of(run, config, dataset, plan, team)
    position.lose(time.monotonic() - started)
    _announce(job, config, dataset, position)
    if team.size > 1:
        start = Checkpoint.of(plan, position, job.data_identity, optimizers)
        team.from_leader(Briefing(run, config, start, extensions.packed()))
    loop.train(job, position, optimizers)
    ui.say(f"Done: {position.images:,} images in {ui.duration(position.seconds)}. See {run.report}")


def job_of(run: Run, config: RunConfig, dataset: ImageSet, plan: Plan, team: Team) -> Job:
    device, setup = pick_device(config.train.device), setup_of(config, dataset, team.size)
    if team.size > 1 and device.type == "mps":
        raise InputError("A Mac's GPU trains in one process. Run it without torchrun.")
    blueprint = model.Blueprint(preset=config.preset, method=config.method, pictures=setup.pictures)
    # A CPU has no cores to spare, and its runs must not hang on when a compiler finishes.
    # Another process would not know a user's own code, nor the cache when that has changed.
    in_background = device.type == "cuda" and not extensions.any_registered()
    return Job(
        plan=plan,
        pixels=setup.images,
        labels=setup.labels,
        mirror=setup.mirror,
        data_identity={
            "fingerprint": dataset.fingerprint,
            "digest": dataset.digest(config.data.classes),
            "classes": list(setup.pictures.classes),
            "channels": setup.pictures.channels,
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
        team=team,
        train=config.train,
        checkpoint=config.checkpoint,
        log=config.log,
        compiler=compiler_for(config.method, setup, device) if in_background else None,
        save_model=partial(model.save, blueprint),
    )


def _announce(job: Job, config: RunConfig, dataset: ImageSet, position: Position) -> None:
    left = max(position.ends - position.spent, 0)
    length = ui.duration(left) if position.unit == "seconds" else ui.counted(int(left), "image")
    ui.say("Data: " + "\n".join(dataset.describe()))
    if config.data.classes:
        ui.say(f"Classes: {', '.join(dataset.classes)}")
    elif len(dataset.classes) > 1 and not position.images:
        ui.say(f"Hint: --classes would use the {len(dataset.classes)} subfolders as labels.")
    flattened = any(note.startswith("transparency") for note in dataset.contents.notes)
    if flattened and not position.images:
        ui.say("Hint: --set data.channels=4 would keep the transparency.")
    precision = str(pick_dtype(config.train.precision, job.device)).removeprefix("torch.")
    where = f"{job.team.size} × " * (job.team.size > 1) + describe(job.device)
    ui.say(f"Training {config.preset} for {length} on {where}, {precision}, in {job.run.path}")

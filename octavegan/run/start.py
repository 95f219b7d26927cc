"""What rank 0 does to begin a run or to resume one, up to the call of the training loop."""

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from octavegan import extensions, model_io
from octavegan.data.imageset import ImageSet
from octavegan.distributed.group import SINGLE_PROCESS, ProcessGroup
from octavegan.errors import first_line
from octavegan.evaluation import verdict
from octavegan.layers import dinov2
from octavegan.presets import RunConfig
from octavegan.run import build, restore, split
from octavegan.run.worker import StartMessage
from octavegan.storage import guard, hub
from octavegan.storage.run_dir import Run, locked
from octavegan.training import loop
from octavegan.training.checkpoint import Checkpoint
from octavegan.training.job import Job
from octavegan.training.reporting.callback import Callback
from octavegan.training.state import TrainState
from octavegan.utils import console
from octavegan.utils.files import atomic_write, unused, write_text

JUDGED_FROM_IMAGES, JUDGED_FROM_SECONDS = 4000, 30


def new_run(
    config: RunConfig,
    dataset: ImageSet,
    run: Run | None,
    started: float,
    ranks: ProcessGroup = SINGLE_PROCESS,
    callback: Callback | None = None,
    gives_verdict: bool = True,
) -> Run:
    """Without a `run`, it takes a new folder under runs/."""
    dataset, held_out = split.for_new_run(dataset, config)
    setup = build.make_setup(config, dataset, held_out, ranks.world_size)
    config = build.resolve_config(config, dataset, setup)
    plan = build.make_plan(config, setup, fresh=True)
    if not (config.train.images or config.train.minutes):
        config = config.with_overrides({"train.images": sum(s.length for s in plan.stages)})
        console.say("This preset runs its whole published schedule; --minutes M fits it into less.")
    name = Path(config.data.source or "").name.partition(".")[0] or "data"
    run = run or Run(unused(Path("runs") / name))
    job = build.make_job(run, config, dataset, setup, plan, ranks, callback)
    with locked(run.path):
        run.require_unused()
        if config.data.source is None:
            _store(dataset, run, config.data.classes)
        job.save_config()
        _train(job, config, dataset, TrainState.at_start(config.train), {}, started, gives_verdict)
    return run


def resume_run(
    run: Run,
    config: RunConfig,
    more: Mapping[str, object],
    accept_changes: bool,
    started: float,
    ranks: ProcessGroup,
    callback: Callback | None,
) -> None:
    """`more` is a further length, by dotted name. The caller holds the run's lock."""
    config.method.check(None)
    guard.check_own(guard.run_files(run))
    saved, extension = restore.checkpoint_of(run), config.with_overrides(more).train.length()
    dataset, held_out = restore.data_of(run, config, saved, accept_changes)
    is_same_data = saved and saved.data["digest"] == dataset.digest(config.data.classes)
    setup = build.make_setup(config, dataset, held_out, ranks.world_size)
    plan = build.make_plan(config, setup, fresh=not saved)
    state, optimizer_state = TrainState.at_start(config.train), {}
    if saved:
        saved.restore(plan)
        state, optimizer_state = saved.state, saved.optimizers
    del saved  # a second copy of every weight
    if more:
        if state.is_finished(plan.stages) and len(plan.stages) > 1 and plan.stages[0].metric:
            console.say("Only the last level trains further; `octavegan retrain` takes the others.")
        state.extend(*extension)
    elif state.is_finished(plan.stages):
        console.say(f"{run.path} is finished. Add --minutes or --images to train it further.")
        if accept_changes and is_same_data:  # it has only moved
            write_text(run.config, restore.config_of(run, config.data.source).to_toml())
        return
    job = build.make_job(run, config, dataset, setup, plan, ranks, callback)
    _train(job, config, dataset, state, optimizer_state, started)


def _train(
    job: Job,
    config: RunConfig,
    dataset: ImageSet,
    state: TrainState,
    optimizer_state: dict[str, Tensor],
    started: float,
    gives_verdict: bool = True,
) -> None:
    is_long = gives_verdict and state.ends - state.spent >= 120
    state.deduct_setup_time(time.monotonic() - started + (verdict.SECONDS if is_long else 0))
    _announce(job, config, dataset, state)
    if job.ranks.world_size > 1:
        start = Checkpoint.of(job.plan, state, job.data_identity, optimizer_state)
        job.ranks.broadcast(StartMessage(job.run, config, start, extensions.serialize()))
    try:
        loop.train(job, state, optimizer_state)
    except BaseException as error:
        if job.report.state == "Training":
            with suppress(Exception):  # the crash itself is the news
                job.report.write("Failed", state.share_spent, [repr(error)])
        raise
    took = console.duration(state.seconds)
    console.say(f"Done: {state.images:,} images in {took}. See {job.run.report}")
    if gives_verdict:
        job.report.verdict = _verdict(job, config, dataset, state)
        console.say("\n".join(job.report.verdict))
        job.report.write("Finished", 1.0, job.report.notices)


def _verdict(job: Job, config: RunConfig, dataset: ImageSet, state: TrainState) -> list[str]:
    if state.images < JUDGED_FROM_IMAGES and state.seconds < JUDGED_FROM_SECONDS:
        return [f"That is too short to judge. Next: {job.run.resume_command} --minutes 5"]
    weights = config.method.frozen_weights(config.train.weights) or hub.cached_copy(
        dinov2.REPOSITORY
    )
    try:
        model = model_io.load(job.run, job.setup.device.type)
        return verdict.verdict(job.run, model, dataset, state.images, state.seconds / 60, weights)
    except Exception as error:  # whatever it is, the run itself has gone well
        return [f"The model could not be judged: {first_line(error)}"]


def _store(dataset: ImageSet, run: Run, labelled: bool) -> None:
    labels: dict[str, Any] = {"labels": np.array(dataset.manifest.classes)} if labelled else {}
    with atomic_write(run.data) as scratch, scratch.open("wb") as file:
        np.savez(file, images=dataset.pixels, **labels)


def _announce(job: Job, config: RunConfig, dataset: ImageSet, state: TrainState) -> None:
    console.say("Data: " + "\n".join(dataset.describe()))
    if config.data.classes:
        console.say(f"Classes: {', '.join(dataset.classes)}")
    elif dataset.is_labelled and not state.images:
        console.say(f"Hint: --classes would use the data's {len(dataset.classes)} classes.")
    flattened = any(note.startswith("transparency") for note in dataset.manifest.notes)
    if flattened and not state.images:
        console.say("Hint: --set data.channels=4 would keep the transparency.")
    left = max(state.ends - state.spent, 0)
    length = (
        console.duration(left) if state.unit == "seconds" else console.counted(int(left), "image")
    )
    console.say(f"Training {config.preset} for {length} on {job.report.device}, in {job.run.path}")

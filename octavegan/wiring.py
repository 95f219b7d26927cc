"""Joins a run's settings, its data, its method and the trainer."""

from dataclasses import replace
from functools import partial

from torch import Tensor

from octavegan import model, ui
from octavegan.data.imageset import ImageSet
from octavegan.errors import InputError
from octavegan.hardware import describe, pick_device, pick_dtype, place
from octavegan.methods.base import Setup
from octavegan.plan import Plan, Stage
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
        dtype=pick_dtype(config.train.precision, pick_device(config.train.device)),
    )


def make_plan(config: RunConfig, dataset: ImageSet, fresh: bool) -> Plan:
    """A plan that is not `fresh` is about to get its weights from a checkpoint."""
    setup = setup_of(config, dataset)
    config.method.check_size(setup.pictures.size)
    with seeded(config.seed, "weights"):  # on the CPU, so that every device starts alike
        plan = config.method.plan(setup)
    if config.retrain.stage:
        plan = replace(plan, stages=[independent_stage(plan, config.retrain.stage)])
        if fresh:
            _take_other_stages(plan, config.retrain.model)
    for module in (plan.nets, plan.sampler):
        place(module, pick_device(config.train.device))
    return plan


def independent_stage(plan: Plan, level: str) -> Stage:
    """The stage of that size, which is written whole or as its short side."""
    weights = [id(p) for s in plan.stages for group in s.groups.values() for p in group.parameters]
    if len(plan.stages) == 1 or len(set(weights)) < len(weights):
        raise InputError(
            "This model has no levels that train apart, as LAPGAN's do. "
            "Train it further with `octavegan resume`, or anew with `octavegan train`."
        )
    for stage in plan.stages:
        if level in (stage.name, min(stage.name.split("x"), key=int)):
            return stage
    names = ", ".join(stage.name for stage in plan.stages)
    raise InputError(f"There is no level {level}. Choose from: {names}.")


def _take_other_stages(plan: Plan, path: str | None) -> None:
    if path is None:
        raise InputError("retrain.stage is set without retrain.model. Use `octavegan retrain`.")
    anew = {id(p) for group in plan.stages[0].groups.values() for p in group.averages}
    own = {name: p for name, p in plan.sampler.named_parameters() if id(p) in anew}
    try:
        plan.sampler.load_state_dict(model.load(path, "cpu").state_dict() | own)
    except RuntimeError:
        raise InputError(
            f"These settings change the nets of levels that are kept from {path}. "
            "Change only how the level is trained, or train a new run."
        ) from None


def train(
    run: Run,
    config: RunConfig,
    dataset: ImageSet,
    plan: Plan,
    position: Position,
    optimizers: dict[str, Tensor],
) -> None:
    device, setup = pick_device(config.train.device), setup_of(config, dataset)
    pictures, precision = setup.pictures, str(setup.dtype).removeprefix("torch.")
    left = max(position.ends - position.spent, 0)
    length = ui.duration(left) if position.unit == "seconds" else ui.counted(int(left), "image")
    ui.say("Data: " + "\n".join(dataset.describe()))
    if pictures.classes:
        ui.say(f"Classes: {', '.join(pictures.classes)}")
    ui.say(
        f"Training {config.preset} for {length} on {describe(device)}, {precision}, in {run.path}"
    )

    blueprint = model.Blueprint(method=config.method, pictures=pictures)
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
        checkpoint_seconds=config.checkpoint.seconds,
        log_seconds=config.log.seconds,
        save_model=partial(model.save, blueprint),
    )
    loop.train(job, position, optimizers)
    ui.say(f"Done: {position.images:,} images in {ui.duration(position.seconds)}. See {run.report}")

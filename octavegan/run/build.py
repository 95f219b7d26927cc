"""From a run's settings and its images to the method's Plan, and to the trainer's Job."""

from functools import partial
from pathlib import Path

from octavegan import extensions, model_io
from octavegan.core.image_spec import ImageSpec
from octavegan.core.plan import Plan, Setup
from octavegan.data.holdout import HeldOut
from octavegan.data.imageset import ImageSet
from octavegan.distributed.group import ProcessGroup
from octavegan.errors import InputError
from octavegan.presets import RunConfig
from octavegan.run import transfer
from octavegan.run.compile_worker import compiler_for
from octavegan.storage.run_dir import Run
from octavegan.training.job import Job
from octavegan.training.reporting.callback import Callback
from octavegan.training.reporting.report import Report
from octavegan.utils.devices import describe, pick_device, pick_dtype, tuned_for_training
from octavegan.utils.files import write_text
from octavegan.utils.rng import seeded


def make_setup(
    config: RunConfig, dataset: ImageSet, held_out: HeldOut | None = None, world_size: int = 1
) -> Setup:
    images, validation = dataset.split()
    spec = ImageSpec(
        size=images.size,
        channels=dataset.channels,
        classes=tuple(dataset.classes) if config.data.classes else (),
        uncropped=dataset.size if config.data.crop else None,
        held_out=held_out,
        reading=dataset.reading() | {"mirror": config.data.mirror},
        automatic_scale=not (config.data.bits or config.data.range),
    )
    device = pick_device(config.train.device)
    return Setup(
        image_spec=spec,
        images=images,
        held_out=validation,
        labels=dataset.labels(config.data.classes)[images.rows],
        batch=config.train.batch,
        mirror=config.data.mirror,
        minutes=config.train.minutes,
        total_images=config.train.images,
        weights=config.train.weights,
        pretrained_levels=config.start.levels or 0,
        device=device,
        dtype=pick_dtype(config.train.precision, device),
        world_size=world_size,
    )


def resolve_config(config: RunConfig, dataset: ImageSet, setup: Setup) -> RunConfig:
    """`config` with the data's place and size, and all that the method chooses by itself."""
    config.method.check(setup.image_spec.size)
    found = {"data.source": dataset.settings.source, "data.size": dataset.size}
    return config.with_overrides(found).with_auto_settings(setup)


def make_plan(config: RunConfig, setup: Setup, fresh: bool) -> Plan:
    """A plan that is not `fresh` is about to get its weights from a checkpoint."""
    with seeded(config.seed, "weights"):  # on the CPU, so that every device starts alike
        plan = config.method.plan(setup)
    if config.start.level:
        if not config.start.model:
            raise InputError("start.level is set without start.model. Use `octavegan retrain`.")
        plan = transfer.single_stage(plan, config.start.level)
    if fresh and config.start.model:
        transfer.load_pretrained(plan, config, Path(config.start.model))
    plan.move_to(setup.device)
    if fresh:
        with seeded(config.seed, "init"), tuned_for_training():
            plan.init_from_data()
    return plan


def make_job(
    run: Run,
    config: RunConfig,
    dataset: ImageSet,
    setup: Setup,
    plan: Plan,
    ranks: ProcessGroup,
    callback: Callback | None = None,
) -> Job:
    if ranks.world_size > 1 and setup.device.type == "mps":
        raise InputError("A Mac's GPU trains in one process. Run it without torchrun.")
    model_config = model_io.ModelConfig(
        preset=config.preset, method=config.method, pictures=setup.image_spec
    )
    # A CPU has no cores to spare, and its runs must not hang on when a compiler finishes.
    # Another process would not know a user's own code, nor the cache when that has changed.
    in_background = setup.device.type == "cuda" and not extensions.any_registered()
    return Job(
        plan=plan,
        setup=setup,
        data_identity={
            "fingerprint": dataset.fingerprint,
            "digest": dataset.digest(config.data.classes),
            "classes": list(setup.image_spec.classes),
            "channels": setup.image_spec.channels,
            "settings": config.data.model_dump(mode="json", include={"size", "crop", "holdout"}),
            "reading": dataset.reading(),
            "held_out": setup.image_spec.model_dump(mode="json")["held_out"],
            "held_out_rows": list(dataset.held_out),
        },
        run=run,
        report=Report(
            run=run,
            settings=config.model_dump(mode="json"),
            data=dataset.describe(list_skipped=False),
            skipped=dataset.manifest.skipped,
            reals=setup.images,
            stages=[stage.name for stage in plan.stages],
            device=_device_in_words(setup),
            draw_best=lambda count: model_io.load(run.best, "cpu").sample(range(count)),
        ),
        seed=config.seed,
        ranks=ranks,
        train=config.train,
        checkpoint=config.checkpoint,
        log=config.log,
        compiler=compiler_for(config.method, setup) if in_background else None,
        callback=callback,
        save_config=lambda: write_text(run.config, config.to_toml()),
        save_model=partial(model_io.save, model_config),
    )


def _device_in_words(setup: Setup) -> str:
    words = f"{describe(setup.device)}, {str(setup.dtype).removeprefix('torch.')}"
    return f"{setup.world_size} × {words}" if setup.world_size > 1 else words

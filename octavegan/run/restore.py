"""A stored run's settings, checkpoint and data."""

from octavegan.config import read_toml
from octavegan.data import cache
from octavegan.data.holdout import HeldOut
from octavegan.data.imageset import ImageSet
from octavegan.data.sources.locate import locate
from octavegan.errors import InputError
from octavegan.presets import RunConfig
from octavegan.run import split
from octavegan.storage.run_dir import Run
from octavegan.storage.tensor_files import check_version
from octavegan.training.checkpoint import Checkpoint
from octavegan.training.reporting.log import snapshots
from octavegan.utils.console import quoted
from octavegan.utils.files import AnyPath, expanded


def existing(path: AnyPath) -> Run:
    run = Run(expanded(path))
    if not run.config.is_file():
        raise InputError(f"{run.path} is not a run: it has no config.toml. Give a run's folder.")
    return run


def config_of(run: Run, data: AnyPath | None) -> RunConfig:
    stored = read_toml(run.config)
    check_version(run.config, stored.get("format_version"))
    # A run from before these settings goes on as it began.
    stored.setdefault("data", {}).setdefault("version", 1)
    if stored.get("method", {}).get("kind") == "progressive":
        stored["method"].setdefault("penalty_at_final_size", False)
    config = RunConfig.parse(stored)
    return config if data is None else config.with_overrides({"data.source": locate(data)})


def checkpoint_of(run: Run) -> Checkpoint | None:
    """None for a run that was killed before its first step, and so can start again."""
    if run.checkpoint.exists():
        return Checkpoint.read(run.checkpoint)
    # Before its first step, a run has an empty log and a model that is not yet trained.
    is_unbegun = run.log.exists() and run.log.stat().st_size == 0
    if run.best.exists() or snapshots(run) or (run.latest.exists() and not is_unbegun):
        raise InputError(
            f"{run.checkpoint} is missing, and starting again would replace the trained model. "
            "Restore it, or train a new run."
        )
    return None


def data_of(
    run: Run, config: RunConfig, saved: Checkpoint | None, accept_changes: bool
) -> tuple[ImageSet, HeldOut | None]:
    """The images, read and split as they were."""
    settings = config.data.with_overrides({"source": config.data.source or str(run.data.resolve())})
    if not config.data.source:  # a run's own copy has its own names for these
        settings = settings.with_overrides({"image_column": None, "label_column": None})
    if saved is None:
        return split.for_new_run(cache.prepare(settings), config)
    for name, value in saved.data.get("settings", {}).items():
        if settings.model_dump(mode="json")[name] != value:
            raise InputError(
                f"data.{name} was {value} when this run was saved. Undo the edit in {run.config}, "
                "or change it in a new run with `train --from`."
            )
    if config.data.source:  # a run's own copy is already prepared
        settings = settings.with_overrides(saved.data.get("reading", {}))
    dataset = cache.prepare(settings, saved.data["fingerprint"])
    if dataset.channels != saved.data["channels"]:  # other data; the nets cannot change to suit it
        settings = settings.with_overrides({"channels": saved.data["channels"]})
        dataset = cache.prepare(settings, saved.data["fingerprint"])
    if not accept_changes and saved.data["digest"] != dataset.digest(settings.classes):
        raise InputError(
            f"The images in {settings.source} have changed since this run was saved. Restore "
            f"them, or go on with them as they are now: --data {quoted(str(settings.source))}"
        )
    if saved.data["classes"] != (dataset.classes if settings.classes else []):
        raise InputError(
            f"This run has the classes {saved.data['classes']}, and the data has "
            f"{dataset.classes}. Give data with the run's classes."
        )
    return split.for_resumed_run(dataset, config, saved.data)

"""Starts a run from another's weights: to fine-tune them all, or to retrain one level."""

from collections.abc import Mapping
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

import torch
from torch import Tensor

from octavegan import model_io
from octavegan.core.image_spec import ImageSpec
from octavegan.core.plan import Plan, Stage
from octavegan.core.sampler import Sampler
from octavegan.data.imageset import DataSettings
from octavegan.errors import InputError
from octavegan.presets import RunConfig
from octavegan.storage.run_dir import Run
from octavegan.storage.tensor_files import read_tensors
from octavegan.utils.files import AnyPath


def inherited(given: AnyPath) -> dict[str, object]:
    """The settings that follow from the model, unless the user gives others."""
    stored, source = model_io.read(path := model_io.located(given))
    method, spec = stored.method, stored.pictures
    return {
        "preset": stored.preset,
        "start.model": str(path.resolve()),
        "start.levels": len(source.levels(source.draw([0]), source.labels([0], None))),
        **{f"data.{name}": value for name, value in spec.preparation().items()},
        # A scale that suited its images could turn others all white or black.
        **({"data.bits": None, "data.range": None} if spec.automatic_scale else {}),
        "data.version": DataSettings().version,
        **({"data.holdout": spec.held_out_count} if spec.held_out else {}),
        "data.channels": None if spec.channels == 1 else spec.channels,
        "method.kind": method.kind,
        **{f"method.{name}": attrgetter(name)(method) for name in method.SHAPE},
        # Or a run of another model size could not take over the trained heads.
        **({"method.head_width": method.head_width} if hasattr(method, "head_width") else {}),
    }


def is_named(stage: Stage, level: str) -> bool:
    """Its size may be written whole or as its short side."""
    return level in (stage.name, min(stage.name.split("x"), key=int))


def single_stage(plan: Plan, level: str) -> Plan:
    """The plan of one stage."""
    weights = [id(p) for s in plan.stages for group in s.groups.values() for p in group.parameters]
    if len(plan.stages) == 1 or len(set(weights)) < len(weights):
        raise InputError(
            "This model has no levels that train apart, as LAPGAN's do. "
            "Train it further with `octavegan resume`, or anew with `octavegan train`."
        )
    for stage in plan.stages:
        if is_named(stage, level):
            return replace(plan, stages=[stage])
    names = ", ".join(stage.name for stage in plan.stages)
    raise InputError(f"There is no level {level}. Choose from: {names}.")


@torch.no_grad()
def load_pretrained(plan: Plan, config: RunConfig, path: Path) -> None:
    """Layers that the model lacks stay fresh, and so does a level that is being retrained."""
    stored, source = model_io.read(path)
    for name in stored.method.SHAPE:
        theirs, ours = map(attrgetter(name), (stored.method, config.method))
        if theirs != ours:
            raise _impossible(path, f"method.{name}", theirs, ours, "Leave it to the model.")
    own, given = plan.sampler.state_dict(), source.state_dict()
    # Other classes are learnt anew, where each has a vector of its own, and a base is fitted anew.
    clashes = {name for name in own.keys() & given if own[name].shape != given[name].shape}
    if any(".classes." not in name and ".mixture." not in name for name in clashes):
        raise _other_pictures(path, source.image_spec, plan.sampler.image_spec)
    if config.start.level:
        clashes |= _trained_by(plan.stages[0], plan.sampler)
    taken = {name: given[name] for name in own.keys() & given.keys() - clashes}
    plan.sampler.load_state_dict(own | taken)
    if config.start.level:
        return
    plan.sampler.zero_new_layers(own.keys() - taken)
    if path.is_dir() and Run(path).checkpoint.exists():
        _load_discriminators(plan, read_tensors(Run(path).checkpoint, "checkpoint")[1])
    for group in (group for stage in plan.stages for group in stage.groups.values()):
        for parameter, ema in zip(group.parameters, group.ema_parameters, strict=False):
            parameter.copy_(ema)


def _trained_by(stage: Stage, sampler: Sampler) -> set[str]:
    trained = {id(p) for group in stage.groups.values() for p in group.ema_parameters}
    return {name for name, parameter in sampler.named_parameters() if id(parameter) in trained}


def _load_discriminators(plan: Plan, saved: Mapping[str, Tensor]) -> None:
    """All that fits. A fresh discriminator would first undo much of what the generator knows."""
    for name, tensor in plan.nets.state_dict().items():
        if (old := saved.get(f"nets/{name}")) is not None and old.shape == tensor.shape:
            tensor.copy_(old)


def _other_pictures(path: Path, theirs: ImageSpec, ours: ImageSpec) -> InputError:
    if theirs.channels != ours.channels:
        remedy = f"Use --set data.channels={theirs.channels}."
        return _impossible(path, "data.channels", theirs.channels, ours.channels, remedy)
    if len(theirs.classes) != len(ours.classes) and theirs.size == ours.size:
        there, here = (f"{len(spec.classes)} classes" for spec in (theirs, ours))
        return _impossible(path, "data.classes", there, here, "Give data with as many.")
    remedy = "Keep its size, or double it if its nets allow, and keep its number of classes."
    return _impossible(path, "data.size", theirs.size, ours.size, remedy)


def _impossible(path: Path, setting: str, theirs: object, ours: object, remedy: str) -> InputError:
    return InputError(
        f"Cannot start from {path}: {setting} is {theirs} there and {ours} here. {remedy}"
    )

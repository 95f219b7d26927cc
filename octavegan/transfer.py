"""Starts a run from another's weights: to fine-tune them all, or to retrain one level."""

from collections.abc import Mapping
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

import torch
from torch import Tensor

from octavegan import model
from octavegan.errors import InputError
from octavegan.files import AnyPath
from octavegan.plan import Plan, Stage
from octavegan.presets import RunConfig
from octavegan.sampler import Pictures, Sampler
from octavegan.storage import read_tensors
from octavegan.training.folder import Run


def inherited(given: AnyPath) -> dict[str, object]:
    """The settings that follow from the model, unless the user gives others."""
    blueprint, source = model.read(path := model.located(given))
    method, pictures = blueprint.method, blueprint.pictures
    return {
        "preset": blueprint.preset,
        "start.model": str(path.resolve()),
        "start.levels": len(source.levels(source.draw([0]), source.labels([0], None))),
        "data.size": pictures.uncropped or pictures.size,
        "data.crop": pictures.size if pictures.uncropped else None,
        "data.channels": None if pictures.channels == 1 else pictures.channels,
        "method.kind": method.kind,
        **{f"method.{name}": attrgetter(name)(method) for name in method.SHAPE},
    }


def is_named(stage: Stage, level: str) -> bool:
    """Its size may be written whole or as its short side."""
    return level in (stage.name, min(stage.name.split("x"), key=int))


def only(plan: Plan, level: str) -> Plan:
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
def adopt(plan: Plan, config: RunConfig, path: Path) -> None:
    """Layers that the model lacks stay fresh, and so does a level that is being retrained."""
    blueprint, source = model.read(path)
    for name in blueprint.method.SHAPE:
        theirs, ours = map(attrgetter(name), (blueprint.method, config.method))
        if theirs != ours:
            raise _impossible(path, f"method.{name}", theirs, ours, "Leave it to the model.")
    own, given = plan.sampler.state_dict(), source.state_dict()
    # Other classes are learnt anew, where each has a vector of its own, and a base is fitted anew.
    clashes = {name for name in own.keys() & given if own[name].shape != given[name].shape}
    if any(".classes." not in name and ".mixture." not in name for name in clashes):
        raise _other_pictures(path, source.pictures, plan.sampler.pictures)
    if config.start.level:
        clashes |= _trained_by(plan.stages[0], plan.sampler)
    taken = {name: given[name] for name in own.keys() & given.keys() - clashes}
    plan.sampler.load_state_dict(own | taken)
    if config.start.level:
        return
    plan.sampler.quieten(own.keys() - taken)
    if path.is_dir() and Run(path).checkpoint.exists():
        _take_critics(plan, read_tensors(Run(path).checkpoint, "checkpoint")[1])
    for group in (group for stage in plan.stages for group in stage.groups.values()):
        for parameter, average in zip(group.parameters, group.averages, strict=False):
            parameter.copy_(average)


def _trained_by(stage: Stage, sampler: Sampler) -> set[str]:
    averages = {id(p) for group in stage.groups.values() for p in group.averages}
    return {name for name, parameter in sampler.named_parameters() if id(parameter) in averages}


def _take_critics(plan: Plan, saved: Mapping[str, Tensor]) -> None:
    """All that fits. A fresh critic would first undo much of what the generator knows."""
    for name, tensor in plan.nets.state_dict().items():
        if (old := saved.get(f"nets/{name}")) is not None and old.shape == tensor.shape:
            tensor.copy_(old)


def _other_pictures(path: Path, theirs: Pictures, ours: Pictures) -> InputError:
    if theirs.channels != ours.channels:
        remedy = f"Use --set data.channels={theirs.channels}."
        return _impossible(path, "data.channels", theirs.channels, ours.channels, remedy)
    if len(theirs.classes) != len(ours.classes) and theirs.size == ours.size:
        there, here = (f"{len(pictures.classes)} classes" for pictures in (theirs, ours))
        return _impossible(path, "data.classes", there, here, "Give data with as many.")
    remedy = "Keep its size, or double it if its nets allow, and keep its number of classes."
    return _impossible(path, "data.size", theirs.size, ours.size, remedy)


def _impossible(path: Path, setting: str, theirs: object, ours: object, remedy: str) -> InputError:
    return InputError(
        f"Cannot start from {path}: {setting} is {theirs} there and {ours} here. {remedy}"
    )

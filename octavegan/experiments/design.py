"""What an experiment declares, and what a user asks of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple, cast

from pydantic import PositiveFloat, PositiveInt

from octavegan.config import Settings, between, flatten
from octavegan.evaluation.evaluate import MAX_COUNT
from octavegan.presets import RunConfig, compose

Changes = Mapping[str, object]
SampleCount = Annotated[int, between(2, MAX_COUNT)]


@dataclass(frozen=True)
class Row:
    name: str  # of its files
    label: str
    preset: str
    settings: Changes = field(default_factory=dict)
    factors: Mapping[str, int] = field(default_factory=dict)  # multiply settings, whatever they are
    length: int = 1  # times the others' images; 0 is a single step
    timed: bool = False  # it gets the first row's time instead of its images


class Claim(NamedTuple):
    """The row `better` beats the row, or the number, `worse`."""

    text: str
    score: str
    better: str
    worse: str | float
    worse_score: str | None = None  # if that row is judged by another


@dataclass(frozen=True, kw_only=True)
class Experiment:
    title: str
    rows: Sequence[Row]
    metrics: Sequence[str]
    claims: Sequence[Claim]
    settings: Changes = field(default_factory=dict)
    small: Changes  # what lets a short run on a CPU learn anything
    small_lr_factor: int = 1  # then multiplies each row's own rate
    snapshots: int = 0  # scored along each run
    probes: bool = False  # also fits a linear probe to each discriminator, if there are classes
    for_study: bool = False  # also looks for copies, and exports the models

    @property
    def small_changes(self) -> dict[str, object]:
        """For the table."""
        rate = {"method.lr": f"{self.small_lr_factor} times the row's"}
        return dict(self.small) | (rate if self.small_lr_factor != 1 else {})


class Request(Settings):
    """All that must stay the same when an experiment goes on. Seeds may be added."""

    name: str
    size: str | None
    minutes: PositiveFloat | None
    images: PositiveInt | None
    count: SampleCount | None
    reals: SampleCount | None
    features: str | None
    weights: str | None
    precision: str
    small: bool
    settings: dict[str, Any]


def config_of(experiment: Experiment, row: Row, request: Request, device: str) -> RunConfig:
    """The user's settings come last, and so apply to every row."""
    changes = {**experiment.settings, **(experiment.small if request.small else {}), **row.settings}
    if request.small and experiment.small_lr_factor != 1:
        changes["method.lr"] = experiment.small_lr_factor * cast(float, changes["method.lr"])
    changes |= request.settings | ({"data.size": request.size} if request.size else {})
    changes |= {"train.device": device, "checkpoint.snapshots": experiment.snapshots}
    config = compose(row.preset, None, changes)
    values = flatten(config.model_dump())
    return config.with_overrides(
        {name: factor * values[name] for name, factor in row.factors.items()}
    )

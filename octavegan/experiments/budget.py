"""How long each row trains and how many samples score it, from timings on this machine."""

import math
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import torch

from octavegan.config import Settings
from octavegan.data.imageset import ImageSet
from octavegan.data.loader import BatchLoader
from octavegan.evaluation.evaluate import default_count
from octavegan.experiments.design import Experiment, Request, Row
from octavegan.presets import RunConfig
from octavegan.run import build
from octavegan.run.start import new_run
from octavegan.storage.run_dir import Run
from octavegan.training.compile.modes import ExecutionMode
from octavegan.training.step import Step
from octavegan.utils import console
from octavegan.utils.devices import pick_device, timed_call, tuned_for_training

SCORING_SHARE = 0.2  # of the minutes, at most
OVERHEAD = 1.07  # a run's time, over that of its steps alone
TRIAL_SECONDS = 0.2
FEW, MORE, FEWEST_SAMPLES = 8, 72, 32

Setups = Mapping[str, tuple[RunConfig, ImageSet]]  # by row


class Scale(Settings):
    images: int  # of an ordinary row
    count: int  # samples for each score


class Pace(NamedTuple):
    seconds_per_image: float  # over the whole schedule
    published: int  # images
    step_reals: int
    stages: int


def fit(
    experiment: Experiment,
    request: Request,
    setups: Setups,
    seeds: int,
    score: Callable[[Path, int, int | None], object],
    started: float,
) -> Scale:
    """Also tries the scoring, so that missing weights stop the experiment before it trains."""
    rows = [row for row in experiment.rows if row.name in setups]
    config, dataset = setups[rows[-1].name]
    count = request.count or default_count(pick_device(config.train.device))
    with tempfile.TemporaryDirectory() as folder, console.silenced():
        began, tiny = time.monotonic(), config.with_overrides({"train.images": 1})
        run = new_run(tiny, dataset, Run(Path(folder) / "trial"), began, gives_verdict=False)
        per_run = time.monotonic() - began
        score(run.latest, FEW, request.reals)  # which also caches the features of those reals
        paces = {
            row.name: _pace(*setups[row.name], timed=bool(request.minutes) and not row.timed)
            for row in rows
        }
        if not request.minutes:
            published = max(paces[row.name].published for row in rows if row.length == 1)
            return Scale(images=_whole_steps(request.images or published, paces), count=count)
        per_score, more = (timed_call(score, run.latest, samples, None) for samples in (FEW, MORE))

    left, runs = 60 * request.minutes - (time.monotonic() - started), len(rows) * seeds
    per_sample = max((more - per_score) / (MORE - FEW), 1e-4)
    scores = runs * max(experiment.snapshots, 1)
    affordable = int((SCORING_SHARE * left / scores - per_score) / per_sample)
    count = request.count or _rounded(min(max(affordable, FEWEST_SAMPLES), count))
    left -= runs * per_run + scores * (per_score + count * per_sample)

    def seconds_per_image(row: Row) -> float:
        return row.length * paces[rows[0].name if row.timed else row.name].seconds_per_image

    images = left / (OVERHEAD * seeds * sum(map(seconds_per_image, rows)))
    if _whole_steps(images, paces) > images:
        console.say("Even the shortest runs take longer than that. Going on with those.")
    return Scale(images=_whole_steps(images, paces), count=count)


def _whole_steps(images: float, paces: Mapping[str, Pace]) -> int:
    """Fewer, so that every row can see exactly as many, but enough for a step in each stage."""
    step = math.lcm(*(pace.step_reals for pace in paces.values()))
    return step * max(int(images // step), *(pace.stages for pace in paces.values()))


def _rounded(count: int) -> int:
    return count - count % 10 ** (len(str(count)) - 2)


def _pace(config: RunConfig, dataset: ImageSet, timed: bool) -> Pace:
    setup = build.make_setup(config, dataset)
    config, device = build.resolve_config(config, dataset, setup), setup.device
    plan = build.make_plan(config, setup, fresh=False)
    seconds, downscales = 0.0, [stage.downscale for stage in plan.stages]
    batches = BatchLoader(setup.images, setup.labels, downscales, 0, device)
    with closing(batches), tuned_for_training(), torch.enable_grad():
        for stage in plan.stages if timed else ():
            with closing(Step(plan, stage, batches, 0, config.train.micro_batch)) as step:
                ExecutionMode("graph", device)(step, lambda one_step: 0)
                times = [timed_call(step, 0.5, 0, 0)]
                while len(times) < 3 or sum(times) < TRIAL_SECONDS:
                    times.append(timed_call(step, 0.5, len(times), 0))
            seconds += stage.length * statistics.median(times[1:]) / stage.reals_per_step
    published = sum(stage.length for stage in plan.stages)
    step_reals = sum(phase.reals for phase in plan.stages[-1].phases)
    return Pace(seconds / published, published, step_reals, len(plan.stages))

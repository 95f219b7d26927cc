"""Scores a run as it goes, keeps its best model, and notices a collapse."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from octavegan.errors import InputError
from octavegan.metrics.quick import Sketch
from octavegan.plan import Stage
from octavegan.storage import read_tensors
from octavegan.training.job import Job
from octavegan.training.position import Position

SAMPLES = {"cuda": 1024, "other": 512}
FEWEST_SAMPLES = 8
IMAGES_PER_SAMPLE = 16  # a stage that has seen fewer gets a smaller and rougher score
MOST_SCORES = 40  # in a run
TIME_SHARE = 0.035
# A run that must repeat exactly cannot ask the clock, so it counts images.
EXACT_IMAGES_PER_SAMPLE = 40
# The score is noisy, and blind to much that goes on improving, so a later model wins a near tie.
TOLERANCE = 1.15
COLLAPSED_VARIETY = 0.25
COLLAPSE_WARNING = (
    "The generator has collapsed: its pictures are far more alike than yours. If that lasts, "
    "train again with another --seed, a lower method.lr or a larger --batch."
)


class Watch:
    """Scoring reads the averaged weights and draws its own noise, so training never feels it."""

    def __init__(self, job: Job, position: Position) -> None:
        self.job, self.position, self.stages = job, position, job.plan.stages
        self.samples = SAMPLES.get(job.device.type, SAMPLES["other"])
        self.counts_images = position.unit == "images" and job.device.type == "cpu"
        self.next_seconds = self.next_spent = 0.0
        self.reals: tuple[int, Sketch] | None = None
        self.collapsed = False

    def is_due(self, images_before: int, stage_is_over: bool) -> bool:
        """Asked after each step."""
        now = self.position
        if stage_is_over or self._samples() < self.samples:
            return stage_is_over
        if self.counts_images:
            gap = max(EXACT_IMAGES_PER_SAMPLE * self.samples, (now.ends - now.begins) / MOST_SCORES)
            return now.images // gap > images_before // gap
        return now.seconds >= self.next_seconds and now.spent >= self.next_spent

    def score(self) -> dict[str, float]:
        """Values for the log. The sampler must be ready to show the present point."""
        now, stage, began = self.position, self.stages[self.position.stage], time.monotonic()
        count, progress = self._samples(), now.progress(self.stages)
        values = self._quick(count)
        if stage.judge:
            values[stage.judge.name] = stage.judge.measure(count)
        # A refiner that has hardly trained adds nothing, and a likelihood rewards that.
        competes = progress >= 0.5 if stage.judge else stage is self.stages[-1]
        if competes and all(map(math.isfinite, values.values())):
            self._offer(stage, values, count)
        # A young generator draws one blur, and that is no collapse.
        young = count < self.samples or now.fraction < 0.25
        self.collapsed = not young and values["variety"] < COLLAPSED_VARIETY
        cost = time.monotonic() - began
        self.next_seconds = now.seconds + cost / TIME_SHARE
        self.next_spent = now.spent + (now.ends - now.begins) / MOST_SCORES
        return values | {"scoring_seconds": round(cost, 3)}

    def _samples(self) -> int:
        affordable = self.position.stage_images // IMAGES_PER_SAMPLE
        return min(max(affordable, FEWEST_SAMPLES), self.samples)

    def _quick(self, count: int) -> dict[str, float]:
        job, sampler = self.job, self.job.plan.sampler
        rows, batch = np.resize(self._distinct, count), sampler.batch_size()
        blocks = [np.arange(start, min(start + batch, count)) for start in range(0, count, batch)]

        def fakes(seeds: np.ndarray) -> np.ndarray:
            return sampler.render(
                sampler.draw(seeds.tolist()), torch.tensor(job.labels[rows[seeds]])
            )

        def reals(places: np.ndarray) -> np.ndarray:
            pixels = job.pixels[rows[places]]
            # Alternately, and the other way round when a small set comes by again.
            flipped = job.mirror & (np.add(*np.divmod(places, len(self._distinct))) % 2 == 1)
            return np.where(flipped[:, None, None, None], pixels[:, :, ::-1], pixels)

        def sketch(pictures: Callable[[np.ndarray], np.ndarray]) -> Sketch:
            batches = (torch.tensor(pictures(block), device=job.device) for block in blocks)
            return Sketch.of(batches, sampler.size)

        if self.reals is None or self.reals[0] != count:
            self.reals = count, sketch(reals)
        found, expected = sketch(fakes), self.reals[1]
        return {
            "quick_score": found.distance(expected),
            "variety": found.variety(expected, len(self._distinct)),
        }

    @cached_property
    def _distinct(self) -> np.ndarray:
        """One picture of each image, since its four crops would make the reals look alike."""
        spread = self.job.pixels.spread(len(self.job.pixels))
        return spread[np.sort(np.unique(self.job.pixels.rows[spread], return_index=True)[1])]

    def _offer(self, stage: Stage, values: dict[str, float], count: int) -> None:
        """The best model's own header holds its score, so the two cannot disagree."""
        cost = -values[stage.judge.name] if stage.judge else values["quick_score"]
        header, best = self._best()
        record, contest = header.get("record", {}), [stage.name, self.job.data_identity["digest"]]
        # Scores of other counts do not compare. A rough one displaces only another rough one.
        if record.get("contest") == contest and record["samples"] >= min(SAMPLES.values()):
            if count < min(record["samples"], self.samples):
                return
            if count == record["samples"]:
                if cost > record["cost"] * (1 if stage.judge else TOLERANCE):
                    return
                cost = min(cost, record["cost"])
        own = {stage.judge.owns} if stage.judge else set()
        others = tuple(set(record.get("chosen", ())) - own)
        kept = {name: tensor for name, tensor in best.items() if name.startswith(others)}
        record = {
            "contest": contest,
            "samples": count,
            "cost": cost,
            "images": self.position.images,
            "chosen": sorted({*others, *own}),
        }
        state = self.job.plan.sampler.state_dict() | kept
        self.job.save_model(self.job.run.best, state, {"record": record})

    def _best(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        with suppress(FileNotFoundError, InputError):  # a damaged one is simply replaced
            return read_tensors(self.job.run.best, "model")
        return {}, {}

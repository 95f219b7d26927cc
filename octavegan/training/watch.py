"""Scores a run as it goes, keeps its best model, and notices a collapse."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch

from octavegan.errors import InputError
from octavegan.metrics.quick import Sketch
from octavegan.plan import Stage
from octavegan.storage import read_header, read_tensors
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
        now, team, count, began = self.position, self.job.team, self._samples(), time.monotonic()
        shares = team.gathered(self._own_share(count))
        values = self._judged(Sketch.joined(filter(None, shares)), count) if team.leads else {}
        values, cost = team.from_leader((values, time.monotonic() - began))
        # A young generator draws one blur, and that is no collapse.
        young = count < self.samples or now.fraction < 0.25
        self.collapsed = not young and values["variety"] < COLLAPSED_VARIETY
        self.next_seconds = now.seconds + cost / TIME_SHARE
        self.next_spent = now.spent + (now.ends - now.begins) / MOST_SCORES
        return values | {"scoring_seconds": round(cost, 3)}

    def _samples(self) -> int:
        affordable = self.position.stage_images // IMAGES_PER_SAMPLE
        return min(max(affordable, FEWEST_SAMPLES), self.samples)

    def _judged(self, found: Sketch, count: int) -> dict[str, float]:
        stage = self.stages[self.position.stage]
        if self.reals is None or self.reals[0] != count:
            self.reals = count, self._sketch(self._reals, np.arange(count))
        values = {
            "quick_score": found.distance(self.reals[1]),
            "variety": found.variety(self.reals[1], len(self._distinct)),
        }
        if stage.judge:
            values[stage.judge.name] = stage.judge.measure(count)
        # A refiner that has hardly trained adds nothing, and a likelihood rewards that.
        late = self.position.progress(self.stages) >= 0.5
        competes = late if stage.judge else stage is self.stages[-1]
        if competes and all(map(math.isfinite, values.values())):
            self._offer(stage, values, count)
        return values

    def _own_share(self, count: int) -> Sketch | None:
        seeds = np.array_split(np.arange(count), self.job.team.size)[self.job.team.rank]
        return self._sketch(self._fakes, seeds) if len(seeds) else None

    def _sketch(self, pictures: Callable[[np.ndarray], np.ndarray], places: np.ndarray) -> Sketch:
        sampler = self.job.plan.sampler
        blocks = np.split(places, range(sampler.batch_size(), len(places), sampler.batch_size()))
        batches = (torch.tensor(pictures(block), device=self.job.device) for block in blocks)
        return Sketch.of(batches, sampler.size)

    def _fakes(self, seeds: np.ndarray) -> np.ndarray:
        sampler, rows = self.job.plan.sampler, self._distinct[seeds % len(self._distinct)]
        return sampler.render(sampler.draw(seeds.tolist()), torch.tensor(self.job.labels[rows]))

    def _reals(self, places: np.ndarray) -> np.ndarray:
        rounds, places = np.divmod(places, len(self._distinct))
        pixels = self.job.pixels[self._distinct[places]]
        # Alternately, and the other way round when a small set comes by again.
        flipped = self.job.mirror & ((rounds + places) % 2 == 1)
        return np.where(flipped[:, None, None, None], pixels[:, :, ::-1], pixels)

    @cached_property
    def _distinct(self) -> np.ndarray:
        """One picture of each image, since its four crops would make the reals look alike."""
        return self.job.pixels.distinct()

    def _offer(self, stage: Stage, values: dict[str, float], count: int) -> None:
        """The best model's own header holds its score, so the two cannot disagree."""
        cost = -values[stage.judge.name] if stage.judge else values["quick_score"]
        record, contest = self._record(), [stage.name, self.job.data_identity["digest"]]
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
        best = read_tensors(self.job.run.best, "model")[1] if others else {}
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

    def _record(self) -> dict[str, Any]:
        with suppress(FileNotFoundError, InputError):  # a damaged one is simply replaced
            return read_header(self.job.run.best, "model").get("record", {})
        return {}

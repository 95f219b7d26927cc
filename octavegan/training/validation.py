"""Scores a run as it goes, keeps its best model, and notices a collapse."""

import math
import time
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch

from octavegan.core.plan import Stage
from octavegan.metrics.quick import COLLAPSED_VARIETY, QuickStats
from octavegan.storage.tensor_files import read_tensors
from octavegan.training.job import Job
from octavegan.training.state import TrainState

SAMPLES = {"cuda": 1024, "other": 512}
FEWEST_SAMPLES = 8
IMAGES_PER_SAMPLE = 16  # a stage that has seen fewer gets a smaller and rougher score
MOST_SCORES = 40  # in a run
TIME_SHARE = 0.035
# A run that must repeat exactly cannot ask the clock, so it counts images.
EXACT_IMAGES_PER_SAMPLE = 40
# The score is noisy, and blind to much that goes on improving, so a later model wins a near tie.
TOLERANCE = 1.15
COLLAPSE_WARNING = (
    "The generator has collapsed: its pictures are far more alike than yours. If that lasts, "
    "train again with another --seed, a lower method.lr or a larger --batch."
)


class Validator:
    """Scoring reads the averaged weights and draws its own noise, so training never feels it."""

    def __init__(self, job: Job, state: TrainState) -> None:
        self.job, self.state, self.stages = job, state, job.plan.stages
        self.samples = SAMPLES.get(job.setup.device.type, SAMPLES["other"])
        self.counts_images = state.unit == "images" and job.setup.device.type == "cpu"
        self.next_seconds = self.next_spent = 0.0
        self.reals: tuple[int, QuickStats] | None = None
        self.collapsed = False

    def is_due(self, images_before: int, stage_is_over: bool) -> bool:
        """Asked after each step."""
        now = self.state
        if stage_is_over or self._samples() < self.samples:
            return stage_is_over
        if self.counts_images:
            gap = max(EXACT_IMAGES_PER_SAMPLE * self.samples, (now.ends - now.begins) / MOST_SCORES)
            return now.images // gap > images_before // gap
        return now.seconds >= self.next_seconds and now.spent >= self.next_spent

    def score(self) -> dict[str, float]:
        """Values for the log. The sampler must be ready to show the present point."""
        now, ranks, count, began = self.state, self.job.ranks, self._samples(), time.monotonic()
        shares = ranks.gather(self._rank_stats(count))
        values = (
            self._metrics(QuickStats.joined(filter(None, shares)), count) if ranks.is_main else {}
        )
        values, cost = ranks.broadcast((values, time.monotonic() - began))
        # A young generator draws one blur, and that is no collapse.
        young = count < self.samples or now.fraction < 0.25
        self.collapsed = not young and values["variety"] < COLLAPSED_VARIETY
        self.next_seconds = now.seconds + cost / TIME_SHARE
        self.next_spent = now.spent + (now.ends - now.begins) / MOST_SCORES
        return values | {"scoring_seconds": round(cost, 3)}

    def _samples(self) -> int:
        affordable = self.state.stage_images // IMAGES_PER_SAMPLE
        return min(max(affordable, FEWEST_SAMPLES), self.samples)

    def _metrics(self, found: QuickStats, count: int) -> dict[str, float]:
        stage = self.stages[self.state.stage]
        if self.reals is None or self.reals[0] != count:
            self.reals = count, self._stats(self._reals, np.arange(count))
        values = {
            "quick_score": found.distance(self.reals[1]),
            "variety": found.variety(self.reals[1], len(self._distinct)),
        }
        if stage.metric:
            values[stage.metric.name] = stage.metric.compute(count)
        # A refiner that has hardly trained adds nothing, and a likelihood rewards that.
        late = self.state.progress(self.stages) >= 0.5
        competes = late if stage.metric else stage is self.stages[-1]
        if competes and all(map(math.isfinite, values.values())):
            self._keep_if_best(stage, values, count)
        return values

    def _rank_stats(self, count: int) -> QuickStats | None:
        seeds = np.array_split(np.arange(count), self.job.ranks.world_size)[self.job.ranks.rank]
        return self._stats(self._fakes, seeds) if len(seeds) else None

    def _stats(
        self, pictures: Callable[[np.ndarray], np.ndarray], places: np.ndarray
    ) -> QuickStats:
        sampler = self.job.plan.sampler
        batch = sampler.batch_size()
        blocks = np.split(places, range(batch, len(places), batch))
        batches = (torch.tensor(pictures(block), device=self.job.setup.device) for block in blocks)
        return QuickStats.of(batches, sampler.size)

    def _fakes(self, seeds: np.ndarray) -> np.ndarray:
        sampler, rows = self.job.plan.sampler, self._distinct[seeds % len(self._distinct)]
        return sampler.render(
            sampler.draw(seeds.tolist()), torch.tensor(self.job.setup.labels[rows])
        )

    def _reals(self, places: np.ndarray) -> np.ndarray:
        rounds, places = np.divmod(places, len(self._distinct))
        pixels = self.job.setup.images[self._distinct[places]]
        # Alternately, and the other way round when a small set comes by again.
        flipped = self.job.setup.mirror & ((rounds + places) % 2 == 1)
        return np.where(flipped[:, None, None, None], pixels[:, :, ::-1], pixels)

    @cached_property
    def _distinct(self) -> np.ndarray:
        """One picture of each image, since its four crops would make the reals look alike."""
        return self.job.setup.images.distinct()

    def _keep_if_best(self, stage: Stage, values: dict[str, float], count: int) -> None:
        """The best model's own header holds its score, so the two cannot disagree."""
        cost = -values[stage.metric.name] if stage.metric else values["quick_score"]
        record, contest = self.job.run.best_record(), [stage.name, self.job.data_identity["digest"]]
        # Scores of other counts do not compare. A rough one displaces only another rough one.
        if record.get("contest") == contest and record["samples"] >= min(SAMPLES.values()):
            if count < min(record["samples"], self.samples):
                return
            if count == record["samples"]:
                if cost > record["cost"] * (1 if stage.metric else TOLERANCE):
                    return
                cost = min(cost, record["cost"])
        own = {stage.metric.state_prefix} if stage.metric else set()
        others = tuple(set(record.get("chosen", ())) - own)
        best = read_tensors(self.job.run.best, "model")[1] if others else {}
        kept = {name: tensor for name, tensor in best.items() if name.startswith(others)}
        record = {
            "contest": contest,
            "samples": count,
            "cost": cost,
            "images": self.state.images,
            "chosen": sorted({*others, *own}),
        }
        weights = self.job.plan.sampler.state_dict() | kept
        self.job.save_model(self.job.run.best, weights, {"record": record})

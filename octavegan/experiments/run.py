"""Trains and scores each row of an experiment, passing over what is already done."""

import json
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from octavegan import api
from octavegan.config import flatten, parse_size, split_list
from octavegan.data import cache, holdout
from octavegan.errors import Divergence, InputError, require_choice, require_range
from octavegan.evaluation.evaluate import Evaluation, evaluate
from octavegan.evaluation.nearest import nearest
from octavegan.experiments import budget, probe, results
from octavegan.experiments.catalogue import EDITION, EXPERIMENTS, first_edition
from octavegan.experiments.design import Experiment, Request, Row, config_of
from octavegan.inference.export import export
from octavegan.inference.sample_files import write_samples
from octavegan.metrics.features import KINDS
from octavegan.model_io import load
from octavegan.presets import RunConfig, one_length
from octavegan.run.start import new_run
from octavegan.storage import guard
from octavegan.storage.image_files import table, write_image
from octavegan.storage.run_dir import Run, is_vacant, locked
from octavegan.storage.tensor_files import FORMAT_VERSION, check_version, read_header
from octavegan.training.reporting.log import read_lines, snapshots
from octavegan.utils import console
from octavegan.utils.arguments import checked
from octavegan.utils.devices import describe, pick_device
from octavegan.utils.files import AnyPath, expanded, write_text

MAX_SEEDS, MOST_REFINEMENTS, MOST_SEARCHED = 100, 1000, 500
OWN_SETTINGS = ("seed", "preset", "train.images", "train.minutes", "train.device")


@checked
def experiment(
    name: str,
    data: api.Data,
    *,
    out: AnyPath,
    minutes: float | None = None,
    images: int | None = None,
    seeds: Iterable[int] = (0,),
    size: api.AnySize | None = None,
    count: int | None = None,
    reals: int | None = None,
    features: str | None = None,
    weights: AnyPath | None = None,
    precision: str = "fp32",
    full: bool = False,
    small: bool = False,
    device: str = "auto",
    settings: Mapping[str, object] | None = None,
    started: float | None = None,
) -> dict[str, Any]:
    """Runs it in the folder `out`, or goes on with it there. Gives what `results.json` holds.

    `minutes` are for everything, and `images` for each row. With neither, it has the paper's scale.
    """
    started, seeds = started or time.monotonic(), list(dict.fromkeys(map(_seed, seeds)))
    require_choice("experiment", name, EXPERIMENTS)
    require_range("The number of seeds", len(seeds), 1, MAX_SEEDS)
    if full and small:
        raise InputError("--full keeps the published nets, and --small narrows them. Keep one.")
    shortened = minutes is not None or images is not None
    request = Request.parse(
        {
            "name": name,
            "size": None if size is None else str(parse_size(size)),
            "minutes": minutes,
            "images": images,
            "count": count,
            "reals": reals,
            "features": features,
            "weights": str(expanded(weights).resolve()) if weights else None,
            "precision": precision,
            "small": small or (shortened and not full and pick_device(device).type != "cuda"),
            "settings": json.loads(json.dumps(flatten(settings or {}), default=str)),
        }
    )
    one_length({"train.minutes": minutes, "train.images": images})
    if own := min(set(OWN_SETTINGS) & request.settings.keys(), default=None):
        raise InputError(f"The experiment decides {own}. Use its flags instead of --set.")
    folder = expanded(out)
    if not ((folder / "experiment.json").exists() or is_vacant(folder)):
        raise InputError(f"{folder} exists and holds no experiment. Choose another --out.")
    lab = _Runner(_design(name, folder), request, data, folder, device)
    guard.check_own(folder.glob("*.*"))
    with locked(folder):
        return lab.run(seeds, started)


def _design(name: str, folder: Path) -> Experiment:
    """One that was begun goes on with the rows that it began with."""
    path = folder / "experiment.json"
    is_first = path.exists() and "edition" not in json.loads(path.read_text("utf-8"))
    return first_edition(name) if is_first else EXPERIMENTS[name]


def _seed(given: object) -> int:
    return RunConfig().with_overrides({"seed": given}).seed


@dataclass
class _Runner:
    design: Experiment
    request: Request
    data: api.Data
    folder: Path
    device: str

    def __post_init__(self) -> None:
        self.notes: list[str] = []
        self.setups = {}
        configs = [config_of(self.design, r, self.request, self.device) for r in self.design.rows]
        for row, config in zip(self.design.rows, configs, strict=True):
            config.method.check(config.data.crop or config.data.size)
            dataset = holdout.chosen(cache.prepare_any(self.data, config.data))
            if row.settings.get("data.classes") and not dataset.is_labelled:
                self.notes.append(f"{row.label} is left out, as the images have no classes.")
            else:
                self.setups[row.name] = config, dataset
        self.rows = [row for row in self.design.rows if row.name in self.setups]
        if self.design.probes and not dataset.is_labelled:
            self.notes.append("The linear probe is left out, as the images have no classes.")
        differing = {name for row in self.rows for name in row.settings}
        differing |= {"train.batch"} if "method.batch" in differing else set()
        for name in sorted(differing & self.request.settings.keys()):
            self.notes.append(f"--set {name} replaces a setting that the rows were to differ in.")

    def run(self, seeds: list[int], started: float) -> dict[str, Any]:
        for note in self.notes:
            console.say(note)
        scale, done = self._scale(len(seeds), started), self._finished()
        nets = "small nets" if self.request.small else "the published nets"
        console.say(
            f"Each row has {nets} and {scale.images:,} images; {scale.count:,} samples score it."
        )
        for seed in seeds:
            for row in self.rows:
                if (row.name, seed) not in done:
                    console.say(f"\n{row.label}, seed {seed}")
                    done[row.name, seed] = self._measured(row, seed, scale, done)
                    self._write(scale, done)
        return self._write(scale, done)

    def _scale(self, seeds: int, started: float) -> budget.Scale:
        path, dataset = self.folder / "experiment.json", self.setups[self.rows[0].name][1]
        wanted = self.request.model_dump()
        wanted["data"] = dataset.manifest.digest
        wanted["labels"] = [
            each.digest(config.data.classes) for config, each in self.setups.values()
        ]
        if not path.exists():
            console.say("Trying the training and the scoring.")
            scale = budget.fit(self.design, self.request, self.setups, seeds, self._score, started)
            stored = {"format_version": FORMAT_VERSION, "edition": EDITION, **wanted}
            stored["scale"] = scale.model_dump()
            write_text(path, json.dumps(stored, indent=2))
        stored = json.loads(path.read_text("utf-8"))
        check_version(path, stored.get("format_version"))
        for record in (stored, wanted):  # a list may be given as text
            record["settings"] = {name: split_list(v) for name, v in record["settings"].items()}
        if name := next((name for name, v in wanted.items() if stored.get(name, v) != v), None):
            was = {"data": "other images", "labels": "other labels"}.get(name)
            was = was or f"{name} = {stored[name]}"
            raise InputError(
                f"{self.folder} holds an experiment that was begun with {was}. "
                "Repeat its command to go on with it, or choose another --out."
            )
        return budget.Scale.parse(stored["scale"])

    def _finished(self) -> results.Outcomes:
        paths = self.folder.glob("runs/*/scores.json")
        outcomes = (json.loads(path.read_text("utf-8")) for path in paths)
        return {(outcome["row"], outcome["seed"]): outcome for outcome in outcomes}

    def _measured(
        self, row: Row, seed: int, scale: budget.Scale, done: results.Outcomes
    ) -> dict[str, Any]:
        run = Run(self.folder / "runs" / f"{row.name}-seed{seed}")
        first = done[self.rows[0].name, seed] if row.timed else None
        outcome: dict[str, Any] = {"row": row.name, "seed": seed} | self._trained(
            row, seed, run, scale, first
        )

        def scored(model: Path) -> Evaluation:
            return self._score(model, scale.count, self.request.reals)

        # The last model, since choosing among checkpoints would favour the noisier rows.
        outcome |= scored(run.latest)
        if self.design.snapshots:
            earlier = [path for images, path in snapshots(run) if images < outcome["images"]]
            curve = [read_header(path, "model")["point"] | scored(path).scores for path in earlier]
            end = {key: outcome[key] for key in ("images", "seconds")} | outcome["scores"]
            outcome["curve"] = [*curve, end]
        model, name = load(run.latest, self.device), run.path.name
        write_samples(model, range(64), self.folder / "samples" / f"{name}.png", overwrite=True)
        if self.design.probes and (dataset := self.setups[row.name][1]).is_labelled:
            outcome["scores"]["probe_accuracy"] = probe.of_discriminator(run, dataset, self.device)
        if self.design.for_study:
            searched = min(scale.count, MOST_SEARCHED)
            found = nearest(model, self.data, count=searched, device=self.device)
            outcome["scores"]["copying_rate"] = found.copying_rate
            write_image(self.folder / "nearest" / f"{name}.png", table(found.columns))
            export(model, self.folder / "models" / f"{name}.safetensors", overwrite=True)
        write_text(run.path / "scores.json", json.dumps(outcome, indent=2))
        return outcome

    def _trained(
        self, row: Row, seed: int, run: Run, scale: budget.Scale, first: Mapping[str, Any] | None
    ) -> dict[str, Any]:
        (config, dataset), device = self.setups[row.name], describe(pick_device(self.device))
        if first and first["device"] != device:
            raise InputError(f"This row is timed against a run on {first['device']}. Go on there.")
        length = {"train.images": max(row.length * scale.images, 1)}
        length = {"train.minutes": first["seconds"] / 60} if first else length
        diverged = False
        try:
            if run.config.exists():
                api.resume(run, device=self.device, data=dataset.settings.source)
            else:
                new_run(
                    config.with_overrides({"seed": seed, **length}),
                    dataset,
                    run,
                    time.monotonic(),
                    gives_verdict=False,
                )
        except Divergence as error:  # a result like any other, in an ablation
            console.say(str(error))
            diverged = True
        lines = read_lines(run) or [{"images": 0, "seconds": 0.0, "stage": ""}]
        growing = [line for line in lines if line["stage"] != lines[-1]["stage"]]
        return {
            "images": lines[-1]["images"],
            "seconds": lines[-1]["seconds"],
            "last_stage_began": {key: growing[-1][key] for key in ("images", "seconds")}
            if growing
            else None,
            "device": device,
            "diverged": diverged,
            "rolled_back": any("retries" in line for line in lines),
        }

    def _score(self, model: Path, count: int, reals: int | None) -> Evaluation:
        kind = KINDS.get(self.request.features or "")
        return evaluate(
            model,
            self.data,
            metrics=[m for m in self.design.metrics if m != "is" or not kind or kind.classifies],
            count=count,
            reals=reals,
            features=self.request.features,
            weights=self.request.weights,
            precision=self.request.precision,
            parzen_samples=min(count, MOST_REFINEMENTS),
            device=self.device,
        )

    def _write(self, scale: budget.Scale, done: results.Outcomes) -> dict[str, Any]:
        found = results.gathered(self.design, self.request, scale, done, self.notes)
        results.write(self.folder, self.design, found)
        return found

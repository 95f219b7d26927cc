import json
import signal
from pathlib import Path

import numpy as np
import pytest

import octavegan
from octavegan import InputError, Interrupted, Run
from octavegan.cli.experiments import NAMES
from octavegan.experiments import budget, results
from octavegan.experiments.catalogue import EXPERIMENTS
from octavegan.experiments.design import Request, config_of
from octavegan.presets import compose
from octavegan.training.step import Step
from tests.helpers import dino_folder, noise_images, read_log

NARROW = {"method.width_scale": 0.02, "method.batch": 4}
SMALL_STEPS = {"method.max_width": 4, "method.batch": 16, "method.critic_steps": 1}


def run(name, data, **options):
    settings = {"method.max_width": 4} if name.startswith("pggan") else NARROW
    defaults = {"out": "out", "images": 16, "count": 4, "size": 16, "settings": settings}
    if name.startswith("selfsup"):
        defaults |= {"features": "dinov2", "weights": dino_folder(), "count": 2}
    return octavegan.experiment(name, data, device="cpu", **defaults | options)


def configs(name):
    blank = dict.fromkeys(("size", "minutes", "images", "count", "reals", "features", "weights"))
    request = Request(name=name, precision="fp32", small=False, settings={}, **blank)
    design = EXPERIMENTS[name]
    return {row.name: config_of(design, row, request, "cpu") for row in design.rows}


def test_the_declarations_are_the_papers():
    assert all(name in NAMES for name in EXPERIMENTS)
    rows = {name: config.method for name, config in configs("pggan-ablation").items()}
    assert list(rows) == ["a", "b", "c", "d", "e-star", "e", "f", "g", "h"]
    paper = {"base_width": 2048, "total_images": 10**7, "lr_ramp_images": 0, "batch": 16}
    assert rows["g"] == compose("pggan").method.with_overrides(paper)
    assert rows["h"] == rows["g"].with_overrides({"base_width": 8192, "total_images": 2 * 10**7})
    assert [c.method for c in configs("pggan-convergence").values()] == [rows["b"], rows["a"]]
    patches = [config.method.tasks for config in configs("selfsup-patches").values()]
    assert [tasks.grid for tasks in patches] == [(1, 2), (2, 2), (3, 3), (4, 4)]
    assert all(tasks.rotation and tasks.overlap == 1 / 8 for tasks in patches)


def test_the_ablation_gives_its_rows_equal_images(photos):
    found = run("pggan-ablation", photos, images=1000)
    assert [row["runs"][0]["images"] for row in found["rows"].values()] == [960] * 8 + [1920]
    assert found == json.loads(Path("out/results.json").read_text())
    assert {claim["verdict"] for claim in found["claims"]} == {"cannot tell"}
    assert len(list(Path("out/samples").glob("*.png"))) == 9
    direct = octavegan.evaluate(
        "out/runs/g-seed0/latest.safetensors", photos, metrics="swd", count=4
    )
    assert found["rows"]["g"]["mean"]["swd"] == direct.scores["swd"]


def test_an_experiment_goes_on_where_it_stopped_and_takes_more_seeds(photos, monkeypatch):
    whole, plain, calls = run("selfsup-overlap", photos, out="whole"), Step.__call__, []

    def counted(step, *arguments):
        calls.append(arguments)
        if len(calls) == 1 + 4 + 2:  # the trial, the first row, and half of the second
            signal.raise_signal(signal.SIGINT)
        return plain(step, *arguments)

    monkeypatch.setattr(Step, "__call__", counted)
    with pytest.raises(Interrupted):
        run("selfsup-overlap", photos)
    found = run("selfsup-overlap", photos, seeds=[0, 1])
    assert len(calls) == 1 + 4 * 4
    for name, row in found["rows"].items():
        scores = [each["scores"]["fd_dinov2_custom"] for each in row["runs"]]
        assert scores[0] == whole["rows"][name]["mean"]["fd_dinov2_custom"] != scores[1]
        assert row["std"]["fd_dinov2_custom"] == pytest.approx(np.std(scores, ddof=1))
    assert "±" in Path("out/table.md").read_text("utf-8").splitlines()[4]
    with pytest.raises(InputError, match="begun with images = 16"):
        run("selfsup-overlap", photos, images=32)
    with pytest.raises(InputError, match="other images"):
        run("selfsup-overlap", photos / "warm")


def test_convergence_compares_at_equal_time(photos):
    found = run("pggan-convergence", photos, images=160, settings=SMALL_STEPS)
    growing, fixed = (row["runs"][0] for row in found["rows"].values())
    assert [point["images"] for point in growing["curve"]] == list(range(16, 161, 16))
    minutes = octavegan.config.read_toml(Path("out/runs/fixed-seed0/config.toml"))["train"][
        "minutes"
    ]
    assert 60 * minutes == pytest.approx(growing["seconds"])
    assert fixed["curve"][-1]["swd"] == fixed["scores"]["swd"]
    grown = [
        line for line in read_log(Run(Path("out/runs/growing-seed0"))) if line["stage"] == "8x8"
    ]
    at_full_size = grown[-1]["images"] * fixed["seconds"] / fixed["images"]
    assert growing["scores"]["speed_up_in_images"] == pytest.approx(
        at_full_size / grown[-1]["seconds"]
    )
    assert Path("out/convergence.png").exists()


def test_the_likelihood_experiment_leaves_models_for_the_study_and_needs_no_classes():
    found = run("lapgan-likelihood", noise_images(30))
    assert list(found["rows"]) == ["gan", "lapgan", "untrained"]
    assert "no classes" in found["notes"][0]
    means = [
        found["rows"]["lapgan"]["mean"]["parzen_multiscale"],
        found["rows"]["gan"]["mean"]["parzen"],
    ]
    assert found["claims"][0]["means"] == means
    assert octavegan.load("out/models/lapgan-seed0.safetensors").size == (16, 16)
    assert Path("out/nearest/gan-seed0.png").exists()


def test_minutes_are_shared_out_by_the_rows_paces(photos, monkeypatch):
    """Timings are given: 100 images a second, and half as many for the wider row (h)."""
    monkeypatch.setattr(
        budget,
        "_pace",
        lambda config, _, timed: budget.Pace(
            0.01 * (1 + (config.method.base_width > 256)), 0, 16, 3
        ),
    )
    monkeypatch.setattr(budget, "timed_call", lambda score, model, samples, reals: 1 + samples)
    spent = []

    def pretend(runner, row, seed, scale, done):
        rate = 50 if row.name == "h" else 100
        spent.append(row.length * scale.images / rate + 1 + scale.count)

    monkeypatch.setattr("octavegan.experiments.run._Runner._measured", pretend)
    monkeypatch.setattr("octavegan.experiments.run._Runner._write", lambda *_: None)
    run("pggan-ablation", photos, images=None, count=None, minutes=6000, seeds=[0, 1])
    assert len(spent) == 18
    assert 0.9 < sum(spent) / (60 * 6000) < 1


def test_speed_ups_ignore_a_lucky_early_score():
    def outcome(images, *scores):
        curve = [{"seconds": 10 * (i + 1), "swd": swd} for i, swd in enumerate(scores)]
        began = {"images": 150, "seconds": 10}
        return {"curve": curve, "images": images, "seconds": 60, "last_stage_began": began}

    found = results.speed_ups(
        outcome(900, 1, 50, 20, 15, 12, 10), outcome(300, 90, 70, 50, 40, 30, 20)
    )
    assert found == {"speed_up_to_quality": 2, "speed_up_in_images": 3}
    stuck = results.speed_ups(outcome(900, 50, 50, 50, 50), outcome(300, 90, 70, 50, 20))
    assert stuck["speed_up_to_quality"] == 1


def test_a_row_that_diverges_is_reported_and_the_others_go_on(photos, monkeypatch):
    plain = Step.__call__

    def poisoned(step, progress, steps, images):
        if steps > 1 and not step.plan.nets["tasks"]:
            step.parameters["g"][0].data.fill_(np.nan)
        return plain(step, progress, steps, images)

    monkeypatch.setattr(Step, "__call__", poisoned)
    found = run("selfsup-tasks", photos)
    assert len(found["rows"]) == 4
    assert found["notes"] == ["GAN, seed 0, diverged; its last sound model counts."]
    assert [claim["score"] for claim in found["claims"]] == [
        "fd_dinov2_custom",
        "probe_accuracy",
    ] * 3
    assert found["rows"]["ss"]["mean"]["probe_accuracy"] == 1  # warm and cold are far apart


def test_an_experiment_that_names_no_edition_goes_on_with_its_own_rows(photos, monkeypatch):
    monkeypatch.setattr(budget, "fit", lambda *_: budget.Scale(images=1, count=2))
    monkeypatch.setattr("octavegan.experiments.run._Runner._measured", lambda *_: None)
    monkeypatch.setattr("octavegan.experiments.run._Runner._write", lambda self, *_: self.setups)
    fixed = run("pggan-convergence", photos)["fixed"][0].method
    assert (fixed.parts.batch_norm, fixed.lr) == (True, (10 * 1e-4,))
    path = Path("out/experiment.json")
    stored = json.loads(path.read_text())
    del stored["edition"]
    path.write_text(json.dumps(stored))
    growing, fixed = (config.method for config, _ in run("pggan-convergence", photos).values())
    assert (growing.parts, growing.lr) == (compose("pggan").method.parts, (0.001,))
    assert fixed == growing.with_overrides({"growing": False})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "photos"}, "holds no experiment"),
        ({"minutes": 1}, "Keep one"),
        ({"full": True, "small": True}, "--small narrows"),
        ({"images": 0}, "greater than 0"),
        ({"settings": {"seed": 3}}, "decides seed"),
        ({"settings": {"method.lrr": 3}}, "method.lr"),
        ({"size": 8}, "under 4 pixels"),
        ({"weights": "nowhere"}, "no weights"),
    ],
)
def test_a_bad_request_is_refused_before_any_row_trains(photos, options, message):
    with pytest.raises(InputError, match=message):
        run("selfsup-patches", photos, **options)
    assert not Path("out/runs").exists()


def test_an_experiment_does_not_go_on_with_other_labels(monkeypatch):
    monkeypatch.setattr(budget, "fit", lambda *_: budget.Scale(images=1, count=2))
    for part in ("_measured", "_write"):
        monkeypatch.setattr(f"octavegan.experiments.run._Runner.{part}", lambda *_: None)
    two, four = ([(x, i % n) for i, x in enumerate(noise_images(8))] for n in (2, 4))
    for epochs in (["3", "1"], "3,1"):
        run("lapgan-likelihood", two, settings={"method.epochs": epochs})
    with pytest.raises(InputError, match="other labels"):
        run("lapgan-likelihood", four, settings={"method.epochs": "3,1"}, seeds=[0, 1])

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import octavegan
from octavegan.training.reporting.progress import ProgressBar
from octavegan.training.state import TrainState
from octavegan.utils import console
from tests.helpers import TINY_FLAGS, train_tiny


def test_help_loads_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "octavegan", "train", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"torch", "numpy", "PIL"}


def test_train_resume_and_sample(command, photos):
    (photos / "warm" / "[bold]\x1b[2J.png").write_bytes(b"")
    status, out, err = command("train photos --images 64 --classes --out run", *TINY_FLAGS)
    assert (status, out) == (0, "run\n")
    assert err.index("skipped warm/[bold]\\x1b[2J.png: the file is empty") < err.index("Stage 1/3")
    assert command("resume run --images 16")[0] == 0

    assert command("sample run --seeds 0-2,10 --class warm --out files")[:2] == (0, "files\n")
    assert sorted(p.name for p in Path("files").iterdir()) == [
        f"seed{s:04}.png" for s in (0, 1, 2, 10)
    ]
    assert command("sample run --seeds 0-2,10 --class warm --out grid.png")[0] == 0
    with Image.open("grid.png") as sheet, Image.open("files/seed0010.png") as last:
        assert np.array_equal(np.asarray(sheet)[18:, 18:], last)
    assert [command("sample run")[1] for _ in range(2)] == [
        "samples-001.png\n",
        "samples-002.png\n",
    ]


def test_inspect(command, photos):
    (photos / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    status, out, _ = command("inspect photos --size 12x8 --json --out seen")
    report = json.loads(out)
    assert status == 0
    assert [report[key] for key in ("images", "size", "channels", "classes")] == [
        12,
        [12, 8],
        3,
        ["cold", "warm"],
    ]
    assert [skip["path"] for skip in report["skipped"]] == ["cut.jpg"]
    with Image.open("seen/warm/5.png.png") as seen:
        assert np.array_equal(seen, octavegan.inspect(photos, size="12x8").pixels[-1])
    assert "Classes: cold (6), warm (6)" in command("inspect photos")[1]


def test_version(command):
    assert command("--version")[:2] == (0, f"octavegan {octavegan.__version__}\n")


def test_presets(command):
    assert "pggan-cifar10" in command("presets")[1]
    assert (
        tomllib.loads(command("presets pggan-cifar10")[1])["method"]["loss"]["penalty_target"]
        == 750
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train nowhere", "no file or folder"),
        ("train empty --preset octave-scratch", "no usable image"),
        ("train photos/cold/0.png --preset pggan", "single file"),
        ("train photos --size 100 --preset pggan", "--size 96x96"),
        ("train photos --minutes 0", "greater than 0"),
        ("train photos --set seed", "key=value"),
        ("train photos --config none.toml", "Cannot read"),
        ("train photos --config photos/cold/0.png", "not TOML"),
        ("train photos --out photos/cold/0.png/run --preset octave-scratch", "Check the path"),
        ("resume photos", "not a run"),
        ("resume run --images 0", "greater than 0"),
        ("inspect photos --out photos/seen", "inside the data"),
        ("sample run --seeds 9-1", "0-99"),
        ("sample run --seeds 0-4000000000", "fewer"),
        ("sample run --seeds 0-999999", "megapixels"),
        ("sample run --class cat", "no classes"),
        ("sample run --batch 0", "1 or more"),
        ("sample run --out x.gif", ".png"),
        ("sample run --out grid.pgn", ".png"),
        ("sample photos", "no model"),
    ],
)
def test_bad_input_exits_2_and_leaves_nothing(command, photos, line, message):
    Path("empty").mkdir()
    if " run" in line:
        train_tiny(photos, out="run")
    status, out, err = command(line)
    assert (status, out) == (2, "")
    assert message in err
    assert {path.name for path in Path().iterdir()} <= {"cache", "empty", "photos", "run"}


def test_a_diverged_run_exits_1(command, photos):
    status, _, err = command("train photos --images 200 --set method.lr=1e30", *TINY_FLAGS)
    assert (status, "diverged" in err) == (1, True)


def test_progress_shows_stage_rate_and_time_left(monkeypatch):
    monkeypatch.setattr(console, "shows_bars", lambda: True)
    state, shown = TrainState(unit="images", ends=10_000), []
    meter = ProgressBar(state, lambda *parts: shown.append(parts))
    meter.start_stage("8x8")
    state.images, state.seconds = 1000, 10
    meter.tick()
    assert shown == [(0.1, "8x8", "1,000 images, 100 images/s, 0:01:30 left at this rate")]
    for score in (90, 60, 74, 99):
        meter.add_score(score)
        state.seconds += 1
        meter.tick()
    trends = [parts[2].partition(", score ")[2] for parts in shown[1:]]
    assert trends == ["90", "60 (better)", "74 (steady)", "99 (worse)"]


def test_lapgans_commands(command, photos):
    train_tiny(photos, preset="lapgan", size=16, classes=True, out="run")
    assert command("retrain run --level 16 --images 8 --out again")[:2] == (0, "again\n")
    for line, size in {
        "levels again --seeds 0-1 --draws 3": (4 * 98 - 2, 18 + 6 * 98 - 2),
        "interpolate again --seeds 1,2,3 --frames 4 --out strip.png": (5 * 18 - 2, 2 * 18 - 2),
        "interpolate again --seeds 1,2 --frames 2 --levels": (2 * 98 - 2, 18 + 3 * 98 - 2),
        "interpolate again --class warm --out films/walk.GIF": (256, 256),
        "refine again photos/cold/0.png --class cold": (16, 16),
    }.items():
        status, out, _ = command(line)
        assert status == 0
        with Image.open(out.strip()) as picture:
            assert picture.size == size


def test_evaluate_and_nearest(command, photos):
    train_tiny(photos, out="run")
    status, out, _ = command("evaluate run photos --metrics swd,msssim --count 10 --json")
    assert status == 0
    assert json.loads(out) == octavegan.evaluate("run", photos, metrics=["swd", "msssim"], count=10)
    assert json.loads(out).keys() == {"scores", "protocol"}
    assert "reals: " in command("evaluate photos/warm photos --metrics swd")[1]
    assert command("nearest run photos --out near.png")[1].endswith("near.png\n")
    found = json.loads(command("nearest photos/warm photos --json")[1])
    assert (found["copying_rate"], found["matches"][0]["nearest"][:5]) == (1, "warm/")
    assert Path(found["picture"]).exists()


def test_project_and_export(command, photos):
    model = octavegan.load(train_tiny(photos, out="run"))
    assert command("project run photos/cold/0.png --steps 3 --out found")[:2] == (0, "found\n")
    assert command("export run --out m.safetensors")[:2] == (0, "m.safetensors\n")
    assert command("sample m.safetensors --latent found --out again")[0] == 0
    expected = octavegan.project(model, photos / "cold" / "0.png", steps=3).picture
    for path in ("found/projection.png", "again/latent0.png"):
        with Image.open(path) as picture:
            assert np.array_equal(picture, expected)


def test_experiment(command, photos):
    flags = "--images 960 --count 4 --size 16 --seeds 3 --set method.max_width=4 --out out"
    status, out, _ = command(f"experiment pggan-convergence photos {flags}")
    assert (status, out) == (0, Path("out/table.md").read_text("utf-8") + "\nout\n")
    (growing,) = json.loads(Path("out/results.json").read_text())["rows"]["growing"]["runs"]
    assert (growing["seed"], growing["images"]) == (3, 960)

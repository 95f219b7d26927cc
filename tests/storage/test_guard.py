"""No command loses a file."""

import os
import random
import shutil
import tempfile
from pathlib import Path

import pytest
from PIL import Image

import octavegan
from octavegan import InputError, Latent
from octavegan.core.sampler import Sampler
from octavegan.storage.marks import file_mark
from octavegan.utils.files import reserved, write_text
from tests.helpers import train_tiny


@pytest.fixture
def home(command, photos):
    """A run, its data, an export, a projection, a file of the user's, and links to them."""
    settings = {"checkpoint.snapshots": 2}
    train_tiny(photos, settings, preset="lapgan", size=16, classes=True, images=16, out="run")
    assert command("export run --out m.safetensors")[0] == 0
    assert command("project run photos/cold/0.png --steps 1 --out found")[0] == 0
    shutil.copy("photos/warm/0.png", "mine.png")
    shutil.copy("run/latest.safetensors", "copy.safetensors")
    for folder in ("soft", "hard"):
        Path(folder).mkdir()
    for name, to in {
        "soft.png": "mine.png",
        "soft.safetensors": "m.safetensors",
        "broken.png": "gone.png",
        "circle": "circle",
        "to-photos": "photos",
        "to-run": "run",
        "soft/seed0001.png": "../photos/cold/1.png",
        "soft/target.png": "../found/target.png",
        "soft/warm": "../photos/warm",
    }.items():
        Path(name).symlink_to(to)
    Path("hard/seed0001.png").hardlink_to("photos/cold/2.png")
    Path("hard.safetensors").hardlink_to("copy.safetensors")


def files():
    """Each one's contents, or where it leads."""
    found = {}
    for parent, folders, names in os.walk("."):
        folders[:] = [name for name in folders if name != "cache"]
        for path in (Path(parent, name) for name in names + folders):
            if path.is_symlink() or path.is_file():
                found[path] = path.readlink() if path.is_symlink() else path.read_bytes()
    return found


def changed(before):
    now = files()
    return [path for path, contents in before.items() if now.get(path) != contents]


def test_what_must_not_be_lost_is_refused_before_any_work(command, home, monkeypatch):
    snapshot, grid = (next(Path("run", name).iterdir()) for name in ("snapshots", "samples"))
    monkeypatch.delattr(Sampler, "render")
    before = files()
    for line, message in {
        "export m.safetensors --half --out m.safetensors": "is an input",
        "export soft.safetensors --half --out m.safetensors": "is an input",
        "export copy.safetensors --out hard.safetensors": "is an input",
        f"export {snapshot} --half --out {snapshot}": "belongs to a run",
        "export m.safetensors --out to-run/best.safetensors": "belongs to a run",
        "export run --out photos/../run/Checkpoint.safetensors": "belongs to a run",
        "export run --out copy.safetensors": "only files that are marked",
        f"sample run --out {grid}": "belongs to a run",
        "sample run --beside photos --out photos/cold/0.png": "only files that are marked",
        "levels m.safetensors --out to-photos/cold/0.png": "only files that are marked",
        "nearest run photos --out photos/cold/0.png": "only files that are marked",
        "inspect photos --size 16 --out soft": "leads out of",
        "interpolate run --out mine.png": "only files that are marked",
        "levels run --latent found --out found/target.png": "is an input",
        "project run found/target.png --out found": "is an input",
        "refine run mine.png --class cold --out mine.png": "is an input",
        "sample run --out soft.png": "is a link",
        "sample run --out broken.png": "is a link",
        "sample run --out soft": "is a link",
        "sample run --out hard": "only files that are marked",
        "sample run --out circle": "broken link",
        "sample run --out mine.png/deep/grid.png": "is a file",
    }.items():
        status, out, err = command(line, "--overwrite")
        assert (status, out, message in err) == (2, "", True), (line, err)
    assert files() == before


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (
            "sample run --seeds 0-2 --class cold --out o",
            "sample run --seeds 2-4 --class warm --out o",
        ),
        ("sample run --seeds 0 --out o.jpg", "sample m.safetensors --seeds 0 --out o.jpg"),
        ("sample run --latent found --out o.webp", "levels run --seeds 0 --out o.webp"),
        ("interpolate run --frames 1 --out o.mp4", "interpolate run --frames 2 --out o.mp4"),
        ("interpolate run --frames 1 --out o.gif", "interpolate run --frames 2 --out o.gif"),
        ("export run --out o.safetensors", "export run --half --out o.safetensors"),
        (
            "project run mine.png --steps 1 --out o",
            "project run photos/cold/1.png --steps 1 --out o",
        ),
    ],
)
def test_a_command_repeats_and_a_different_one_needs_overwrite(command, home, first, second):
    assert command(first)[0] == 0
    assert command("resume run --images 8")[0] == 0
    before = files()
    assert command(first)[0] == 0
    assert changed(before)
    before = files()
    status, _, err = command(second)
    assert (status, "--overwrite" in err, files()) == (2, True, before)
    assert command(second, "--overwrite")[0] == 0
    assert changed(before)


def test_writes_that_lose_nothing_are_allowed(command, home):
    before = files()
    for line in (
        "sample run --seeds 0-1 --out o",
        "sample ./run/latest.safetensors --seeds 1-3 --latent found --batch 1 --out o/",
        "sample run --seeds 0 --out run/samples",
        "sample run --seeds 0 --out to-run/grid.png",
        "sample run --latent found --out found/again.png",
        "sample run --seeds 0 --beside photos --out photos/grid.png",
        "sample run --seeds 0 --out ~draft.png",
        f"sample run --seeds 0 --out {'x' * 251}.png",
        "export run --out run/model.safetensors",
    ):
        assert command(line)[0] == 0, line
    with tempfile.NamedTemporaryFile(suffix=".png", dir=".") as empty:
        assert command(f"sample run --seeds 0 --out {empty.name}")[0] == 0
        assert file_mark(Path(empty.name))
    assert not changed(before)


def test_samples_that_are_data_are_neither_replaced_nor_joined(command, home, monkeypatch):
    assert command("sample run --seeds 0-3 --out gen")[0] == 0
    Path("gen/notes.pdf").write_text("no picture")
    train_tiny("gen", images=8, out="second")
    train_tiny("photos", {"data.own_output": True}, images=8, out="third")
    before = files()
    for line in (
        "sample second --out gen",
        "sample third --out photos/gen",
        "sample run --beside gen --out gen/grid.png",
    ):
        assert "inside the data" in command(line, "--overwrite")[2]
    with monkeypatch.context() as inside:
        inside.chdir("gen")
        assert command("sample ../second")[0] == 2
    assert files() == before


def test_a_hard_link_to_a_result_keeps_the_old_one_and_is_named(command, home):
    assert command("sample run --seeds 0 --out o")[0] == 0
    Path("backup.png").hardlink_to("o/seed0000.png")
    before = files()
    status, _, err = command("sample run --seeds 0 --class warm --out o --overwrite")
    assert (status, "hard links" in err, changed(before)) == (0, True, [Path("o/seed0000.png")])


def test_a_run_whose_checkpoint_is_a_link_is_left_as_it_was(command, home):
    Path("run/checkpoint.safetensors").rename("kept.safetensors")
    Path("run/checkpoint.safetensors").symlink_to("../kept.safetensors")
    before = files()
    status, _, err = command("resume run --images 8")
    assert (status, "is a link" in err, files()) == (2, True, before)


def test_default_outputs_among_the_photos_are_not_data(command, home, monkeypatch):
    monkeypatch.chdir("photos")
    for line in (
        "sample ../run --seeds 0",
        "nearest ../run . --count 4",
        "project ../run cold/0.png --steps 1",
        "interpolate ../run --frames 1",
        "export ../run",
    ):
        assert command(line)[0] == 0, line
    assert len(octavegan.inspect(".").pixels) == 12
    assert command("resume ../run --images 8")[0] == 0


def test_python_passes_the_same_guard(home):
    model, before = octavegan.load("m.safetensors"), files()
    one, other = map(Latent, model.draw([1, 2]))
    for write in (
        lambda: octavegan.export(model, "m.safetensors", half=True, overwrite=True),
        lambda: octavegan.write_samples(model, [0], "mine.png", overwrite=True),
        lambda: octavegan.write_walk(model, [0, 1], "photos/cold/0.png"),
        lambda: one.save("m.safetensors"),
        lambda: one.save("run/latest.safetensors", overwrite=True),
        lambda: one.save("found/latent.safetensors"),
    ):
        with pytest.raises(InputError, match="would be lost"):
            write()
    assert files() == before
    for _ in range(2):
        one.save("kept/one")
    with pytest.raises(InputError, match="different result"):
        other.save("kept/one")
    other.save("kept/one", overwrite=True)
    assert Latent.load("kept/one").noise.equal(other.noise)


def test_commands_that_run_at_once_take_different_names(command, home):
    before = files()
    with reserved(Path("samples.png")) as held:
        assert (held.name, command("sample run --seeds 0")[1]) == (
            "samples-001.png",
            "samples-002.png\n",
        )
    assert files().keys() - before.keys() == {Path("samples-002.png")}


def test_no_write_follows_a_link():
    Path("mine.txt").write_text("mine")
    for name in ("link.txt", ".new.txt.partial"):
        Path(name).symlink_to("mine.txt")
    write_text(Path("new.txt"), "new")
    with pytest.raises(InputError, match="is a link"):
        write_text(Path("link.txt"), "new")
    assert (Path("link.txt").read_text(), Path("new.txt").read_text()) == ("mine", "new")


def test_a_sheet_too_large_for_pillow_to_open_is_still_known(home, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert file_mark(Path("found/target.png"))


def random_line(choose):
    """Its output is aimed at the things that commands read, at links to them, or at a new name."""
    present = sorted(map(str, files()))

    def some(suffix, *new):
        own = [name for name in present if name.endswith(suffix)]
        # Half the time outside the photos, which would else be most of the choices.
        return choose(choose([own, [name for name in own if "photos" not in name], new or own]))

    model = choose(["run", "to-run", "m.safetensors", "soft.safetensors", "hard.safetensors"])
    picture = some(".png", "a.png", "photos/a.png", "to-photos/cold/0.png", "found/a.png")
    folder = choose(["photos", "photos/warm", "to-photos", "run", "found", "soft", "hard", "new"])
    weights = some(".safetensors", "a.safetensors", "to-run/latest.safetensors")
    seeds = choose(["--seeds 0-1", "--seeds 1,2 --class warm", "--latent found --seeds 1"])
    return choose(
        [
            f"sample {model} {seeds} --out {folder}",
            f"sample {model} {seeds} --beside photos --out {picture}",
            f"interpolate {model} {seeds} --frames 1 --out {picture}",
            f"levels {model} {seeds} --out {picture}",
            f"refine {model} {choose([picture, some('.png')])} --class cold --out {picture}",
            f"project {model} {some('.png')} --steps 1 --class cold --out {folder}",
            f"nearest {model} {choose(['photos', 'to-photos'])} --count 4 --out {picture}",
            f"inspect photos --size 16 --out {choose([folder, picture])}",
            f"export {model} {choose(['', '--half'])} --out {weights}",
        ]
    )


@pytest.mark.parametrize("seed", range(3))
def test_random_commands_leave_every_input_unchanged(command, home, seed):
    rng, statuses = random.Random(seed), set()
    projection = set(Path("found").iterdir())
    sacred = files().keys() - {Path("m.safetensors"), *projection}  # which are earlier results
    for _ in range(40):
        line, before = random_line(rng.choice), files()
        forced = ["--overwrite"] * rng.randrange(2)
        status, _, err = command(line, *forced)
        statuses.add(status)
        if status:
            assert (status, files()) == (2, before), (line, err)
            continue
        read = [Path(word).resolve() for word in line.partition("--out")[0].split()]
        for path in changed(before):
            assert forced, line
            assert path not in sacred, line
            assert path not in projection or "--latent" not in line, line
            assert path.resolve() not in read, line
        assert command(line)[0] == 0, line
    assert statuses == {0, 2}
    assert command("resume run --images 8")[0] == 0  # which it would not on changed data

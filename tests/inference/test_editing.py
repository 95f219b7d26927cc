"""Variations, mixes, layouts and folders, and what a notebook shows."""

import io
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.linalg import sqrtm

import octavegan
from octavegan import InputError, Latent
from octavegan.core.colour_transfer import recoloured
from octavegan.core.image_spec import ImageSpec
from octavegan.core.sampler import Sampler
from octavegan.inference.directions import main_directions
from tests.inference.test_files import Sprites
from tests.inference.test_outputs import FAMILIES, gap, untrained


@pytest.fixture(scope="module")
def model():
    return untrained("octave-scratch")


def read(path):
    with Image.open(path) as image:
        return np.asarray(image)


def test_variations_go_further_with_their_spread_and_keep_their_kind(model):
    centre = model.sample([7]).astype(int)
    drawn = [model.sample(range(16), near=7, spread=spread) for spread in (0, 0.2, 1)]
    assert gap(drawn[0], centre) <= 1
    near, far = (np.abs(pictures - centre).mean((1, 2, 3)) for pictures in drawn[1:])
    assert 0 < near.min() <= near.mean() < far.mean() / 2
    assert gap(model.sample([9], near=7, spread=1)[0], drawn[2][9]) <= 1
    varied, generator = model.variations(7, range(16), 3), model.generator
    noise, labels = model.draw([7, *varied]), model.labels([7, *varied])
    assert noise[1:].std() == pytest.approx(1, abs=0.05)
    assert (
        len(generator.mixture.weights(noise[:, 8 : model.latent_size], labels).argmax(1).unique())
        == 1
    )


def test_colours_move_by_the_monge_map_and_hidden_ones_do_not_count():
    random = np.random.default_rng(0)
    a, b = (random.uniform(-0.2, 0.2, (3, 3)) @ random.uniform(-1, 1, (3, 64)) for _ in "ab")
    first, second = (np.cov(each, bias=True) + 2e-3 * np.eye(3) for each in (a, b))
    # The one positive definite matrix that takes the first covariance to the second.
    matrix = sqrtm(second @ first).real @ np.linalg.inv(first)
    np.testing.assert_allclose(matrix @ first @ matrix, second)
    expected = matrix @ (a - a.mean(1)[:, None]) + b.mean(1)[:, None]
    a, b = (torch.tensor(each).float().view(1, 3, 8, 8) for each in (a, b))
    np.testing.assert_allclose(recoloured(a, b).view(3, 64), expected, atol=1e-5)

    hidden = torch.tensor([1.0, 1, 1, -1]).view(1, 4, 1, 1).expand(1, 4, 8, 8)
    a, b = (torch.cat([each, torch.ones(1, 1, 8, 8)], 1) for each in (a, b))
    found = recoloured(torch.cat([a, hidden], 3), b)
    np.testing.assert_allclose(found[0, :3, :, :8].reshape(3, 64), expected, atol=0.1)
    torch.testing.assert_close(found[..., 8:], hidden, atol=0.01, rtol=0)


@pytest.mark.parametrize("preset", ["octave-scratch", "lapgan"])
def test_a_mix_has_ones_layout_and_the_others_colour(preset):
    model = untrained(preset)
    a, b = model.sample([2, 5]).astype(float)
    (mixed,) = model.sample(mix=(2, 5)).astype(float)
    assert np.abs((mixed - b).mean((0, 1))).max() < np.abs((a - b).mean((0, 1))).max() / 4
    likeness = [np.corrcoef(mixed[..., 1].flat, each[..., 1].flat)[0, 1] for each in (a, b)]
    assert likeness[0] > likeness[1]
    assert gap(model.sample(mix=(2, 2))[0], a) <= 1
    model.mixed(2, 5).save("mixed.safetensors")
    assert gap(model.sample([Latent.load("mixed.safetensors")])[0], mixed) == 0
    with pytest.raises(InputError, match="cannot mix"):
        untrained("pggan").sample(mix=(2, 5))


@pytest.mark.parametrize("preset", FAMILIES)
def test_a_walk_passes_exactly_through_whatever_was_picked(preset):
    model = untrained(preset)
    picked = [0, 3, replace(model.latent(4), truncation=0.5)]
    picked += [model.mixed(6, 7)] if model.can_mix else []
    frames = octavegan.interpolate(model, picked, frames=16, truncation=0.9).astype(int)
    assert gap(frames[::16], model.sample(picked, truncation=0.9)) <= 1
    steps = np.abs(np.diff(frames, axis=0)).mean((1, 2, 3)).reshape(-1, 16)
    assert (steps.max(1) < np.abs(np.diff(frames[::16], axis=0)).mean((1, 2, 3)) / 3).all()


def test_a_grid_has_the_shape_that_is_asked_for():
    model = Sprites(8)
    pictures = model.sample([5, 6, 4_000_000_000])
    octavegan.write_samples(model, [5, 6, 4_000_000_000], "a.png", columns=2, gap=5, scale=3)
    assert (sheet := read("a.png")).shape == (53, 53, 3)
    assert np.array_equal(sheet[29:, :24], np.kron(pictures[2], np.ones((3, 3, 1))))
    assert (sheet[24:29] == 255).all()

    octavegan.write_samples(model, [5, 6, 4_000_000_000], "b.png", columns=3, gap=0, captions=True)
    assert np.array_equal(read("b.png"), octavegan.grid(pictures, columns=3, gap=0, captions=True))
    five, six, long = (line < 128 for line in np.split(read("b.png")[8:], 3, 1))
    assert 0 < five.sum() < long.sum() / 5
    assert not np.array_equal(five, six)
    assert not long[:, [0, -1]].any()
    with pytest.raises(InputError, match="different result"):
        octavegan.write_samples(model, [5, 6, 4_000_000_000], "a.png", columns=2, gap=5)


@pytest.mark.parametrize(
    "classes", [("cat", "train"), ("../up", "a/b", "class0", "CON", "Test", "test", "part1", "é")]
)
def test_a_set_by_class_is_read_back_with_its_classes(classes):
    model = untrained("pggan", 8, classes)
    for count in (1, 2):
        octavegan.write_samples(model, out="out/set", per_class=count)
    assert [path.name for path in Path("out").iterdir()] == ["set"]
    assert Path("out/set", classes[-1], "seed0001.png").is_file()
    assert Path("out/set/dataset.json").exists() == (len(classes) > 2)
    found = octavegan.inspect("out/set", size=8, classes=True)
    assert sorted(found.manifest.classes) == sorted(classes * 2)
    for pixels, name in zip(found.pixels, found.manifest.classes, strict=True):
        assert min(gap(pixels, own) for own in model.sample([0, 1], class_name=name)) <= 1


def test_a_folder_of_frames_holds_one_loop_and_no_earlier_frame(model):
    octavegan.write_walk(model, [0, 1], "frames", frames=3)
    with pytest.raises(InputError, match="different result"):
        octavegan.write_walk(model, [0, 1], "frames", frames=2)
    octavegan.write_walk(model, [0, 1], "frames", frames=2, scale=2, fps=12, overwrite=True)
    frames = np.stack([read(path) for path in sorted(Path("frames").iterdir())])
    assert gap(frames, octavegan.interpolate(model, [0, 1], frames=2, loop=True, scale=2)) == 0
    Image.new("RGB", (4, 4)).save("frames/frame0900.png")
    with pytest.raises(InputError, match=r"frame0900\.png exists, and would be lost"):
        octavegan.write_walk(model, [0, 1], "frames", frames=2, overwrite=True)


def test_the_flags_reach_the_functions_and_bad_ones_write_nothing(command):
    path = Path(__file__).parents[1] / "stored/v1-octave/latest.safetensors"
    model = octavegan.load(path, "cpu")
    model.latent(3).save("three.safetensors")
    for flags, expected in {
        "--near 3 --spread 0.3 --seeds 5": model.sample([5], near=3, spread=0.3),
        "--near three.safetensors --seeds 5": model.sample([5], near=3),
        "--mix three.safetensors,0 --scale 2": model.sample(mix=[3, 0]).repeat(2, 1).repeat(2, 2),
    }.items():
        assert command(f"sample --out a.png --overwrite {flags}", str(path))[0] == 0
        assert gap(read("a.png"), expected[0]) <= 1
    for flags, message in {
        "sample --mix 1": "two seeds",
        "sample --mix 1,x": "a seed, such as 7",
        "sample --mix 1,2 --seeds 3": "Drop one",
        "sample --spread 1": "Add --near",
        "sample --near 1 --spread nan": "--spread",
        "sample --columns 0 --out bad.png": "--columns 0",
        "sample --gap -1 --out bad.png": "--gap -1",
        "sample --scale 64 --seeds 0-9999 --out bad.png": "megapixels",
        "sample --captions --out bad": "for a grid",
        "interpolate --fps 0 --out bad.mp4": "--fps",
        "interpolate --scale 0 --out bad": "--scale",
    }.items():
        status, _, said = command(flags, str(path))
        assert (status, message in said) == (2, True), flags
    assert not [*Path().glob("bad*"), *Path().glob("samples*")]


def test_the_main_directions_of_a_linear_model_are_its_singular_vectors():
    class Linear(Sampler):
        device = torch.device("cpu")

        def generate(self, noise, labels):
            return (noise @ matrix).view(-1, 1, 8, 8)

    random = np.random.default_rng(0)
    left, right = (np.linalg.qr(random.normal(size=(n, 8)))[0] for n in (8, 64))
    matrix = torch.tensor(left * 0.3 ** np.arange(8) @ right.T).float()
    found = main_directions(Linear(ImageSpec(size=8, channels=1), 8), 3)
    assert np.abs(np.diag(found.numpy() @ left)).min() > 0.97


def test_samples_display_themselves_and_stay_an_ordinary_array(model):
    pictures = model.sample(range(3))
    plain = np.array(pictures)
    shown = read(io.BytesIO(pictures._repr_png_()))
    assert np.array_equal(shown[::4, -64::4], plain[2])
    assert np.array_equal(read(io.BytesIO(pictures[1]._repr_png_()))[::4, ::4], plain[1])
    for other in (pictures[:0], pictures.astype(float), pictures.ravel(), pictures[..., 0]):
        assert other._repr_png_() is None
    for use in (
        *(np.mean, np.max, np.std, np.median, lambda x: x.sum(0), lambda x: (x > 9).all()),
        *(lambda x: x / 255, lambda x: 1 + x, lambda x: x[0, 0, 0, 0], np.concatenate),
        lambda x: pickle.loads(pickle.dumps(x)),
    ):
        assert type(use(pictures)) is type(use(plain))
        assert np.array_equal(use(pictures), use(plain))
    assert torch.equal(torch.from_numpy(pictures), torch.from_numpy(plain))


def test_a_model_displays_itself_with_its_names_as_text():
    html = untrained("pggan", classes=("<b>", "c"))._repr_html_()
    assert "16x16 px" in html
    assert "&lt;b&gt;, c" in html
    assert '<img src="data:image/png;base64,iVBOR' in html

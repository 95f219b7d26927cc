from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import octavegan
from octavegan import InputError
from octavegan.config import Size
from octavegan.presets import compose
from octavegan.utils.rng import seeded
from tests.helpers import (
    count,
    full_plan,
    noise_images,
    read_log,
    relative_error,
    setup_of,
    step_of,
    tiny_plan,
    train_tiny,
    watched,
)
from tests.reference import lapgan as reference


def test_published_parameter_counts():
    nets = full_plan("lapgan").nets
    counts = [
        (count(nets[size]["g"]), count(nets[size]["d"])) for size in ("8x8", "14x14", "28x28")
    ]
    assert counts == [(1_792_992, 477_001), (218_179, 107_905), (218_179, 113_729)]


def test_the_layers_of_the_other_published_nets():
    def shapes(net):
        return [tuple(p.shape) for p in net.parameters() if p.ndim > 1]

    dense, lsun = full_plan("gan-dense").nets["28x28"], full_plan("lapgan-lsun").nets["64x64"]
    assert shapes(dense["g"]) == [(8000, 100), (8000, 8000), (2352, 8000)]
    assert shapes(dense["d"]) == [(1600, 2352), (1600, 1600), (1, 1600)]
    g_layers = [(64, 4, 7, 7), (368, 16, 7, 7), (128, 92, 7, 7), (224, 32, 5, 5), (3, 224, 7, 7)]
    assert shapes(lsun["g"]) == g_layers
    assert shapes(lsun["d"]) == [(48, 3, 3, 3), (448, 12, 5, 5), (416, 28, 7, 7), (1, 416 * 52**2)]


@pytest.mark.parametrize("classes", [(), ("a", "b")])
def test_dense_nets_start_alike_with_classes_and_without(classes):
    base = compose("lapgan").method.plan(setup_of(8, classes)).nets["8x8"]
    expected = [0.05, 0.005]
    assert [base[k].second.weight.std().item() for k in "gd"] == pytest.approx(expected, rel=0.01)
    assert not base["g"].second.bias.any()


def test_an_lsun_refiner_starts_with_a_small_residual():
    with seeded(0):
        refiner = compose("lapgan-lsun").method.plan(setup_of(8)).nets["8x8"]["g"]
        residual = refiner.residual(torch.randn(4, 4, 8, 8), {})
    assert residual.std().item() == pytest.approx(0.1, rel=0.05)


@pytest.mark.parametrize(
    ("preset", "size", "ladder"),
    [
        ("lapgan", None, "8x8 14x14 28x28"),
        ("lapgan-stl10", None, "8x8 16x16 32x32 64x64 96x96"),
        ("lapgan-lsun", None, "4x4 8x8 16x16 32x32 64x64"),
        ("gan-dense", None, "28x28"),
        ("lapgan", 33, "8x8 13x13 21x21 33x33"),
        ("lapgan", "48x32", "12x8 24x16 48x32"),
    ],
)
def test_ladders(preset, size, ladder):
    assert [stage.name for stage in full_plan(preset, size).stages] == ladder.split()


@given(st.integers(4, 4096), st.floats(0.3, 1))
def test_any_size_has_a_ladder_of_doublings_at_most(width, share):
    size = Size(width, max(int(width * share), 4))
    sizes = compose("lapgan").method.sizes(size)
    assert (sizes[0].height, sizes[-1]) == (min(size.height, 8), size)
    assert all(a.height < b.height <= 2 * a.height + 1 for a, b in pairwise(sizes))


@pytest.mark.parametrize(
    ("preset", "changes", "remedy"),
    [
        ("lapgan", {"method.ladder": [8, 16]}, "--size 16"),
        ("lapgan", {"method.ladder": [14, 8, 28]}, "must rise"),
        ("lapgan", {"method.pyramid": "simple"}, "needs doublings"),
        ("gan-dense", {"data.size": 256}, "smaller --size"),
        ("lapgan", {"data.crop": 40}, "--size at least"),
        ("lapgan", {"method.lr": -1}, r"^method\.lr=-1"),
    ],
)
def test_impossible_settings_are_refused_before_the_data_is_read(preset, changes, remedy):
    with pytest.raises(InputError, match=remedy):
        octavegan.train("nowhere", preset=preset, settings=changes)


def test_the_schedule_moves_once_an_epoch():
    stage = full_plan("lapgan").stages[1]
    assert stage.length == 300 * 20
    assert [(phase.reals, phase.condition_images) for phase in stage.phases] == [(64, 64 + 128)]
    hparams = [stage.schedule(images / stage.length, 0) for images in (0, 19, 20, 2000, 5999)]
    assert [k["momentum"] for k in hparams] == pytest.approx([0.5, 0.5, 0.5008, 0.58, 0.7])
    assert hparams[3]["lr"] == pytest.approx(0.02 / 1.000004**100, rel=1e-12)


def test_a_momentum_above_the_usual_cap_is_kept():
    stage = compose("lapgan", changes={"method.momentum": 0.8}).method.plan(setup_of(8)).stages[0]
    assert [stage.schedule(progress, 0)["momentum"] for progress in (0, 0.9)] == [0.8, 0.8]


CASES = {  # preset, ladder, and how the plain loop differs
    "cifar10": ("lapgan", (8, 14, 28), {}),
    "classes": ("lapgan", (8, 14, 28), {"classes": 3}),
    "stl10": ("lapgan-stl10", (8, 16, 32, 64, 96), {}),
    "lsun": ("lapgan-lsun", (4, 8, 16), {"large": True, "lr": 0.01, "classes": 2}),
    "dense": ("gan-dense", (28,), {}),
}
LAST_WEIGHTS = {"d": "score.weight", "g": "out.weight"}


def paired(case, level, dtype, margin=None):
    preset, ladder, differences = CASES[case]
    classes = tuple("abc"[: differences.get("classes", 0)])
    _, plan = tiny_plan(
        preset,
        ladder[-1],
        classes,
        dtype,
        {} if margin is None else {"method.pause_margin": margin},
    )
    if dtype == torch.float64:
        plan.nets.double()
        plan.sampler.double()
    step = step_of(plan, level)
    nets, scale = plan.nets[step.stage.name], plan.sampler.standardiser
    plain = reference.Trainer(nets, ladder, level, mean=scale.mean, std=scale.std, **differences)
    plain.margin = plain.margin if margin is None else margin
    return step, plain, *watched(step, nets)


@pytest.mark.parametrize(
    ("case", "level"),
    [(case, level) for case in ("cifar10", "classes", "lsun") for level in range(3)]
    + [("stl10", 1), ("dense", 0)],
)
def test_steps_match_a_plain_float64_loop(case, level):
    step, plain, gradients, batches = paired(case, level, torch.float64)
    for index, epoch in enumerate((0, 100, 299)):
        step(epoch / 300, 40 + index, 8 * index)
        plain.step(batches[-1:], epoch)
        torch.testing.assert_close(gradients, plain.gradients, rtol=1e-6, atol=1e-9)
    weights = dict(step.plan.nets[step.stage.name].named_parameters())
    torch.testing.assert_close(weights, plain.w, rtol=0, atol=1e-9)
    ema_parameters = {
        f"g.{n}": p for n, p in step.plan.sampler.generators[level].named_parameters()
    }
    torch.testing.assert_close(ema_parameters, plain.average, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("bias", "margin", "trained"),
    [(2, 0.3, "d"), (-0.007, 0.001, "g"), (0.08, 0.3, "dg"), (-2, 0.3, "dg")],
)
def test_the_lsun_net_that_is_ahead_waits(bias, margin, trained):
    step, plain, _, batches = paired("lsun", 1, torch.float64, margin)
    nets = step.plan.nets[step.stage.name]
    for weights in (dict(nets.named_parameters()), plain.w):
        weights["d.score.weight"].data *= 0.01
        weights["d.score.bias"].data.fill_(bias)
    before = {net: nets[net].state_dict()[name].clone() for net, name in LAST_WEIGHTS.items()}
    step(0.0, 0, 0)
    plain.step(batches, 0)
    moved = [
        n for n, w in before.items() if not torch.equal(w, nets[n].state_dict()[LAST_WEIGHTS[n]])
    ]
    assert ["".join(moved)] == plain.trained == [trained]
    stats = step.pop_stats()
    assert [stats[f"paused/{net}"] for net in "dg"] == [net not in trained for net in "dg"]
    assert min(stats["loss/d"], stats["loss/g"]) > 0.1


@pytest.mark.parametrize("case", ["classes", "lsun"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 3e-3), (torch.bfloat16, 0.2)])
def test_working_precisions_stay_close_to_float64(case, dtype, tolerance):
    step, plain, found, batches = paired(case, 2, dtype, margin=0)
    step(0.0, 0, 0)
    plain.step(batches, 0)
    assert relative_error(found.values(), [plain.gradients[name] for name in found]) < tolerance


def test_a_level_samples_as_it_trained():
    step, plain, _, _ = paired("classes", 2, torch.float64)
    sampler, labels = step.plan.sampler, torch.tensor([2, 0])
    sampler.trained = 3
    reals, noise = torch.rand(2, 3, 28, 28).double(), sampler.draw([0, 1]).double()
    coins = {"noise": torch.special.ndtr(noise[:, -28 * 28 :])}
    expected = plain._generate((reals - plain.mean) / plain.std, labels, coins)
    drawn = sampler.levels(noise, labels, reference.down(reals, 14))[-1].images
    torch.testing.assert_close(drawn, expected * plain.std + plain.mean)


def test_the_simple_pyramid_enlarges_by_replication():
    run = train_tiny(noise_images(4), {"method.pyramid": "simple"}, preset="lapgan", size=16)
    columns = octavegan.levels(octavegan.load(run), [0])
    assert np.array_equal(columns["16x16 upsampled"], columns["8x8"].repeat(2, 1).repeat(2, 2))


def test_channels_are_standardised_even_if_one_is_constant():
    images = noise_images(8) // np.uint8([1, 4, 255])
    images[..., 2] = 7
    scale = octavegan.load(train_tiny(images, preset="lapgan", size=16)).standardiser
    std, mean = torch.std_mean(
        scale(torch.tensor(images).permute(0, 3, 1, 2) / 127.5 - 1), (0, 2, 3)
    )
    assert [*mean, *std] == pytest.approx([0, 0, 0, 1, 1, 0], abs=1e-3)


def test_the_preset_crops_unless_a_size_is_given():
    images = noise_images(20, 32)
    run = train_tiny(images, preset="lapgan")
    assert octavegan.load(run).size == (28, 28)
    assert octavegan.load(train_tiny(images, preset="lapgan", size=32)).size == (32, 32)
    assert compose(file=run.config).data.crop == (28, 28)
    assert compose(file=run.config, changes={"data.size": 16}).data.crop is None


@pytest.mark.parametrize("preset", ["lapgan", "lapgan-lsun"])
def test_one_level_is_retrained_and_all_else_is_kept(preset, photos):
    first = train_tiny(photos, {"method.ladder": [4, 9, 16]}, preset=preset, size=16, images=96)
    before = first.latest.read_bytes()
    second = octavegan.retrain(first, 9)
    old, new = (octavegan.load(run).state_dict() for run in (first, second))
    changed = {name for name in old if not torch.equal(old[name], new[name])}
    assert {name[:12] for name in changed} == {"generators.1"}
    assert [(line["stage"], line["images"]) for line in read_log(second)] == [("9x9", 32)]
    assert first.latest.read_bytes() == before

    first.path.rename("gone")
    octavegan.resume(second, images=8)
    assert torch.equal(
        octavegan.load(second).generators[2].out.weight, old["generators.2.out.weight"]
    )


def test_what_cannot_be_retrained_is_refused(photos):
    lapgan = train_tiny(photos, preset="lapgan", size=16)
    for run, level, settings, message in [
        (lapgan, 14, {}, "8x8, 16x16"),
        (lapgan, 16, {"method.width_scale": 1}, "method.width_scale is 0.02 there"),
        (lapgan, 16, {"method.ladder": [7, 16]}, "method.ladder is"),
        (lapgan, 16, {"data.size": 32}, "All levels share data.size"),
        (train_tiny(photos), 8, {}, "no levels that train apart"),
    ]:
        with pytest.raises(InputError, match=message):
            octavegan.retrain(run, level, out="new", settings=settings)
        assert not (photos.parent / "new").exists()


def test_a_narrow_base_starts_with_varied_pictures_and_levels_take_their_own_epochs():
    def plan_of(scale):
        changes = {"method.width_scale": scale, "method.epochs": (3, 1)}
        with seeded(0):
            return compose("lapgan", changes=changes).method.plan(setup_of(28))

    narrow, published = plan_of(0.25), plan_of(1)
    spreads = [plan.sampler.sample(range(32)).std(0).mean() for plan in (narrow, published)]
    assert spreads[0] > 0.8 * spreads[1]
    assert [stage.length for stage in narrow.stages] == [60, 20, 20]

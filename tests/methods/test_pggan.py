import math

import pytest
import torch

from octavegan import InputError
from octavegan.utils.ops import downsample2x, upsample2x
from tests.helpers import count, full_plan, relative_error, step_of, tiny_plan, watched
from tests.reference import pggan as reference


@pytest.mark.parametrize(
    ("preset", "size", "changes", "g", "d"),
    [
        ("pggan", 1024, {}, 23_079_115, 23_087_249),
        ("pggan-cifar10", 32, {}, 1_296_908, 1_298_689),
        ("pggan", 128, {"method.base_width": 2048}, 13_629_810, 13_636_897),
    ],
)
def test_published_parameter_counts(preset, size, changes, g, d):
    nets = full_plan(preset, size, changes=changes).nets
    assert (count(nets["g"]), count(nets["d"])) == (g, d)


def test_published_counts_with_only_the_last_rgb_layer():
    nets = full_plan("pggan", 1024).nets
    assert [count(nets[k]) - count(nets[k].rgb[:-1]) for k in "gd"] == [23_071_507, 23_077_137]


def test_the_papers_schedule():
    stages = full_plan("pggan", 1024).stages
    assert [stage.name for stage in stages] == [f"{4 << i}x{4 << i}" for i in range(9)]
    assert [stage.phases[0].reals for stage in stages] == [16] * 6 + [14, 6, 3]
    assert [stage.length for stage in stages] == [800_000] + [1_600_000] * 7 + [7_000_000]
    assert [stage.optimizer_resets for stage in stages] == [[]] + [[0.5]] * 7 + [[8 / 70]]
    assert [stages[3].schedule(p, 0)["alpha"] for p in (0, 0.25, 0.5, 0.9)] == [0, 0.5, 1, 1]
    ramp = [stages[0].schedule(seen / 800_000, 0)["lr"] for seen in (0, 20_000, 40_000)]
    assert ramp == pytest.approx([0.001 * math.exp(-5), 0.001 * math.exp(-1.25), 0.001])
    assert stages[1].schedule(0, 0)["lr"] == 0.001
    assert stages[1].schedule(0.5, 50_000)["ema_decay"] == 0.999


def test_the_later_release_schedule():
    stages = full_plan("pggan-release", 1024).stages
    assert [stage.phases[0].reals for stage in stages] == [128, 128, 128, 64, 32, 16, 8, 4, 4]
    assert [stage.schedule(0, 0)["lr"] for stage in stages[-2:]] == [0.001, 0.0015]
    assert sum(stage.length for stage in stages) == 12_000_000


@pytest.mark.parametrize("level", [1, 2, 3])
def test_a_fade_at_zero_is_the_stage_before(level):
    nets = tiny_plan(size=32)[1].nets
    z, labels = torch.randn(4, 6), torch.zeros(4, dtype=torch.int64)
    images = torch.randn(4, 3, 4 << level, 4 << level)

    def generate(level, alpha):
        return nets["g"](z, labels, level, torch.tensor(alpha), torch.float32)

    def judge(images, level, alpha):
        return nets["d"](images, level, torch.tensor(alpha), torch.float32, 4)[0]

    assert torch.equal(generate(level, 0.0), upsample2x(generate(level - 1, 1.0)))
    assert torch.equal(judge(images, level, 0.0), judge(downsample2x(images), level - 1, 1.0))
    assert not torch.allclose(generate(level, 0.1), generate(level, 0.0))


CASES = {
    "paper": ("pggan", 0, {"loss": "wgan-gp"}),
    "lsgan": ("pggan-lsgan", 0, {"loss": "lsgan"}),
    "cifar10": ("pggan-cifar10", 0, {"target": 750, "mirror": False, "simultaneous": True}),
    "groups-and-classes": ("pggan-release", 3, {"group": 4}),
    "lsgan-classes": ("pggan-lsgan", 3, {"loss": "lsgan"}),
}


def paired(case, level, dtype):
    """Our step, a plain trainer from the same weights, and where our gradients will appear."""
    preset, classes, differences = CASES[case]
    _, plan = tiny_plan(preset, classes=tuple("abc"[:classes]), dtype=dtype)
    if dtype == torch.float64:
        plan.nets.double()
        plan.sampler.double()
    paper = {"loss": "wgan-gp", "target": 1, "group": 8, "mirror": True, "simultaneous": False}
    plain = reference.Trainer(plan.nets, level, classes=classes, final=16, **paper | differences)
    step = step_of(plan, level)
    (inputs,) = step.inputs.values()
    return step, inputs, plain, watched(step, plan.nets)[0]


@pytest.mark.parametrize("level", [0, 1, 2])
@pytest.mark.parametrize("case", CASES)
def test_steps_match_a_plain_float64_loop(case, level):
    step, inputs, plain, seen = paired(case, level, torch.float64)
    for index in range(3):
        step(0.01 * (index + 1), 40 + index, 8 * index)  # mid-fade
        plain.step(inputs)
        torch.testing.assert_close(seen, plain.gradients, rtol=1e-6, atol=1e-9)
    torch.testing.assert_close(dict(step.plan.nets.named_parameters()), plain.w, rtol=0, atol=1e-7)
    ema_parameters = {f"g.{n}": p for n, p in step.plan.sampler.generator.named_parameters()}
    torch.testing.assert_close(ema_parameters, plain.average, rtol=0, atol=1e-7)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.15)])
def test_working_precisions_stay_close_to_float64(dtype, tolerance):
    step, inputs, plain, seen = paired("paper", 2, dtype)
    step(0.02, 0, 0)
    plain.step(inputs)
    assert relative_error(seen.values(), [plain.gradients[name] for name in seen]) < tolerance
    assert {gradient.dtype for gradient in seen.values()} == {torch.float32}


@pytest.mark.parametrize(
    ("size", "stages"),
    [("96x64", "6x4 12x8 24x16 48x32 96x64"), (28, "7x7 14x14 28x28"), (4, "4x4")],
)
def test_other_sizes_grow_from_their_own_start(size, stages):
    assert [stage.name for stage in full_plan("pggan", size).stages] == stages.split()


@pytest.mark.parametrize("size", [100, "240x360", 1000, "4000x4"])
def test_an_impossible_size_names_one_that_works(size):
    with pytest.raises(InputError, match="--size") as refusal:
        full_plan("pggan", size)
    assert full_plan("pggan", str(refusal.value).split()[-1].rstrip(".")).stages


def test_a_batch_must_split_into_stddev_groups():
    with pytest.raises(InputError, match="--batch 8"):
        full_plan("pggan-release", 8, batch=6)

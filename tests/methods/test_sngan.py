import pytest
import torch
from torch import nn

import octavegan
from octavegan.utils.ops import to_pixels
from tests.helpers import (
    count,
    full_plan,
    noise_images,
    relative_error,
    step_of,
    tiny_plan,
    train_tiny,
    watched,
)
from tests.reference import sngan as reference

CASES = {
    "gan-resnet": {},
    "ssgan": {"rotation": True},
    "sscgan": {"position": True},
    "ss-sscgan": {"rotation": True, "position": True, "classes": 3},
    "ss-sscgan-overlap": {"rotation": True, "position": True, "overlap": True},
}


@pytest.mark.parametrize(
    ("size", "g", "d"), [(32, 4_276_739, 1_053_825), (48, 4_878_083, 10_141_441)]
)
def test_published_parameter_counts(size, g, d):
    nets = full_plan("ss-sscgan", size).nets
    assert (count(nets["g"]), count(nets["d"])) == (g, d)
    assert [head.out_features for head in nets["tasks"].values()] == [4, 5]


def test_the_published_schedule():
    (stage,) = full_plan("ssgan").stages
    assert [phase.reals for phase in stage.phases] == [120] * 5
    assert stage.length == 25_000 * 600


def test_xavier_gains():
    block = tiny_plan("ssgan", changes={"method.width_scale": 0.5})[1].nets["g"].blocks[0]
    assert block.second.weight.std().item() == pytest.approx((2 / (9 * 128)) ** 0.5, rel=0.02)
    assert block.shortcut.weight.std().item() == pytest.approx((1 / 128) ** 0.5, rel=0.02)


def paired(preset, dtype):
    classes = tuple("abc"[: CASES[preset].get("classes", 0)])
    _, plan = tiny_plan(preset, classes=classes, dtype=dtype)
    if dtype == torch.float64:
        plan.nets.double()
        plan.sampler.double()
    step = step_of(plan)
    return step, reference.Trainer(plan.nets, **CASES[preset]), *watched(step, plan.nets)


@pytest.mark.parametrize("preset", CASES)
def test_steps_match_a_plain_float64_loop(preset):
    step, plain, gradients, batches = paired(preset, torch.float64)
    for index in range(2):
        step(0.0, 40 + index, 40 * index)
        plain.step(batches[-5:])
        torch.testing.assert_close(gradients, plain.gradients, rtol=1e-5, atol=1e-7)
    assert len({batch.pixels.sum().item() for batch in batches[:5]}) == 5
    torch.testing.assert_close(dict(step.plan.nets.named_parameters()), plain.w, rtol=0, atol=1e-7)
    ema_parameters = {f"g.{n}": p for n, p in step.plan.sampler.generator.named_parameters()}
    torch.testing.assert_close(ema_parameters, plain.average, rtol=0, atol=1e-7)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 0.01), (torch.bfloat16, 0.2)])
def test_working_precisions_stay_close_to_float64(dtype, tolerance):
    step, plain, found, batches = paired("ss-sscgan-overlap", dtype)
    step(0.0, 0, 0)
    plain.step(batches)
    assert relative_error(found.values(), [plain.gradients[name] for name in found]) < tolerance


@pytest.mark.parametrize("size", [4, 28, 40, 64, "48x32"])
def test_other_sizes_train(size):
    model = octavegan.load(train_tiny(noise_images(4), preset="gan-resnet", size=size, images=1))
    assert model.sample([0]).shape == (1, model.size.height, model.size.width, 3)


def test_a_model_draws_with_the_statistics_of_its_averaged_weights(photos):
    model = octavegan.load(train_tiny(photos, preset="ssgan", size=16, batch=32, images=320))
    alone = model.sample(range(1000, 1008), batch=1).astype(int)
    assert abs(alone - model.sample(range(1000, 1008))).max() <= 1
    for norm in model.modules():
        norm.training = isinstance(norm, nn.BatchNorm2d)
    in_a_crowd = to_pixels(model(model.draw(range(1000, 2000)), torch.zeros(1000)))[:8].numpy()
    assert abs(alone - in_a_crowd).mean() < 0.15 * in_a_crowd.std()

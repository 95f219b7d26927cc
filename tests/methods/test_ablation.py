"""The older parts that Progressive GAN's ablation needs, against their formulas."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from octavegan.experiments.catalogue import EXPERIMENTS
from octavegan.methods.pggan.ablation_layers import MinibatchDiscrimination
from octavegan.utils.rng import seeded
from tests.helpers import step_of, take_steps, tiny_plan, watched
from tests.reference.pggan import act, pool, up

ROWS = {row.name: row.settings for row in EXPERIMENTS["pggan-ablation"].rows}


def plan_of(row, **more):
    return tiny_plan(
        size=8, dtype=torch.float64, changes={**ROWS[row], "method.latent": 6, **more}
    )[1]


def conv(x, w, name):
    return F.conv2d(x, w[f"{name}.weight"], w.get(f"{name}.bias"), padding="same")


def plain_generator(w, z):
    def finish(x, name):
        return F.batch_norm(
            x, None, None, w[f"{name}.norm.weight"], w[f"{name}.norm.bias"], True
        ).relu()

    x = (z @ w["g.blocks.0.dense.weight"].T).reshape(len(z), 4, 4, -1).permute(0, 3, 1, 2)
    x = finish(x, "g.blocks.0.after_dense")
    x = finish(conv(x, w, "g.blocks.0.conv"), "g.blocks.0.after_conv")
    x = F.conv2d(up(x), w["g.blocks.1.up.weight"].transpose(0, 1).flip(2, 3), padding=1)
    x = finish(
        conv(finish(x, "g.blocks.1.after_up"), w, "g.blocks.1.conv"), "g.blocks.1.after_conv"
    )
    return conv(x, w, "g.rgb.1").tanh()


def plain_critic(w, x):
    def finish(x, name):
        x = F.layer_norm(x, x.shape[1:], eps=1e-4) * w[f"{name}_norm.gain"]
        return act((x.movedim(1, -1) + w[f"{name}_norm.bias"]).movedim(-1, 1))

    x = act(conv(x, w, "d.rgb.1"))
    for name in ("d.blocks.1.first", "d.blocks.1.second"):
        x = finish(conv(x, w, name), name)
    x = finish(conv(pool(x), w, "d.blocks.0.conv"), "d.blocks.0.conv")
    x = finish(
        x.permute(0, 2, 3, 1).flatten(1) @ w["d.blocks.0.dense.weight"].T, "d.blocks.0.dense"
    )
    return F.linear(x, w["d.blocks.0.out.weight"], w["d.blocks.0.out.bias"])


def test_row_a_has_the_gradients_of_a_plain_wgan_gp():
    plan = plan_of("a", **{"method.critic_steps": 1, "data.mirror": False, "method.lr": 1e-30})
    plan.nets.double(), plan.sampler.double()
    seen, batches = watched(step := step_of(plan), plan.nets)
    take_steps(step, 1)
    (inputs,), w = batches, dict(plan.nets.named_parameters())
    reals = inputs.pixels.permute(0, 3, 1, 2).double() / 127.5 - 1
    fakes = plain_generator(w, inputs.random["d.z"]).detach()
    mixed = torch.lerp(reals, fakes, inputs.random["mix"].view(-1, 1, 1, 1)).requires_grad_()
    (slope,) = torch.autograd.grad(plain_critic(w, mixed).sum(), mixed, create_graph=True)
    penalty = 10 * (slope.flatten(1).norm(dim=1) - 1).square().mean()
    losses = {
        "d": (plain_critic(w, fakes) - plain_critic(w, reals)).mean() + penalty,
        "g": -plain_critic(w, plain_generator(w, inputs.random["g.z"])).mean(),
    }
    expected = {
        name: torch.autograd.grad(losses[name[0]], w[name], retain_graph=True)[0]
        for name in w
        if "rgb.0" not in name
    }
    torch.testing.assert_close(seen, expected, rtol=1e-6, atol=1e-9)


def test_ordinary_weights_start_as_the_equalised_ones_act():
    ordinary, equalised = (plan_of(row).nets.double() for row in "ef")
    images = torch.randn(4, 3, 8, 8, dtype=torch.float64)
    scores = (nets["d"](images, 1, 0.5, images.dtype, 4)[0] for nets in (ordinary, equalised))
    torch.testing.assert_close(*scores, rtol=1e-5, atol=1e-6)
    assert ordinary["d"].blocks[0].dense.weight.std().item() == pytest.approx(
        (2 / 256) ** 0.5, rel=0.1
    )


def test_minibatch_discrimination_follows_its_formula_and_starts_as_published():
    with seeded(0):
        layer, features = MinibatchDiscrimination(12).double(), torch.randn(40, 12).double()
    layer.initialise(features)
    theta, s, b = (p.detach().numpy() for p in (layer.directions, layer.log_scale, layer.bias))
    points = np.einsum(
        "nf,fkd->nkd", features.numpy(), theta / np.linalg.norm(theta, axis=0) * np.exp(s)
    )
    others = [np.abs(np.delete(points, i, 0) - points[i]).sum(2) for i in range(40)]
    assert np.mean([d.min(0) for d in others], 0) == pytest.approx(2)
    expected = np.array([b + np.exp(-d).sum(0) for d in others])
    assert expected.mean(0) == pytest.approx(0, abs=1e-9)
    joined = layer(torch.cat([features, features + 1]), splits=2)
    assert joined[:40, 12:].detach().numpy() == pytest.approx(expected)


def test_the_rows_differ_as_published():
    stages = {name: plan_of(name).stages for name in ("a", "b", "d")}
    assert [[stage.name for stage in each] for each in stages.values()][:2] == [
        ["8x8"],
        ["4x4", "8x8"],
    ]
    assert [len(each[-1].phases) for each in stages.values()] == [5, 5, 1]
    assert len({sum(stage.length for stage in each) for each in stages.values()}) == 1
    assert plan_of("e-star").nets["d"].blocks[0].closeness.log_scale.std() > 0  # set from the reals

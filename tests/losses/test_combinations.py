"""Any method takes any adversarial loss, R1 and DiffAugment."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import octavegan
from octavegan import extensions
from tests.helpers import read_log, state_of, step_of, take_steps, tiny_plan, train_tiny, watched
from tests.reference import pggan as reference
from tests.reference.octave import augment
from tests.training.test_learning import NARROW, distances, two_patterns

MODERN = {"method.loss.kind": "relativistic", "method.gamma": 0.3}
MODERN["method.augment"] = ["colour", "shift", "cutout"]


def test_pggan_with_rpgan_r1_and_diffaugment_has_the_gradients_of_the_formulas():
    changes = MODERN | {"data.mirror": False, "method.lr": 1e-30, "method.phase_images": 1}
    _, plan = tiny_plan(size=8, dtype=torch.float64, changes=changes)
    plan.nets.double(), plan.sampler.double()
    step, w = step_of(plan), dict(plan.nets.named_parameters())
    found, batches = watched(step, plan.nets)

    def logits(images, uniforms):
        images = torch.stack(list(map(augment, images, uniforms)))
        return reference.critic(w, images, 1, 1.0, 8, None, 0)[:, 0]

    def reals(inputs):
        return (inputs.pixels.permute(0, 3, 1, 2).double() / 127.5 - 1).requires_grad_()

    def margin(inputs, net):
        fakes = reference.generator(w, inputs.random[f"{net}.z"], 1, 1.0)
        real = logits(reals(inputs), inputs.random[f"{net}.reals"])
        return real - logits(fakes, inputs.random[f"{net}.fakes"])

    def assert_descends(net, loss):
        names = [name for name in found if name[0] == net]
        expected = torch.autograd.grad(loss, [w[name] for name in names], materialize_grads=True)
        torch.testing.assert_close([found[name] for name in names], expected, rtol=1e-6, atol=1e-9)

    step(1.0, 1, 0)
    assert_descends("d", F.softplus(-margin(batches[-1], "d")).mean())
    assert_descends("g", F.softplus(margin(batches[-1], "g")).mean())

    step(1.0, 16, 8)
    images = reals(batches[-1])
    total = logits(images, batches[-1].random["reals"]).sum()
    (gradient,) = torch.autograd.grad(total, images, create_graph=True)
    del found["d.blocks.0.out.bias"]  # which a penalty does not reach
    assert_descends("d", 16 * 0.3 / 2 * gradient.square().sum((1, 2, 3)).mean())


@pytest.mark.parametrize("preset", ["octave", "pggan-cifar10", "lapgan", "ssgan"])
def test_a_plugin_that_takes_real_is_relativistic(preset, monkeypatch):
    monkeypatch.setattr(extensions, "_registered", {})

    @octavegan.register("loss", "mine")
    class Mine:
        def for_critic(self, real, fake):
            return F.softplus(fake - real).mean()

        def for_generator(self, fake, real):
            return F.softplus(real - fake).mean()

    states = []
    for kind in ("mine", "relativistic"):
        step = step_of(tiny_plan(preset, 8, changes=MODERN | {"method.loss.kind": kind})[1])
        take_steps(step, 2)
        states.append(state_of(step))
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_pggan_learns_with_them():
    settings = NARROW | MODERN | {"method.augment": "shift"}
    run = train_tiny(pattern := two_patterns()[:1], settings, preset="pggan", images=8000, batch=16)
    assert np.isfinite(read_log(run)[-1]["penalty"])
    assert distances(octavegan.load(run).sample(range(20)), pattern).mean() < 25  # grey is 107 away


def test_lazy_r1_weighs_as_much_per_update_of_d_with_more_critic_steps():
    penalties = []
    for critic_steps in (1, 3):
        step = step_of(tiny_plan(size=8, changes=MODERN | {"method.critic_steps": critic_steps})[1])
        r1 = step.stage.phases[-1]
        (update,) = r1.run(step.inputs[r1])
        penalties.append(update.losses["d"].item() / update.stats["penalty"].item())
    assert penalties == pytest.approx([16 * 0.3 / 2, 3 * 16 * 0.3 / 2])


def test_a_plugin_cannot_hide_behind_a_built_in_loss(monkeypatch):
    monkeypatch.setattr(extensions, "_registered", {("loss", "hinge"): object})
    with pytest.raises(octavegan.InputError, match="hinge loss is built in"):
        train_tiny(two_patterns(), preset="ssgan")

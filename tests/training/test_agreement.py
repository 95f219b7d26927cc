"""A route that computes something else must never take over."""

import pytest
import torch

from octavegan.training.compile import modes, trace
from octavegan.training.compile.modes import ExecutionMode
from octavegan.training.gradients import Gradients
from tests.helpers import state_of, step_of, take_steps, tiny_plan
from tests.training.test_modes import outcome
from tests.training.toy import toy_plan

CPU, CUDA = torch.device("cpu"), torch.device("cuda")


class Spoilt:
    """Stands in for a compiled phase: the eager one, with `spoil` applied to each Update."""

    def __init__(self, step, phase, spoil):
        self.step, self.phase, self.spoil = step, phase, spoil

    def bound(self, plan):
        step = self.step
        return lambda inputs: map(self.spoil, step.gradients(self.phase, step.parameters, inputs))


def compiled_as(spoil, step, monkeypatch):
    monkeypatch.setattr(trace, "trace", lambda step, phase: Spoilt(step, phase, spoil))
    return ExecutionMode("compiled", CPU)(step, lambda one_step: 0)


def each_gradient(change, group="g"):
    def spoil(update):
        for index, gradient in update.by_group.get(group, {}).items():
            update.by_group[group][index] = change(gradient)
        return update

    return spoil


def other_loss(update):
    return Gradients(update.by_group, {name: value + 1 for name, value in update.stats.items()})


def penalty_alone(update):
    return each_gradient(torch.neg, "d")(update) if "r1" in update.stats else update


FAULTS = {
    "a tenth too long": (each_gradient(lambda gradient: 1.1 * gradient), "G's"),
    "zero": (each_gradient(torch.zeros_like, "d"), "D's"),
    "not finite": (each_gradient(lambda gradient: gradient * torch.nan), "not finite"),
    "loss": (other_loss, "the losses"),
    "lazy phase": (penalty_alone, "D's"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_compiled_step_is_announced_and_leaves_no_mark(fault, monkeypatch, capsys):
    (spoil, named), step = FAULTS[fault], step_of(toy_plan())
    assert compiled_as(spoil, step, monkeypatch) == "eager"
    said = capsys.readouterr().err
    assert named in said
    assert "the eager step's" in said
    take_steps(step, 4)
    torch.testing.assert_close(state_of(step), outcome("toy", "eager")[1], rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("preset", ["pggan", "lapgan", "octave-scratch"])
def test_in_16_bits_rounding_passes_and_a_fault_does_not(preset, dtype, monkeypatch):
    rounded = each_gradient(lambda gradient: gradient.bfloat16().float())
    for spoil, expected in ((rounded, "compiled"), (each_gradient(torch.neg), "eager")):
        step = step_of(tiny_plan(preset, 8, dtype=dtype)[1])
        assert compiled_as(spoil, step, monkeypatch) == expected


def test_a_layer_that_starts_at_zero_hides_no_fault_before_it(monkeypatch):
    def first_layer(update):
        if "g" in update.by_group:
            update.by_group["g"][0] *= 2
        return update

    step = step_of(toy_plan())
    last = step.plan.nets["g"][-1].weight.detach().zero_()
    assert compiled_as(first_layer, step, monkeypatch) == "eager"
    assert not last.any()


@pytest.fixture
def graphs(monkeypatch):
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: None)
    return lambda runner: monkeypatch.setattr(modes, "CudaGraphRunner", runner)


def test_a_graph_that_has_frozen_its_inputs_is_refused(graphs, capsys):
    def frozen(step, runner, pool):
        noise = [inputs.random["z"] for inputs in step.inputs.values()]
        recorded = [tensor.clone() for tensor in noise]
        return lambda: (torch._foreach_copy_(noise, recorded), runner())

    graphs(frozen)
    assert ExecutionMode("graph", CUDA)(step_of(toy_plan()), lambda one_step: 0) == "eager"
    assert "the eager step's" in capsys.readouterr().err


@pytest.mark.parametrize(("fits", "expected"), [(1, ("CUDA graph", 1)), (0, ("eager", 4))])
def test_a_graph_that_does_not_fit_is_split_and_the_next_stage_tries_again(fits, expected, graphs):
    def limited(step, runner, pool):
        if step.micro_batch > fits:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return runner

    graphs(limited)
    mode, step = ExecutionMode("graph", CUDA), step_of(toy_plan())
    assert (mode(step, lambda one_step: 0), step.micro_batch) == expected
    fits, step = 4, step_of(toy_plan())
    assert (mode(step, lambda one_step: 0), step.micro_batch) == ("CUDA graph", 4)

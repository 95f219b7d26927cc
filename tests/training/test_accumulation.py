"""A batch that is taken in micro-batches must give the gradients of the whole."""

import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

import octavegan
from octavegan.methods.octave import loss
from octavegan.methods.octave import networks as octave
from octavegan.methods.pggan import networks as progressive
from octavegan.methods.sngan import networks as resnet
from octavegan.training.compile import trace
from octavegan.training.compile.modes import ExecutionMode
from tests.helpers import read_log, state_of, step_of, take_steps, tiny_plan, train_tiny

# Groups of two are strided like the micro-batches, and so stay whole.
CASES = {
    "pggan": ("pggan", 8, {"method.stddev_group": 2, "method.tasks.rotation": True}),
    "simultaneous": ("pggan-cifar10", 8, {"method.parts.variation": "none"}),
    "lapgan": ("lapgan", 14, {}),
    "resnet": ("ssgan", 8, {"method.critic_steps": 1}),
    "octave": ("octave-scratch", 8, {"method.augment": ["colour", "cutout"]}),
    "projected": ("octave", 8, {"method.moment_weight": 0}),
    "r1": ("ssgan", 8, {"method.critic_steps": 1, "method.gamma": 1, "method.augment": "shift"}),
}


def without_batch_statistics(monkeypatch):
    monkeypatch.setattr(loss, "standardize", lambda *pair: [t.flatten(2).mT for t in pair])
    monkeypatch.setattr(octave, "minibatch_stddev", lambda x, group, parts: x[:, 0, 0, 0] * 0)
    monkeypatch.setattr(
        resnet.BatchNorm2d,
        "forward",
        lambda self, x: x + self.bias[:, None, None] * self.weight[:, None, None],
    )


def exact_step(case, **options):
    preset, size, changes = CASES[case]
    plan = tiny_plan(preset, size, ("a", "b"), torch.float64, changes)[1]
    plan.nets.double(), plan.sampler.double(), plan.frozen.double()
    for module in plan.nets.modules():  # each pass would take another step of power iteration
        module.training = not hasattr(module, "n_power_iterations")
    step = step_of(plan, **options)
    for inputs in step.inputs.values():
        for tensors in (inputs.random, inputs.hparams):
            tensors.update({name: tensor.double() for name, tensor in tensors.items()})
    return step


def outcome(step):
    take_steps(step, 3)
    return state_of(step), step.pop_stats()


@pytest.mark.parametrize("case", CASES)
def test_micro_batches_give_the_step_of_the_whole_batch(case, monkeypatch):
    without_batch_statistics(monkeypatch)
    whole, split = exact_step(case), exact_step(case, micro_batch=5)
    assert (whole.accumulation_steps, split.accumulation_steps, split.micro_batch) == (1, 2, 4)
    torch.testing.assert_close(outcome(split), outcome(whole), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("case", ["lapgan", "octave"])
def test_micro_batches_can_be_traced(case, monkeypatch):
    monkeypatch.setattr(trace, "inductor", lambda graph, examples: graph)
    traced, eager = (exact_step(case, micro_batch=4) for _ in range(2))
    assert ExecutionMode("compiled", traced.device)(traced, lambda one_step: 0) == "compiled"
    torch.testing.assert_close(outcome(traced), outcome(eager), rtol=1e-6, atol=1e-8)


def test_the_running_moments_remember_as_many_images_in_micro_batches():
    gaps = []
    for micro_batch in (8, 2):
        step = step_of(tiny_plan("octave", 8)[1], micro_batch=micro_batch)
        (running := step.plan.nets["moments"].mean_gap).fill_(1e6)
        take_steps(step, 2)
        gaps.append(running.mean().item())
    assert gaps == pytest.approx([0.81e6] * 2, rel=1e-3)


def test_running_out_of_memory_between_two_updates_repeats_neither(monkeypatch, capsys):
    """The generator's pass is the larger one in LAPGAN, and comes after the critic's update."""
    expected, step = outcome(exact_step("lapgan")), exact_step("lapgan")

    def limited(generator, arguments):
        if len(arguments[0]) > 8:
            torch.empty(2**60, dtype=torch.uint8)

    step.plan.nets["14x14"]["g"].register_forward_pre_hook(limited)
    torch.testing.assert_close(outcome(step), expected, rtol=1e-5, atol=1e-7)
    assert "4 images at a time" in capsys.readouterr().err


def test_a_stage_that_does_not_fit_goes_on_in_smaller_micro_batches(photos, monkeypatch, capsys):
    plain, largest = progressive.Discriminator.forward, [2 * 4 * 8 * 8]

    def limited(discriminator, images, *rest):
        if images[:, 0].numel() > largest[0]:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return plain(discriminator, images, *rest)

    monkeypatch.setattr(progressive.Discriminator, "forward", limited)
    assert read_log(train_tiny(photos))[-1]["images"] == 64
    said = capsys.readouterr().err
    assert "at 8x8" not in said
    assert said.index("2 images at a time") < said.index("1 image at a time")
    largest[0] -= 1
    with pytest.raises(octavegan.TrainingError, match="out of memory at 16x16"):
        train_tiny(photos)


def test_octave_keeps_no_pass_from_one_update_to_the_next_when_split():
    graphs = []
    step = step_of(tiny_plan("octave", 8)[1], micro_batch=4)
    step.plan.nets["g"].register_forward_hook(lambda _, __, out: graphs.append(out.requires_grad))
    take_steps(step, 1)
    assert graphs == [False, False, True, True]


class LiveBytes(TorchDispatchMode):
    """The most memory that the tensors made inside held at once."""

    def __init__(self):
        super().__init__()
        self.live, self.peak = {}, 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and not (func.is_view or func._schema.is_mutable):
            storage = result.untyped_storage()
            self.live[StorageWeakRef(storage)] = storage.nbytes()
            self.live = {key: size for key, size in self.live.items() if not key.expired()}
            self.peak = max(self.peak, sum(self.live.values()))
        return result


@pytest.mark.parametrize("preset", ["pggan-cifar10", "octave-scratch"])
def test_smaller_micro_batches_take_less_memory(preset):
    peaks = []
    for micro_batch in (8, 2):
        step = step_of(tiny_plan(preset, 32)[1], micro_batch=micro_batch)
        step(0.0, 1, 0)  # the buckets are made once
        with LiveBytes() as meter:
            step(0.0, 2, 0)
        peaks.append(meter.peak)
    assert peaks[1] < 0.6 * peaks[0]

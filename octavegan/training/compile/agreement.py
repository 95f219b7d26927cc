"""Checks that a faster route gives the losses and the gradients of the eager step."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from octavegan.core.plan import Phase
from octavegan.training.step import Runner, Step
from octavegan.utils.devices import restoring

# A wrong route is wrong on every batch, while rounding may tip an argmin in one.
BATCHES = 2
TOLERANCE = 0.03  # of a tensor's norm, besides what rounding explains
ROUNDING_MARGIN = 2.5  # fp32 in place of bf16 uses about half of what this allows
SMALL, MOST_VALUES = 1024, 2**14  # smaller tensors are compared as one, and larger ones in part
OVERFLOW_TRIES = 12

Results = dict[tuple[int, str], Tensor]  # by phase and name; flat, and on the CPU
LOSSES = "the losses"


class Disagreement(RuntimeError):
    pass


class _Batch(NamedTuple):
    results: Results
    rounding: dict[tuple[int, str], float]  # how far each moves if the weights round another way


class Reference:
    """What the eager step computes from the present weights.

    How much rounding matters depends on the nets and on how far they have trained. So that is
    measured too, by moving each weight by up to one unit in the last place.
    """

    def __init__(self, step: Step) -> None:
        self.step = step
        scaling = [tensor for scaler in step.scalers.values() for tensor in scaler.state.values()]
        self.start = {tensor: tensor.clone() for tensor in (*step.plan.nets.buffers(), *scaling)}
        self.start |= _in_place_of_zeros(step)
        with step.dry_run():
            self._avoid_overflow()
            micro_batch = None
            while micro_batch != step.micro_batch:  # running out of memory splits the batch
                micro_batch = step.micro_batch
                self.batches = [self._batch(index) for index in range(BATCHES)]

    def adopt(self, make_runners: Callable[[], Mapping[Phase, Runner]]) -> float:
        """In a dry run, gives the step new runners and checks them. Gives their relative error."""
        # They are made on inputs of their own, so a value that they freeze is wrong in every batch.
        for phase in self.step.inputs:
            self.step.prepare_rehearsal(phase, progress=1.0, steps=BATCHES)
        self.step.runners.update(make_runners())
        for index, (expected, rounding) in enumerate(self.batches):
            found, errors = self._results(index), {}
            for key, value in expected.items():
                norm = max(value.norm().item(), 1.0 if key[1] == LOSSES else 1e-30)
                error = _distance(found[key], value)
                if error > TOLERANCE * norm + ROUNDING_MARGIN * rounding[key]:
                    errors[key] = error / norm
            if not errors:
                return gradient_error(found, expected)
        (_, name), error = max(errors.items(), key=lambda item: item[1])
        how = f"are {error:.0%} off" if error < math.inf else "are not finite, unlike"
        raise Disagreement(f"{name} {how} the eager step's")

    def _batch(self, index: int) -> _Batch:
        results = self._results(index)
        weights = [weight.data for group in self.step.parameters.values() for weight in group]
        with restoring(weights):
            _jitter(weights, self.step.plan.dtype)
            jittered = self._results(index)
        return _Batch(results, {key: _distance(jittered[key], results[key]) for key in results})

    def _results(self, batch: int) -> Results:
        """A graph keeps its gradients to itself, so they are read from the optimisers' means."""
        means = {name: t for name, t in self.step.optimizer_state().items() if ".mean." in name}
        results = {}
        for index, phase in enumerate(self.step.inputs):
            torch._foreach_zero_(list(means.values()))
            stats = self._run(phase, batch)
            losses = [value for name, value in stats.items() if name.startswith("loss/")]
            results[index, LOSSES] = torch.tensor(losses)
            results |= {(index, name): values for name, values in _sampled(means).items()}
        return results

    def _run(self, phase: Phase, batch: int) -> dict[str, float]:
        for tensor, value in self.start.items():
            tensor.copy_(value)
        self.step.pop_stats()
        self.step.rehearse(phase, progress=0.03 * (batch + 1), steps=batch)
        return self.step.pop_stats()

    def _avoid_overflow(self) -> None:
        """An update that overflows in fp16 is skipped, and would show no gradients."""
        for _ in range(OVERFLOW_TRIES if self.step.scalers else 0):
            stats = [self._run(phase, 0) for phase in self.step.inputs]
            for scaler in self.step.scalers.values():  # once more than needed, for a margin
                self.start[scaler.scale] /= 8
            if not any(each.get(f"overflow/{g}") for each in stats for g in self.step.scalers):
                return


def _in_place_of_zeros(step: Step) -> dict[Tensor, Tensor]:
    """A layer that starts at zero would hide the gradients and the rounding of all before it."""
    generator = torch.Generator(step.device).manual_seed(0)
    return {
        weight.data: torch.empty_like(weight).normal_(0, 0.1, generator=generator)
        for group in step.parameters.values()
        for weight in group
        if weight.ndim > 1 and not weight.any()
    }


def _sampled(means: Mapping[str, Tensor]) -> dict[str, Tensor]:
    parts: dict[str, list[Tensor]] = {}
    for name, mean in means.items():
        group = name.partition(".")[0].upper()
        shape = "small weights" if mean.numel() < SMALL else f"weight {name.partition('.')[2]}"
        stride = (mean.numel() // MOST_VALUES) | 1  # odd, to visit every channel
        parts.setdefault(f"the gradients of {group}'s {shape}", []).append(mean.flatten()[::stride])
    return {name: torch.cat(values).cpu() for name, values in parts.items()}


def _jitter(weights: list[Tensor], dtype: torch.dtype) -> None:
    # CUDA's fp32 convolutions round to TF32, which has as many digits as fp16.
    is_tf32 = dtype == torch.float32 and weights[0].is_cuda
    unit = torch.finfo(torch.float16 if is_tf32 else dtype).eps
    generator = torch.Generator(weights[0].device).manual_seed(0)
    for weight in weights:
        weight *= torch.empty_like(weight).uniform_(1 - unit, 1 + unit, generator=generator)


def gradient_error(found: Results, expected: Results) -> float:
    keys = [key for key in expected if key[1] != LOSSES]
    ours, theirs = (torch.cat([results[key] for key in keys]) for results in (found, expected))
    return _distance(ours, theirs) / max(theirs.norm().item(), 1e-30)


def _distance(found: Tensor, expected: Tensor) -> float:
    """Where the eager step itself has diverged, there is nothing to compare."""
    if not expected.isfinite().all():
        return 0.0
    return (found - expected).norm().nan_to_num(math.inf, math.inf).item()

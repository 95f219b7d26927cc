"""One training step of one stage: fill the inputs, take gradients, update the weights."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from octavegan.data.batches import Batches
from octavegan.plan import Inputs, Phase, Plan, Stage
from octavegan.rng import derive_seed
from octavegan.training.gradients import GradientFunction, gradients


class Step:
    """Every tensor that a phase reads or writes keeps its address, as a CUDA graph requires.

    `runners` start out eager; `accelerate` may replace them with faster equals.
    """

    def __init__(self, plan: Plan, stage: Stage, batches: Batches, seed: int) -> None:
        self.plan, self.stage, self.batches, self.seed = plan, stage, batches, seed
        self.device = batches.device
        self.parameters = {name: group.parameters for name, group in stage.groups.items()}
        self.optimizers = {name: g.optimizer(g.parameters) for name, g in stage.groups.items()}
        self.knobs = {name: torch.zeros((), device=self.device) for name in stage.knobs(0.0, 0)}
        self.inputs = {phase: self._allocate(phase) for phase in stage.phases}
        self.runners: dict[Phase, Callable[[], None]] = {
            phase: partial(self.run_phase, phase, partial(gradients, phase, self.parameters))
            for phase in self.inputs
        }
        self._random = torch.Generator(self.device)
        self._totals: dict[Phase, dict[str, Tensor]] = {phase: {} for phase in self.inputs}
        self._calls = dict.fromkeys(self.inputs, 0)

    def __call__(self, progress: float, steps: int, images: int) -> int:
        """Takes the step that follows `steps` in this stage and `images` in the run.

        Returns the new count of images.
        """
        for name, value in self.stage.knobs(progress, steps).items():
            self.knobs[name].fill_(value)
        for slot, phase in enumerate(self.stage.phases):
            if steps % phase.every == 0:
                inputs = self.inputs[phase]
                self.batches.fill(
                    images, self.stage.shrink, inputs.pixels, inputs.labels, phase.extras
                )
                for name, draw in phase.draws.items():
                    key = (self.seed, self.stage.name, steps, slot, name)
                    self._random.manual_seed(derive_seed(*key))
                    fill = Tensor.normal_ if draw.kind == "normal" else Tensor.uniform_
                    fill(inputs.draws[name], generator=self._random)
                self.runners[phase]()
                self._calls[phase] += 1
                images += phase.reals
        return images

    def run_phase(self, phase: Phase, gradient_function: GradientFunction) -> None:
        totals = self._totals[phase]
        for by_group, stats in gradient_function(self.inputs[phase]):
            with torch.no_grad():
                for name, group_gradients in by_group.items():
                    self.optimizers[name].apply(group_gradients, self.knobs)
                    self._average(name)
                for name, value in stats.items():
                    if name not in totals:
                        totals[name] = torch.zeros_like(value)
                    totals[name] += value

    def take_stats(self) -> dict[str, float]:
        """Each statistic's mean since the last call. This waits for the device."""
        sums: defaultdict[str, float] = defaultdict(float)
        calls: Counter[str] = Counter()
        for phase, totals in self._totals.items():
            for name, total in totals.items():
                sums[name] += total.item()
                calls[name] += self._calls[phase]
                total.zero_()
            self._calls[phase] = 0
        return {name: total / calls[name] for name, total in sums.items() if calls[name]}

    def optimizer_state(self) -> dict[str, Tensor]:
        return {
            f"{group}.{name}": tensor
            for group, optimizer in self.optimizers.items()
            for name, tensor in optimizer.state.items()
        }

    def reset_optimizers(self) -> None:
        for tensor in self.optimizer_state().values():
            tensor.zero_()

    def close(self) -> None:
        """Frees any graphs now. The garbage collector might do so during the next capture."""
        self.runners.clear()

    @contextmanager
    def rehearsal(self) -> Iterator[None]:
        """Steps taken inside leave no mark on the weights, the optimisers or the log."""
        tensors = [
            *self.plan.nets.state_dict().values(),
            *self.plan.sampler.state_dict().values(),
            *self.optimizer_state().values(),
        ]
        saved = [tensor.clone() for tensor in tensors]
        try:
            yield
        finally:
            for tensor, before in zip(tensors, saved, strict=True):
                tensor.copy_(before)
            self.take_stats()  # and with them those of the few steps before

    def _average(self, name: str) -> None:
        group = self.stage.groups[name]
        if group.averages:
            weight = 1 - self.knobs["ema_decay"]
            for average, parameter in zip(group.averages, group.parameters, strict=True):
                average.lerp_(parameter, weight)

    def _allocate(self, phase: Phase) -> Inputs:
        zeros, count = partial(torch.zeros, device=self.device), phase.reals + phase.extras
        return Inputs(
            pixels=zeros((count, *self.batches.shape(self.stage.shrink)), dtype=torch.uint8),
            labels=zeros((count,), dtype=torch.int64),
            draws={name: zeros(draw.shape) for name, draw in phase.draws.items()},
            knobs=self.knobs,
        )

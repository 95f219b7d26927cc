"""One training step of one stage: fill the inputs, take gradients, update the weights."""

import gc
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice, repeat

import torch
from torch import Tensor

from octavegan import ui
from octavegan.data.batches import Batches
from octavegan.errors import is_out_of_memory
from octavegan.plan import Inputs, Phase, Plan, Stage
from octavegan.rng import derive_seed
from octavegan.training.gradients import GradientFunction, Gradients, gradients
from octavegan.training.pooling import Pool, piece_of

Runner = Callable[[], None]


class Step:
    """Every tensor that a phase reads or writes keeps its address, as a CUDA graph requires.

    `runners` start out eager; `accelerate` may replace them with faster equals.
    """

    def __init__(
        self, plan: Plan, stage: Stage, batches: Batches, seed: int, micro_batch: int | None = None
    ) -> None:
        self.plan, self.stage, self.batches, self.seed = plan, stage, batches, seed
        self.device, self.team = batches.device, batches.team
        self.parameters = {name: group.parameters for name, group in stage.groups.items()}
        self.optimizers = {name: g.optimizer(g.parameters) for name, g in stage.groups.items()}
        self.knobs = {name: torch.zeros((), device=self.device) for name in stage.knobs(0.0, 0)}
        self.inputs = {phase: self._allocate(phase) for phase in stage.phases}
        self.eager: dict[Phase, Runner] = {
            phase: partial(self.run_phase, phase, partial(self.gradients, phase, self.parameters))
            for phase in self.inputs
        }
        self.runners = dict(self.eager)
        self.exchange: Callable[[Tensor], None] = self.team.add_up
        self.pieces = 1  # of this process's share of the batch, whose gradients accumulate
        while self.micro_batch > (micro_batch or math.inf) and self._split_further():
            pass
        self._pool = Pool(self.parameters, self.team.size)
        self._applied: int | None = 0  # updates of the running phase; None in the midst of one
        self._random = torch.Generator(self.device)
        self._totals: dict[Phase, dict[str, Tensor]] = {phase: {} for phase in self.inputs}
        self._calls = dict.fromkeys(self.inputs, 0)

    @property
    def micro_batch(self) -> int:
        return self.stage.phases[0].reals // (self.team.size * self.pieces)

    def __call__(self, progress: float, steps: int, images: int) -> int:
        """Takes the step that follows `steps` in this stage and `images` in the run.

        Returns the new count of images.
        """
        for name, value in self.stage.knobs(progress, steps).items():
            self.knobs[name].fill_(value)
        for optimizer in self.optimizers.values():
            optimizer.refresh(steps)
        for slot, phase in enumerate(self.stage.phases):
            if steps % phase.every == 0:
                inputs = self.inputs[phase]
                extras = phase.extras // self.team.size
                self.batches.fill(images, self.stage.shrink, inputs.pixels, inputs.labels, extras)
                for name, draw in phase.draws.items():
                    key = (self.seed, self.stage.name, steps, slot, name)
                    own = () if self.team.leads else (self.team.rank,)
                    self._random.manual_seed(derive_seed(*key, *own))
                    fill = Tensor.normal_ if draw.kind == "normal" else Tensor.uniform_
                    fill(inputs.draws[name], generator=self._random)
                self._run_to_fit(phase)
                self._calls[phase] += 1
                images += phase.reals
        return images

    def run_phase(self, phase: Phase, gradient_function: GradientFunction) -> None:
        totals, updates = self._totals[phase], self._updates(phase, gradient_function)
        # After running out of memory, the updates that were already made are passed over.
        first = self._applied or 0
        for index, ((by_group, stats), flat) in islice(enumerate(updates), first, None):
            self._applied = None
            if flat is not None and self.team.size > 1:
                self.exchange(flat)
            with torch.no_grad():
                for name, group_gradients in by_group.items():
                    self.optimizers[name].apply(group_gradients, self.knobs)
                    self._average(name)
                for name, value in stats.items():
                    if name not in totals:
                        totals[name] = torch.zeros_like(value)
                    totals[name] += value
            self._applied = index + 1
        self._applied = 0

    def gradients(
        self, phase: Phase, parameters: Mapping[str, Sequence[Tensor]], inputs: Inputs
    ) -> Iterator[Gradients]:
        lean = phase.lean if self.pieces > 1 else None
        return gradients(replace(phase, run=lean) if lean else phase, parameters, inputs)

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
        self.eager.clear()

    @contextmanager
    def rehearsal(self) -> Iterator[None]:
        """Steps taken inside leave no mark on the weights, the optimisers or the log.

        They involve no other process, so each may rehearse as often as it needs.
        """
        tensors = [
            *self.plan.nets.state_dict().values(),
            *self.plan.sampler.state_dict().values(),
            *self.optimizer_state().values(),
        ]
        saved = [tensor.clone() for tensor in tensors]
        self.exchange = lambda flat: None
        try:
            yield
        finally:
            self.exchange, self._applied = self.team.add_up, 0
            for tensor, before in zip(tensors, saved, strict=True):
                tensor.copy_(before)
            self.take_stats()  # and with them those of the few steps before

    def _updates(
        self, phase: Phase, gradient_function: GradientFunction
    ) -> Iterator[tuple[Gradients, Tensor | None]]:
        inputs = self.inputs[phase]
        if self.pieces == self.team.size == 1:
            return zip(gradient_function(inputs), repeat(None))
        pieces = [piece_of(inputs, index, self.pieces) for index in range(self.pieces)]
        return self._pool.shares(list(map(gradient_function, pieces)))

    def _run_to_fit(self, phase: Phase) -> None:
        """Needs no word with the other processes, since the share's mean stays what it was."""
        while True:
            try:
                return self.runners[phase]()
            except (RuntimeError, MemoryError) as error:
                retry = self._applied is not None and self.runners == self.eager
                if not (retry and is_out_of_memory(error) and self._split_further()):
                    raise
            gc.collect()  # the abandoned pass
            ui.say(
                f"Out of memory at {self.stage.name}. Going on with the same batch, "
                f"{ui.counted(self.micro_batch, 'image')} at a time."
            )

    def _split_further(self) -> bool:
        lengths = [
            length // self.team.size
            for phase in self.inputs
            for length in (phase.reals, phase.extras, *_rows(phase))
        ]
        most = math.gcd(*lengths)
        finer = (pieces for pieces in range(self.pieces + 1, most + 1) if most % pieces == 0)
        before, self.pieces = self.pieces, next(finer, self.pieces)
        return self.pieces > before

    def _average(self, name: str) -> None:
        group = self.stage.groups[name]
        if group.averages:
            weight = 1 - self.knobs["ema_decay"]
            for average, parameter in zip(group.averages, group.parameters, strict=True):
                average.lerp_(parameter, weight)

    def _allocate(self, phase: Phase) -> Inputs:
        def zeros(shape: tuple[int, ...], dtype: torch.dtype | None = None) -> Tensor:
            own = (shape[0] // self.team.size, *shape[1:]) if shape else ()
            return torch.zeros(own, dtype=dtype, device=self.device)

        count = phase.reals + phase.extras
        return Inputs(
            pixels=zeros((count, *self.batches.shape(self.stage.shrink)), dtype=torch.uint8),
            labels=zeros((count,), dtype=torch.int64),
            draws={name: zeros(draw.shape) for name, draw in phase.draws.items()},
            knobs=self.knobs,
        )


def _rows(phase: Phase) -> list[int]:
    return [draw.shape[0] for draw in phase.draws.values() if draw.shape]

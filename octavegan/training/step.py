"""The training step: for each phase, a batch, its gradients, the optimisers and the EMA."""

import gc
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice, repeat

import torch
from torch import Tensor

from octavegan.core.optim import Optimizer
from octavegan.core.plan import Inputs, ParamGroup, Phase, Plan, Stage
from octavegan.data.loader import BatchLoader
from octavegan.errors import is_out_of_memory
from octavegan.training.accumulation import GradientBuckets, micro_batch_of
from octavegan.training.gradients import GradientFunction, Gradients, backward
from octavegan.training.loss_scaling import LossScaler
from octavegan.utils import console
from octavegan.utils.devices import restoring
from octavegan.utils.rng import derive_seed

Runner = Callable[[], None]


class Step:
    """One iteration of a stage. `__call__` fills the inputs; `run_phase` updates the weights.

    `runners` call `run_phase`, eagerly until `compile/` swaps in a faster equivalent. Every tensor
    that a phase reads or writes keeps its address, as a CUDA graph requires.
    """

    def __init__(
        self,
        plan: Plan,
        stage: Stage,
        loader: BatchLoader,
        seed: int,
        micro_batch: int | None = None,
    ) -> None:
        self.plan, self.stage, self.loader, self.seed = plan, stage, loader, seed
        self.device, self.ranks = loader.device, loader.ranks
        self.parameters = {name: group.parameters for name, group in stage.groups.items()}
        self.optimizers = {name: g.optimizer(g.parameters) for name, g in stage.groups.items()}
        self.hparams = {name: torch.zeros((), device=self.device) for name in stage.schedule(0, 0)}
        scaled = stage.groups if plan.dtype == torch.float16 else ()
        self.scalers = {name: LossScaler(self.device) for name in scaled}
        self.hparams |= {f"loss_scale/{name}": each.scale for name, each in self.scalers.items()}
        self.inputs = {phase: self._allocate(phase) for phase in stage.phases}
        self.eager: dict[Phase, Runner] = {
            phase: partial(self.run_phase, phase, partial(self.gradients, phase, self.parameters))
            for phase in self.inputs
        }
        self.runners = dict(self.eager)
        self.all_reduce: Callable[[Tensor], None] = self.ranks.all_reduce_sum
        self.accumulation_steps = 1
        while self.micro_batch > (micro_batch or math.inf) and self.shrink_micro_batch():
            pass
        self._buckets = GradientBuckets(self.parameters, self.ranks.world_size)
        self._updates_done: int | None = 0  # of the running phase; None in the midst of one
        self._rng = torch.Generator(self.device)
        self._totals: dict[Phase, dict[str, Tensor]] = {phase: {} for phase in self.inputs}
        self._calls = dict.fromkeys(self.inputs, 0)

    def __call__(self, progress: float, steps: int, images: int) -> int:
        """The step after `steps` in this stage and `images` in the run. Gives the new `images`."""
        self._set_hparams(self.stage.schedule(progress, steps))
        for optimizer in self.optimizers.values():
            optimizer.update_preconditioner(steps)
        for index, phase in enumerate(self.stage.phases):
            if steps % phase.interval == 0:
                self._fill_inputs(index, steps, images)
                self._run_within_memory(phase)
                images += phase.reals
        return images

    def prepare_rehearsal(self, phase: Phase, progress: float, steps: int) -> None:
        """Fills one phase's inputs, with a learning rate of zero."""
        self._set_hparams(self.stage.schedule(progress, steps) | {"lr": 0.0})
        self._fill_inputs(self.stage.phases.index(phase), steps, steps * phase.reals)

    def rehearse(self, phase: Phase, progress: float = 0.0, steps: int = 0) -> None:
        self.prepare_rehearsal(phase, progress, steps)
        self._run_within_memory(phase)

    def run_phase(self, phase: Phase, gradient_function: GradientFunction) -> None:
        totals, updates = self._totals[phase], self._accumulate(phase, gradient_function)
        # Iterating runs the forward and backward passes, up to the next Update.
        # After running out of memory, the updates that were already made are passed over.
        for index, (grads, bucket) in islice(enumerate(updates), self._updates_done, None):
            self._updates_done = None
            if bucket is not None and self.ranks.world_size > 1:
                self.all_reduce(bucket)
            with torch.no_grad():
                for name, gradients in grads.by_group.items():
                    self.optimizers[name].step(gradients, self._scaler_update(name, grads))
                    self._update_ema(self.stage.groups[name])
                for name, value in grads.stats.items():
                    if name not in totals:
                        totals[name] = torch.zeros_like(value)
                    totals[name] += value
            self._updates_done = index + 1
        self._updates_done = 0

    def gradients(
        self, phase: Phase, parameters: Mapping[str, Sequence[Tensor]], inputs: Inputs
    ) -> Iterator[Gradients]:
        """Forward and backward. It pauses after each Update, for the caller to apply it."""
        run = phase.run
        if self.accumulation_steps > 1 and phase.low_memory_run:
            run = phase.low_memory_run
        # Unlike a generator, a map keeps no loss and no gradient alive while it pauses.
        return map(partial(backward, parameters, phase.allow_unused, inputs.hparams), run(inputs))

    def _set_hparams(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self.hparams[name].fill_(value)

    def _scaler_update(self, group: str, grads: Gradients) -> Mapping[str, Tensor]:
        """Gives the optimiser's hparams. It follows the all-reduce, so the ranks skip alike."""
        if not (scaler := self.scalers.get(group)):
            return self.hparams
        found_inf = scaler.update(grads.by_group[group].values())
        grads.stats[f"overflow/{group}"] = found_inf
        # Gradients that no scale mends drive this to −∞, and so end in a roll-back.
        grads.stats[f"log2_loss_scale/{group}"] = scaler.scale.log2()
        return self.hparams | {"found_inf": found_inf}

    def _update_ema(self, group: ParamGroup) -> None:
        if group.ema_parameters:
            weight = 1 - self.hparams["ema_decay"]
            for ema, parameter in zip(group.ema_parameters, group.parameters, strict=True):
                ema.lerp_(parameter, weight)

    def _accumulate(
        self, phase: Phase, gradient_function: GradientFunction
    ) -> Iterator[tuple[Gradients, Tensor | None]]:
        inputs, count = self.inputs[phase], self.accumulation_steps
        if count == self.ranks.world_size == 1:
            return zip(gradient_function(inputs), repeat(None))
        micro_batches = [micro_batch_of(inputs, index, count) for index in range(count)]
        return self._buckets.accumulate(list(map(gradient_function, micro_batches)))

    def _fill_inputs(self, index: int, steps: int, images: int) -> None:
        inputs = self.inputs[phase := self.stage.phases[index]]
        conditions = phase.condition_images // self.ranks.world_size
        self.loader.fill(images, self.stage.downscale, inputs.pixels, inputs.labels, conditions)
        rank = () if self.ranks.is_main else (self.ranks.rank,)
        for name, spec in phase.random.items():
            self._rng.manual_seed(
                derive_seed(self.seed, self.stage.name, steps, index, name, *rank)
            )
            fill = Tensor.normal_ if spec.kind == "normal" else Tensor.uniform_
            fill(inputs.random[name], generator=self._rng)

    def _allocate(self, phase: Phase) -> Inputs:
        def zeros(shape: tuple[int, ...], dtype: torch.dtype | None = None) -> Tensor:
            per_rank = (shape[0] // self.ranks.world_size, *shape[1:]) if shape else ()
            return torch.zeros(per_rank, dtype=dtype, device=self.device)

        count = phase.reals + phase.condition_images
        return Inputs(
            pixels=zeros((count, *self.loader.shape(self.stage.downscale)), dtype=torch.uint8),
            labels=zeros((count,), dtype=torch.int64),
            random={name: zeros(spec.shape) for name, spec in phase.random.items()},
            hparams=self.hparams,
        )

    @property
    def micro_batch(self) -> int:
        return self.stage.phases[0].reals // (self.ranks.world_size * self.accumulation_steps)

    def _run_within_memory(self, phase: Phase) -> None:
        """Other ranks need not know: this one still all-reduces one mean over the same images."""
        while True:
            try:
                self.runners[phase]()
                self._calls[phase] += 1
                return
            except (RuntimeError, MemoryError) as error:
                retry = self._updates_done is not None and self.runners == self.eager
                if not (retry and is_out_of_memory(error) and self.shrink_micro_batch()):
                    raise
            gc.collect()  # the abandoned pass
            console.say(
                f"Out of memory at {self.stage.name}. Going on with the same batch, "
                f"{console.counted(self.micro_batch, 'image')} at a time."
            )

    def shrink_micro_batch(self) -> bool:
        """To the next size that divides every input evenly, if there is one."""
        lengths = [phase.reals for phase in self.inputs]
        lengths += [phase.condition_images for phase in self.inputs]
        lengths += [s.shape[0] for phase in self.inputs for s in phase.random.values() if s.shape]
        most_steps, before = math.gcd(*lengths) // self.ranks.world_size, self.accumulation_steps
        divisors = (count for count in range(before + 1, most_steps + 1) if most_steps % count == 0)
        self.accumulation_steps = next(divisors, before)
        return self.accumulation_steps > before

    def pop_stats(self) -> dict[str, float]:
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
        """With the loss scales, in fp16."""
        return _state_of(self.optimizers) | _state_of(self.scalers)

    def load_optimizer_state(self, saved: dict[str, Tensor]) -> None:
        """Takes the tensors out of `saved`. A run that was not in fp16 has no loss scales."""
        for name, tensor in _state_of(self.optimizers).items():
            tensor.copy_(saved.pop(name))
        for name, tensor in _state_of(self.scalers).items():
            tensor.copy_(saved.pop(name, tensor))

    def reset_optimizers(self) -> None:
        for tensor in _state_of(self.optimizers).values():
            tensor.zero_()

    def close(self) -> None:
        """Frees any graphs now. The garbage collector might do so during the next capture."""
        self.runners.clear()
        self.eager.clear()

    @contextmanager
    def dry_run(self) -> Iterator[None]:
        """Steps taken inside leave no mark on the weights, the optimisers or the log.

        They involve no other rank, so each may take as many as it needs.
        """
        tensors = [
            *self.plan.nets.state_dict().values(),
            *self.plan.sampler.state_dict().values(),
            *self.optimizer_state().values(),
        ]
        self.all_reduce = lambda bucket: None
        try:
            with restoring(tensors):
                yield
        finally:
            self.all_reduce, self._updates_done = self.ranks.all_reduce_sum, 0
            self.pop_stats()  # discards the dry run's, with any that were not yet logged


def _state_of(by_group: Mapping[str, Optimizer | LossScaler]) -> dict[str, Tensor]:
    return {
        f"{group}.{name}": tensor
        for group, owner in by_group.items()
        for name, tensor in owner.state.items()
    }

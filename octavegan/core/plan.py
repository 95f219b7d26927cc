"""From a Setup, a method makes the trainer a Plan of Stages, whose step is a list of Phases."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor, nn

from octavegan.core.image_spec import ImageSpec
from octavegan.core.optim import Optimizer
from octavegan.core.sampler import Sampler
from octavegan.data.subset import Subset
from octavegan.errors import InputError
from octavegan.utils.devices import to_device
from octavegan.utils.files import AnyPath

ModelSize = Literal["small", "medium", "large"]
MODEL_SIZES: tuple[ModelSize, ...] = get_args(ModelSize)


def usual_model_size(device: torch.device) -> ModelSize:
    """Of a run that has not been timed."""
    return "large" if device.type == "cuda" else "small"


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What a method is told about its data and its hardware."""

    image_spec: ImageSpec
    images: Subset  # those that training sees
    held_out: Subset | None = None
    labels: np.ndarray
    batch: int | None  # replaces the method's own
    mirror: bool
    device: torch.device
    dtype: torch.dtype  # that convolutions run in
    weights: AnyPath | None = None  # of a frozen network, instead of a download
    pretrained_levels: int = 0  # levels that the starting weights have already learnt
    world_size: int = 1
    minutes: float | None = None  # of the run, if the user gave them
    total_images: int | None = None  # likewise
    model_size: ModelSize | None = None

    def global_batch(self, default: int) -> int:
        """The batch of all ranks together. A method's `default` is rounded up to split evenly."""
        even = (batch := self.batch or default) + -batch % self.world_size
        if self.batch and even != batch:
            raise InputError(
                f"A batch of {batch} does not split evenly over {self.world_size} processes. "
                f"Use --batch {even}, or another number of processes."
            )
        return even


class RandomSpec(NamedTuple):
    """Random numbers that a phase needs: N(0, 1) or U(0, 1). Any first axis runs over images."""

    kind: Literal["normal", "uniform"]
    shape: tuple[int, ...]


class Inputs(NamedTuple):
    """All that varies between steps. Tracing freezes anything else that a phase reads."""

    pixels: Tensor  # uint8 [N, H, W, C]
    labels: Tensor  # int64 [N]
    random: dict[str, Tensor]  # such as latents; the name seeds each, so stored runs fix the names
    hparams: dict[str, Tensor]  # scheduled scalars, such as the fade and the learning rate


class Update(NamedTuple):
    """Asks the trainer to step each named group down its loss, all from the same weights."""

    losses: dict[str, Tensor]  # by parameter group: "d", "g" or both
    stats: dict[str, Tensor]  # further scalars for the log


@dataclass(frozen=True, kw_only=True, eq=False)
class Phase:
    """A part of a step that has a batch of its own, and is traced and captured as one.

    `run` yields Updates. Each is applied before it continues, so later code sees the new weights
    and may reuse a pass that no earlier loss went through, such as G's after D's update. It may
    change buffers in place. It may be handed a micro-batch: every n-th image and its randomness.
    """

    run: Callable[[Inputs], Iterator[Update]]
    # The same updates with no pass shared between them, for gradient accumulation.
    low_memory_run: Callable[[Inputs], Iterator[Update]] | None = None
    reals: int  # its batch size: the images that it takes from the data
    condition_images: int = 0  # further ones after those, for G's input; they do not count as seen
    random: Mapping[str, RandomSpec]
    interval: int = 1  # runs on every n-th step, as lazy regularisation does
    allow_unused: bool = False  # for a penalty, which reaches only some weights and is no `loss/d`


@dataclass(frozen=True, kw_only=True)
class ParamGroup:
    """Parameters that one optimiser steps together."""

    parameters: Sequence[Tensor]
    optimizer: Callable[[Sequence[Tensor]], Optimizer]
    ema_parameters: Sequence[Tensor] = ()  # G_ema's, which follow by the hyperparameter `ema_decay`


class ValidationMetric(NamedTuple):
    """A stage's own way to choose the best of its checkpoints."""

    name: str
    compute: Callable[[int], float]  # from about how many samples to draw; higher is better
    state_prefix: str  # in the sampler's state_dict, of all that the stage trains


@dataclass(frozen=True, kw_only=True)
class Stage:
    """A stretch of training with fixed shapes and parameters. Its optimisers start afresh.

    `progress` runs from 0 to 1 through the stage, however the run's length was scaled.
    """

    name: str
    length: int  # images, in the method's unscaled schedule
    groups: Mapping[str, ParamGroup]
    phases: Sequence[Phase]  # one step, in order; a phase may appear more than once
    schedule: Callable[[float, int], dict[str, float]]  # hparams, from progress and steps done
    downscale: int = 1  # reals arrive box-averaged by this power of two
    optimizer_resets: Sequence[float] = ()  # progress at which the optimisers are cleared again
    prepare_sampler: Callable[[float], None] = lambda progress: None  # before it draws or is saved
    metric: ValidationMetric | None = None
    cool_down: float = (
        0.0  # the last share of the run, or of an extension, in which `lr` falls to 0
    )

    @property
    def reals_per_step(self) -> float:
        return sum(phase.reals / phase.interval for phase in self.phases)


@dataclass(frozen=True, kw_only=True)
class Plan:
    nets: nn.Module  # owns every parameter and buffer that the phases change
    sampler: Sampler  # G_ema
    stages: Sequence[Stage]
    dtype: torch.dtype = torch.float32  # the Setup's; in fp16 the trainer scales the losses
    frozen: nn.Module = field(default_factory=nn.Module)  # what the phases only read; never saved
    # Sets the weights that are fitted in closed form. It runs once, when a run begins.
    init_from_data: Callable[[], None] = lambda: None

    def move_to(self, device: torch.device) -> None:
        for module in (self.nets, self.sampler, self.frozen):
            to_device(module, device)

"""When values stop being finite: back to the last checkpoint, and on more gently."""

import math
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from octavegan.errors import Divergence
from octavegan.training.checkpoint import Checkpoint
from octavegan.training.job import Job
from octavegan.training.state import TrainState

MAX_RETRIES = 3


class NotFinite(Exception):
    """Raised before anything that is not finite reaches a file."""


def require_finite(values: Iterable[float]) -> None:
    if not all(map(math.isfinite, values)):
        raise NotFinite


@torch.no_grad()
def require_finite_state(job: Job, optimizers: Mapping[str, Tensor]) -> None:
    """Weights can be finite and yet so large that the pictures are not."""
    plan, sampler = job.plan, job.plan.sampler
    noise, labels = (t.to(sampler.device) for t in (sampler.draw([0]), sampler.labels([0], None)))
    tensors = [*plan.nets.state_dict().values(), *optimizers.values(), sampler(noise, labels)]
    sound = torch.stack([tensor.isfinite().all() for tensor in tensors]).all().item()
    if job.ranks.all_reduce_max(not sound)[0]:
        raise NotFinite


def roll_back(job: Job, state: TrainState) -> tuple[dict[str, Tensor], str]:
    """Restores the plan, the position and its clock. Gives the optimisers' state and a notice."""
    failure = f"Values were no longer finite after {state.images:,} images"
    if state.retries >= MAX_RETRIES:
        raise Divergence(
            f"Training diverged. {failure}, in spite of {state.retries} retries. The last good "
            f"model is {job.run.model}. Train again with a much lower method.lr, or with "
            "--set train.precision=fp32."
        )
    saved = job.ranks.broadcast(Checkpoint.read(job.run.checkpoint) if job.ranks.is_main else None)
    assert saved
    saved.restore(job.plan)
    vars(state).update(vars(saved.state), retries=state.retries + 1)
    notice = f"{failure}. Going back to {state.images:,}, with half the learning rate."
    return saved.optimizers, notice

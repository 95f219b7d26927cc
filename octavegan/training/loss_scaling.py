"""Dynamic loss scaling for fp16 (Micikevicius et al., 2018), with no value read in Python."""

from collections.abc import Iterable

import torch
from torch import Tensor

INITIAL_SCALE = 2.0**12
GROWTH_INTERVAL = 500  # good updates, after which the scale doubles


class LossScaler:
    """Of one parameter group. As `torch.amp.GradScaler`, which a trace could not pass through."""

    def __init__(self, device: torch.device) -> None:
        self.scale = torch.full((), INITIAL_SCALE, device=device)
        self.good_updates = torch.zeros((), dtype=torch.int32, device=device)
        self.state = {"loss_scale": self.scale, "good_updates": self.good_updates}

    def update(self, gradients: Iterable[Tensor]) -> Tensor:
        """Gives 1 and halves the scale if a gradient has overflowed, and else 0."""
        found_inf, one = torch.zeros_like(self.scale), torch.ones_like(self.scale)
        torch._amp_foreach_non_finite_check_and_unscale_(list(gradients), found_inf, one)
        torch._amp_update_scale_(self.scale, self.good_updates, found_inf, 2, 0.5, GROWTH_INTERVAL)
        return found_inf

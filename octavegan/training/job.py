"""All that the trainer is handed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from octavegan.data.view import View
from octavegan.distributed.team import Team
from octavegan.plan import Plan
from octavegan.training.background import Compiler
from octavegan.training.folder import Run
from octavegan.training.report import Report
from octavegan.training.settings import CheckpointSettings, LogSettings, TrainSettings


@dataclass(frozen=True, kw_only=True)
class Job:
    plan: Plan  # already on `device`
    pixels: View
    labels: np.ndarray
    mirror: bool  # whether the method mirrors them at random
    data_identity: dict[str, Any]  # stored in checkpoints
    run: Run
    report: Report
    seed: int
    device: torch.device
    team: Team
    train: TrainSettings
    checkpoint: CheckpointSettings
    log: LogSettings
    compiler: Compiler | None
    # Takes a path, the sampler's state, and further entries for the file's header.
    save_model: Callable[[Path, Mapping[str, Tensor], Mapping[str, Any]], None]

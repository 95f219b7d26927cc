"""All that the trainer is handed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from octavegan.core.plan import Plan, Setup
from octavegan.distributed.group import ProcessGroup
from octavegan.storage.run_dir import Run
from octavegan.training.compile.background import Compiler
from octavegan.training.reporting.callback import Callback
from octavegan.training.reporting.report import Report
from octavegan.training.settings import CheckpointSettings, LogSettings, TrainSettings


@dataclass(frozen=True, kw_only=True)
class Job:
    setup: Setup
    plan: Plan  # already on the device
    data_identity: dict[str, Any]  # stored in checkpoints
    run: Run
    report: Report
    seed: int
    ranks: ProcessGroup
    train: TrainSettings
    checkpoint: CheckpointSettings
    log: LogSettings
    compiler: Compiler | None
    callback: Callback | None = None
    save_config: Callable[[], None]
    # Takes a path, the sampler's state, and further entries for the file's header.
    save_model: Callable[[Path, Mapping[str, Tensor], Mapping[str, Any]], None]

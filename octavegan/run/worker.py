"""The ranks other than 0, which train and write nothing. `--gpus` starts their `main`."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from octavegan import extensions
from octavegan.distributed import launch
from octavegan.distributed.group import ProcessGroup
from octavegan.errors import InputError, Interrupted, TrainingError
from octavegan.presets import RunConfig
from octavegan.run import build, restore
from octavegan.storage.run_dir import Run
from octavegan.training import loop
from octavegan.training.checkpoint import Checkpoint
from octavegan.utils import console


class StartMessage(NamedTuple):
    """What rank 0 broadcasts when training starts."""

    run: Run
    config: RunConfig
    start: Checkpoint
    extensions: bytes


class _MainRankError(InputError):
    """Rank 0's own complaint, which it tells the user."""


def run_distributed(
    gpus: int | None, device: str | None, main: Callable[[ProcessGroup], Run]
) -> Run:
    """Only rank 0 calls `main`, and so only it reads the user's flags and files."""
    with launch.init_distributed(gpus, device) as ranks:
        if not ranks.is_main:
            return _work(ranks)
        try:
            return ranks.broadcast(main(ranks))
        except InputError as error:
            ranks.broadcast(error)
            raise


def _work(ranks: ProcessGroup) -> Any:
    message: Any = None
    while isinstance(message := ranks.broadcast(message), StartMessage):
        run, config, saved, registered = message
        extensions.deserialize(registered)
        with console.silenced():
            dataset, held_out = restore.data_of(run, config, saved, accept_changes=False)
            setup = build.make_setup(config, dataset, held_out, ranks.world_size)
            saved.restore(plan := build.make_plan(config, setup, fresh=False))
            job = build.make_job(run, config, dataset, setup, plan, ranks)
            loop.train(job, saved.state, saved.optimizers)
    if isinstance(message, InputError):
        raise _MainRankError(str(message))
    return message


def main(device: str) -> None:
    try:
        with launch.init_distributed(None, device) as ranks:
            _work(ranks)
    except (_MainRankError, Interrupted):
        pass
    except (InputError, TrainingError) as error:
        console.say(f"Error in a worker process: {error}")
        sys.exit(1)

"""A process that trains beside the leader and writes nothing. `--gpus` starts it as a module."""

import sys
from collections.abc import Callable
from typing import Any

from octavegan import extensions, reopen, ui, wiring
from octavegan.distributed import launch
from octavegan.distributed.team import Team
from octavegan.errors import InputError, Interrupted, TrainingError
from octavegan.training import loop
from octavegan.training.folder import Run


def in_team(gpus: int | None, device: str | None, lead: Callable[[Team], Run]) -> Run:
    """Only the leader reads the user's wishes. The others are briefed when training starts."""
    with launch.joined(gpus, device) as team:
        if not team.leads:
            return follow(team)
        try:
            return team.from_leader(lead(team))
        except InputError as error:
            team.from_leader(error)
            raise


def follow(team: Team) -> Run:
    def received() -> Any:
        return team.from_leader(None)

    while isinstance(message := received(), wiring.Briefing):
        run, config, saved, added = message
        extensions.adopt(added)
        with ui.silenced():
            dataset = reopen.data_of(run, config, saved, accept_changes=False)
            plan = wiring.make_plan(config, dataset, fresh=False, processes=team.size)
            saved.restore(plan)
            job = wiring.job_of(run, config, dataset, plan, team)
            loop.train(job, saved.position, saved.optimizers)
    if isinstance(message, InputError):
        raise _Refused(str(message))
    return message


class _Refused(InputError):
    """The leader's own complaint."""


def main(device: str) -> None:
    try:
        with launch.joined(None, device) as team:
            follow(team)
    except (_Refused, Interrupted):
        pass  # the leader tells the user
    except (InputError, TrainingError) as error:
        ui.say(f"Error in a helper process: {error}")
        sys.exit(1)


if __name__ == "__main__":
    main(sys.argv[1])

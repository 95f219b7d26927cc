"""The command that checks this machine."""

import typer

from octavegan.cli import flags
from octavegan.cli.common import result


def doctor(device: flags.Device = None) -> None:
    """Check that training works here, how fast, and what to change. Add it to a bug report."""
    from octavegan.run.doctor import diagnose

    if not diagnose(device or "auto", result):
        raise typer.Exit(1)

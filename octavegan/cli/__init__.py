"""The `octavegan` command. Each command imports what it needs, so `--help` stays instant."""

import errno
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from octavegan import __version__, extensions
from octavegan.cli import data, doctor, evaluation, experiments, inference, training
from octavegan.errors import InputError, TrainingError, is_out_of_memory
from octavegan.utils import console

app = typer.Typer(
    help="Turn a folder of images into a generator.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

COMMANDS: list[Any] = [
    *training.COMMANDS,
    *data.COMMANDS,
    *inference.COMMANDS,
    *(evaluation.evaluate, evaluation.nearest, experiments.experiment, doctor.doctor),
]
for command in COMMANDS:
    app.command()(command)

study = typer.Typer(help="The timed real-or-generated study.", no_args_is_help=True)
study.command()(evaluation.serve)
study.command()(evaluation.plot)
app.add_typer(study, name="study")


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
    plugins: Annotated[
        list[Path] | None,
        Option("--plugin", help="First run this Python file, which registers extensions."),
    ] = None,
) -> None:
    if version:
        print(f"octavegan {__version__}")
        raise typer.Exit
    for path in plugins or []:
        extensions.run_file(path.expanduser())


def main() -> None:
    try:
        app()
    except (InputError, TrainingError) as error:
        console.say(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        remedy = "Free some space and try again." if full else "Check the path and its permissions."
        console.say(f"Error: {error}. {remedy}")
        sys.exit(1 if full or not error.filename else 2)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        console.say("Error: out of memory. Use a smaller --batch or --size, or another --device.")
        sys.exit(1)

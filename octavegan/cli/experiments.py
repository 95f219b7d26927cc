"""The command that reruns the papers' experiments."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import octavegan
from octavegan.cli import flags
from octavegan.cli.common import STARTED, keywords, parse_seeds, reporting_stop, result
from octavegan.errors import Interrupted
from octavegan.utils.files import expanded

NAMES = (
    "pggan-ablation, pggan-convergence, lapgan-likelihood, selfsup-tasks, selfsup-overlap or "
    "selfsup-patches."
)


@reporting_stop()
def experiment(
    name: Annotated[str, Argument(help=NAMES)],
    data: flags.Data,
    out: Annotated[
        Path | None, Option(help="Its folder, where it also resumes. Default: runs/NAME.")
    ] = None,
    minutes: Annotated[
        float | None, Option(help="For all of it. Default: the paper's scale.")
    ] = None,
    images: Annotated[int | None, Option(help="Or this many real images for each row.")] = None,
    seeds: Annotated[str, Option(help="Such as 0-2. Each row trains once per seed.")] = "0",
    size: Annotated[str | None, Option(help="Of the pictures. Default: the experiment's.")] = None,
    count: Annotated[int | None, Option(help="Samples for each score.")] = None,
    reals: Annotated[int | None, Option(help="Real images for each. Default: as --count.")] = None,
    features: flags.Features = None,
    weights: flags.Weights = None,
    precision: Annotated[str, Option(help="Of that network: fp32, tf32 or bf16.")] = "fp32",
    full: Annotated[
        bool, Option("--full", help="Keep the published nets in a short run on a CPU.")
    ] = False,
    small: Annotated[
        bool, Option("--small", help="Take a CPU's narrow nets and settings on any device.")
    ] = False,
    device: flags.Device = None,
    settings: flags.Settings = None,
) -> None:
    """Rerun one of the papers' experiments."""
    given, folder = keywords(locals()), expanded(out) if out else Path("runs") / name
    given |= {"out": folder, "seeds": parse_seeds(seeds)}
    try:
        octavegan.experiment(**given, started=STARTED)
    except Interrupted as stop:
        raise Interrupted("Stopped and saved. The same command goes on.", stop.signal) from None
    result((folder / "table.md").read_text("utf-8"))
    result(str(folder))

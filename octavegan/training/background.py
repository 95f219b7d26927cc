"""Has another process compile a stage while this one trains, and finds it cached next time."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

from octavegan.training.program import Program


@dataclass(frozen=True)
class Compiler:
    """`command STAGE FOLDER` writes a Program for each of the stage's phases."""

    command: Sequence[str]
    cache: Path  # belongs to these nets, this code and this hardware


def program_path(folder: Path, phase: int) -> Path:
    return folder / f"phase{phase}.json"


class Order:
    """One stage's programs, which are cached or on their way."""

    def __init__(self, compiler: Compiler, stage: str, phases: int) -> None:
        folder = compiler.cache / stage
        self.paths = [program_path(folder, phase) for phase in range(phases)]
        self.process, self.errors = None, TemporaryFile()  # noqa: SIM115
        if not all(path.exists() for path in self.paths):
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            # The worker ends when its standard input closes, so it cannot outlive a killed run.
            self.process = subprocess.Popen(
                [*compiler.command, stage, os.fspath(folder)],
                cwd=Path(__file__).parents[2],  # where it finds this very package
                stdin=subprocess.PIPE,
                stdout=self.errors,
                stderr=self.errors,
            )

    def is_ready(self) -> bool:
        return self.process is None or self.process.poll() is not None

    def programs(self) -> list[Program]:
        if self.process and self.process.returncode:
            self.errors.seek(0)
            lines = self.errors.read().decode(errors="replace").strip().splitlines()
            raise RuntimeError(lines[-1] if lines else "the compiler was stopped")
        return list(map(Program.load, self.paths))

    def discard(self) -> None:
        """What failed to load or to run is compiled afresh next time."""
        for path in self.paths:
            path.unlink(missing_ok=True)

    def close(self) -> None:
        if self.process:
            self.process.kill()
            self.process.communicate()
        self.errors.close()

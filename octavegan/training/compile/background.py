"""Has another process compile a stage while this one trains, and finds it cached next time."""

import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from octavegan.core.plan import Phase, Stage
from octavegan.data.cache_size import hold
from octavegan.training.compile.program import CompiledPhase
from octavegan.training.step import Step

PACKAGE = Path(str(files("octavegan")))


@dataclass(frozen=True)
class Compiler:
    """`command STAGE MICRO_BATCH FOLDER` writes a CompiledPhase for each of the stage's phases."""

    command: Sequence[str]
    cache: Path  # belongs to these nets, this code and this hardware


def compiled_path(folder: Path, phase: int) -> Path:
    return folder / f"phase{phase}.json"


def non_lazy_phases(stage: Stage) -> list[Phase]:
    """The phases that are worth waiting for. A lazy one is left as it is."""
    return [phase for phase in dict.fromkeys(stage.phases) if phase.interval == 1]


class CompileJob:
    """One stage's programs, which are cached or on their way."""

    def __init__(self, compiler: Compiler, step: Step) -> None:
        stage, self.compiler = step.stage, compiler
        hold(compiler.cache, self)
        self.arguments = stage.name, str(step.micro_batch)
        self.folder = compiler.cache / "-".join(self.arguments)
        self.paths = {
            p: compiled_path(self.folder, i) for i, p in enumerate(non_lazy_phases(stage))
        }
        self.is_cached = all(path.exists() for path in self.paths.values())
        self.log = self.folder / "compile.log"
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        if self.is_cached:
            return
        self.compiler.cache.parent.mkdir(parents=True, exist_ok=True, mode=0o700)  # it holds code
        self.folder.mkdir(parents=True, exist_ok=True)
        with self.log.open("wb") as log:
            # The worker ends when its standard input closes, so it cannot outlive a killed run.
            self.process = subprocess.Popen(
                [*self.compiler.command, *self.arguments, self.folder],
                cwd=PACKAGE.parent,  # where it finds this very package
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )

    def is_ready(self) -> bool:
        return self.process is None or self.process.poll() is not None

    def programs(self) -> dict[Phase, CompiledPhase]:
        if self.process and self.process.returncode:
            errors = re.findall(r"^[\w.]+: .*", self.log.read_text(errors="replace"), re.MULTILINE)
            raise RuntimeError("; ".join([*errors[-1:], f"see {self.log}"]))
        return {phase: CompiledPhase.load(path) for phase, path in self.paths.items()}

    def discard(self) -> None:
        """What failed to load or to run is compiled afresh next time."""
        for path in self.paths.values():
            path.unlink(missing_ok=True)

    def close(self) -> None:
        if self.process:
            self.process.kill()
            self.process.communicate()

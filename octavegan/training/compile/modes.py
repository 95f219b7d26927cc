"""Chooses how a step runs: eager, as a CUDA graph, or compiled. All run the same function."""

from collections.abc import Callable, Iterator
from functools import partial

import torch

from octavegan.core.plan import Phase
from octavegan.errors import first_line
from octavegan.training.compile.background import CompileJob, Compiler
from octavegan.training.compile.cuda_graph import CudaGraphRunner
from octavegan.training.compile.program import CompiledPhase
from octavegan.training.settings import Mode
from octavegan.training.step import Runner, Step
from octavegan.utils import console
from octavegan.utils.devices import timed_call

# A stage must outlast its compiling by enough to gain from it. A CPU gains less, and has to wait.
WORTH_COMPILING_SECONDS = {"cuda": 120.0, "cpu": 1800.0}
WORTH_LOADING_SECONDS = 30.0
# A CPU step is never timed for this choice. Compiled code rounds differently, so a choice
# that hung on the clock would break exact resume. This is the step of a narrow net.
NOMINAL_CPU_STEP_SECONDS = 0.03


class ExecutionMode:
    """Lives for one run, so that a route that failed is not tried again at every stage."""

    def __init__(self, mode: Mode, device: torch.device, compiler: Compiler | None = None) -> None:
        """With a `compiler`, a stage trains in the next mode down until it has been compiled."""
        self.mode, self.device, self.compiler = mode, device, compiler
        self.can_capture = device.type == "cuda" and mode != "eager"
        self.can_compile = device.type in WORTH_COMPILING_SECONDS and mode in ("auto", "compiled")
        self.compile_job: CompileJob | None = None
        self.is_compiled = False

    @property
    def name(self) -> str:
        routes = {"compiled": self.is_compiled, "CUDA graph": self.can_capture}
        return ", ".join(route for route, taken in routes.items() if taken) or "eager"

    def __call__(self, step: Step, stage_seconds: Callable[[float], float]) -> str:
        """Speeds `step` up and returns the name of its mode.

        `stage_seconds` gives the stage's duration from the duration of one step.
        """
        self.close()
        self.is_compiled = False
        if not (self.can_compile and self.mode == "compiled"):
            self._capture(step)
            if not self.can_compile:
                return self.name
            compile_job = CompileJob(self.compiler, step) if self.compiler else None
            cached = compile_job and compile_job.is_cached
            least = WORTH_LOADING_SECONDS if cached else WORTH_COMPILING_SECONDS[self.device.type]
            if stage_seconds(self._step_seconds(step)) < least:
                return self.name
            if compile_job:
                self.compile_job = compile_job
                compile_job.start()
                return self.name
        from octavegan.training.compile import trace

        console.say(f"Compiling the step for {step.stage.name}; this can take some minutes.")
        self._switch(step, lambda: {phase: trace.trace(step, phase) for phase in step.inputs})
        return self.name

    def poll(self, step: Step) -> None:
        """Between steps: changes over to the compiled step, once it is ready."""
        if self.compile_job and self.compile_job.is_ready():
            self._switch(step, self.compile_job.programs)
            if self.is_compiled:
                console.say(f"{step.stage.name} goes on {self.name}.")
            else:
                self.compile_job.discard()
            self.close()

    def close(self) -> None:
        if self.compile_job:
            self.compile_job.close()
        self.compile_job = None

    def _step_seconds(self, step: Step) -> float:
        if self.device.type != "cuda":
            return NOMINAL_CPU_STEP_SECONDS
        with step.dry_run():
            return min(timed_call(step, 0.0, 0, 0) for _ in range(2))

    def _switch(self, step: Step, programs: Callable[[], dict[Phase, CompiledPhase]]) -> None:
        def runners() -> Iterator[tuple[Phase, Runner]]:
            for phase, program in programs().items():
                yield phase, partial(step.run_phase, phase, program.bound(step.plan))

        step.runners.update(step.eager)  # frees any graphs
        self.can_compile = self.is_compiled = _attempt(step, "Compiling", runners())
        self._capture(step)

    def _capture(self, step: Step) -> None:
        if self.can_capture:
            # Phases never overlap and keep their results outside the pool, so they share one.
            pool = torch.cuda.graph_pool_handle()
            graphs = (
                (phase, CudaGraphRunner(step, runner, pool))
                for phase, runner in step.runners.items()
            )
            self.can_capture = _attempt(step, "CUDA graph capture", graphs)


def _attempt(step: Step, route: str, runners: Iterator[tuple[Phase, Runner]]) -> bool:
    """Replaces the runners and tries them once. On failure, says so and keeps the old ones."""
    before = dict(step.runners)
    try:
        with step.dry_run():
            step(0.0, 0, 0)  # fills the inputs; a fault of the step itself would recur in training
            step.runners.update(list(runners))
            step(0.0, 0, 0)
    except Exception as error:  # a missing compiler or Triton surfaces as one of many types
        step.runners.update(before)
        console.say(
            f"{route} is not possible here, so training goes on without it: {first_line(error)}"
        )
        return False
    return True

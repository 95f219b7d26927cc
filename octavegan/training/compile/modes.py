"""Chooses how a step runs: eager, as a CUDA graph, or compiled. All run the same function."""

import gc
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch

from octavegan.core.plan import Phase
from octavegan.errors import first_line, is_out_of_memory
from octavegan.training.compile.agreement import Reference
from octavegan.training.compile.background import CompileJob, Compiler
from octavegan.training.compile.cuda_graph import CudaGraphRunner
from octavegan.training.compile.program import CompiledPhase
from octavegan.training.settings import Mode
from octavegan.training.step import Runner, Step
from octavegan.utils import console, cuda
from octavegan.utils.devices import timed_call

# A stage must outlast its compiling by enough to gain from it. A CPU gains less, and has to wait.
WORTH_COMPILING_SECONDS = {"cuda": 120.0, "cpu": 1800.0}
WORTH_LOADING_SECONDS = 30.0
# A CPU step is never timed for this choice. Compiled code rounds differently, so a choice
# that hung on the clock would break exact resume. This is the step of a narrow net.
NOMINAL_CPU_STEP_SECONDS = 0.03

Programs = Callable[[], dict[Phase, CompiledPhase]]
Runners = dict[Phase, Runner]


class _Failure(NamedTuple):
    reason: str
    out_of_memory: bool


class ExecutionMode:
    """Lives for one run. A route takes over only once it has matched the eager step."""

    def __init__(
        self,
        mode: Mode,
        device: torch.device,
        compiler: Compiler | None = None,
        between_steps: Callable[[Step], None] = lambda step: None,
    ) -> None:
        """With a `compiler`, a stage trains in the next mode down until it has been compiled.

        `between_steps` is work that has to fit beside the memory that a graph keeps.
        """
        self.mode, self.device, self.compiler = mode, device, compiler
        self.between_steps = between_steps
        self.can_capture = device.type == "cuda" and mode != "eager"
        self.can_compile = device.type in WORTH_COMPILING_SECONDS and mode in ("auto", "compiled")
        self.compile_job: CompileJob | None = None
        self.is_compiled = self.is_captured = False
        self.error = 0.0  # of the present route's gradients, relative to the eager step's
        self.failures: list[tuple[str, str]] = []  # each route and reason, which is said once

    @property
    def name(self) -> str:
        routes = {"compiled": self.is_compiled, "CUDA graph": self.is_captured}
        return ", ".join(route for route, taken in routes.items() if taken) or "eager"

    def __call__(self, step: Step, stage_seconds: Callable[[float], float]) -> str:
        """Speeds `step` up and returns the name of its mode.

        `stage_seconds` gives the stage's duration from the duration of one step.
        """
        self.close()
        self._speed_up(step)  # first, since it settles the micro-batch that is compiled for
        if not self.can_compile:
            return self.name
        compile_job = None
        if self.mode == "auto":
            compile_job = CompileJob(self.compiler, step) if self.compiler else None
            cached = compile_job and compile_job.is_cached
            least = WORTH_LOADING_SECONDS if cached else WORTH_COMPILING_SECONDS[self.device.type]
            if stage_seconds(self._step_seconds(step)) < least:
                return self.name
        if step.device.type == "cuda" and not cuda.has_triton(step.device):
            self.can_compile = False
            self._report("Compiling", cuda.NO_TRITON)
        elif compile_job:
            self.compile_job = compile_job
            compile_job.start()
        else:
            from octavegan.training.compile import trace

            console.say(f"Compiling the step for {step.stage.name}; this can take some minutes.")
            self._speed_up(step, lambda: {phase: trace.trace(step, phase) for phase in step.inputs})
        return self.name

    def poll(self, step: Step) -> None:
        """Between steps: changes over to the compiled step, once it is ready."""
        if self.compile_job and self.compile_job.is_ready():
            self._speed_up(step, self.compile_job.programs)
            if self.is_compiled:
                console.say(f"{step.stage.name} goes on {self.name}.")
            elif not self.can_compile:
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

    def _speed_up(self, step: Step, programs: Programs | None = None) -> None:
        """From the eager step: to any compiled `programs`, and then to graphs."""
        step.runners.update(step.eager)  # frees any graphs
        self.is_compiled, self.is_captured, self.error = False, False, 0.0
        if not (programs or self.can_capture):
            return
        reference = Reference(step)
        if programs:
            failure = self._attempt(reference, partial(_compiled, step, programs))
            self.can_compile = self.is_compiled = failure is None
            if failure:
                self._report("Compiling", failure.reason)
        if self.can_capture:
            self._capture(reference)

    def _capture(self, reference: Reference) -> None:
        """A graph needs more memory than the step that it records, so the batch may be split."""
        step, unsplit = reference.step, reference.step.accumulation_steps
        while failure := self._attempt(reference, partial(_captured, step)):
            if failure.out_of_memory and self.is_compiled:  # for this micro-batch alone
                step.runners.update(step.eager)
                self.is_compiled = False
                self._report("Compiling", failure.reason)
            elif failure.out_of_memory and step.shrink_micro_batch():
                reference = Reference(step)
            else:
                step.accumulation_steps = unsplit
                self._report("CUDA graph capture", failure.reason)
                return
        self.is_captured = True

    def _attempt(self, reference: Reference, runners: Callable[[], Runners]) -> _Failure | None:
        """Replaces the step's runners, if the new ones work and agree with the reference."""
        step, before = reference.step, dict(reference.step.runners)
        try:
            with step.dry_run():
                relative_error = reference.adopt(runners)
                self.between_steps(step)
        except Exception as error:  # a missing compiler or Triton surfaces as one of many types
            failure = _Failure(first_line(error), is_out_of_memory(error))
        else:
            self.error = relative_error
            return None
        step.runners.update(before)
        gc.collect()  # the abandoned graphs, whose memory the next attempt needs
        return failure

    def _report(self, route: str, reason: str) -> None:
        if (route, reason) not in self.failures:
            self.failures.append((route, reason))
            console.say(f"{route} is not possible here, so training goes on without it: {reason}")


def _compiled(step: Step, programs: Programs) -> Runners:
    return {
        phase: partial(step.run_phase, phase, program.bound(step.plan))
        for phase, program in programs().items()
    }


def _captured(step: Step) -> Runners:
    # Phases never overlap and keep their results outside the pool, so they share one.
    pool = torch.cuda.graph_pool_handle()
    return {phase: CudaGraphRunner(step, runner, pool) for phase, runner in step.runners.items()}

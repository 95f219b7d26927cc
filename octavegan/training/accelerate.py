"""Chooses how a step runs: eager, as a CUDA graph, or compiled. All run the same function."""

import time
from collections import deque
from collections.abc import Callable
from functools import partial

import torch

from octavegan import ui
from octavegan.plan import Phase
from octavegan.training.settings import Mode
from octavegan.training.step import Step

# Reckoning on a minute to compile, which saves half of a GPU's step and a fifth of a CPU's.
WORTH_COMPILING_SECONDS = {"cuda": 180.0, "cpu": 600.0}
# A CPU step is never timed for this choice. Compiled code rounds differently, so a choice
# that hung on the clock would break exact resume. This is the step of a narrow net.
NOMINAL_CPU_STEP_SECONDS = 0.03
WARM_UP_CALLS = 3


class Accelerator:
    """Lives for one run, so that a route that failed is not tried again at every stage."""

    def __init__(self, mode: Mode, device: torch.device) -> None:
        self.mode, self.device = mode, device
        self.can_capture = device.type == "cuda" and mode != "eager"
        self.can_compile = device.type in WORTH_COMPILING_SECONDS and mode in ("auto", "compiled")

    def __call__(self, step: Step, stage_seconds: Callable[[float], float]) -> str:
        """Speeds `step` up and returns the name of its mode.

        `stage_seconds` gives the stage's duration from the duration of one step.
        """
        eager = dict(step.runners)
        compiles = self.can_compile and self.mode == "compiled"
        if not compiles:
            self._capture(step)
            compiles = self.can_compile and self._repays(step, stage_seconds)
        if compiles:
            step.runners.update(eager)  # frees any graphs
            self._compile(step)
            self._capture(step)
        routes = {"compiled": compiles and self.can_compile, "CUDA graph": self.can_capture}
        return ", ".join(route for route, taken in routes.items() if taken) or "eager"

    def _repays(self, step: Step, stage_seconds: Callable[[float], float]) -> bool:
        one_step = NOMINAL_CPU_STEP_SECONDS
        if self.device.type == "cuda":
            with step.rehearsal():
                step(0.0, 0, 0)
                torch.cuda.synchronize()
                began = time.perf_counter()
                step(0.0, 0, 0)
                torch.cuda.synchronize()
                one_step = time.perf_counter() - began
        return stage_seconds(one_step) >= WORTH_COMPILING_SECONDS[self.device.type]

    def _compile(self, step: Step) -> None:
        from octavegan.training import trace  # importing the compiler takes seconds

        def compiled(phase: Phase) -> Callable[[], None]:
            function = trace.trace(
                step.plan.nets, phase, step.parameters, step.inputs[phase], trace.inductor
            )
            return partial(step.run_phase, phase, function)

        ui.say(f"Compiling the step for {step.stage.name}; this can take a minute or two.")
        self.can_compile = _attempt(step, "Compiling", compiled)

    def _capture(self, step: Step) -> None:
        if self.can_capture:
            # Phases never overlap and keep their results outside the pool, so they share one.
            pool = torch.cuda.graph_pool_handle()
            self.can_capture = _attempt(
                step, "CUDA graph capture", lambda phase: _Graph(step.runners[phase], pool)
            )


def _attempt(step: Step, route: str, make: Callable[[Phase], Callable[[], None]]) -> bool:
    """Replaces the runners and tries them once. On failure, says so and keeps the old ones."""
    before = dict(step.runners)
    try:
        with step.rehearsal():
            step(0.0, 0, 0)  # fills the inputs; a fault of the step itself would recur in training
            step.runners.update({phase: make(phase) for phase in before})
            step(0.0, 0, 0)
    except Exception as error:  # a missing compiler or Triton surfaces as one of many types
        step.runners.update(before)
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
        ui.say(f"{route} is not possible here, so training goes on without it: {cause}")
        return False
    return True


class _Graph:
    """A runner, recorded once and replayed with a single launch."""

    def __init__(self, runner: Callable[[], None], pool: "torch.cuda._POOL_HANDLE") -> None:
        self.runner = runner  # owns tensors that the graph reads
        self.graph = torch.cuda.CUDAGraph()
        self.queued: deque[torch.cuda.Event] = deque()
        # Choosing kernels and allocating workspaces must be over before the recording.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_CALLS):
                runner()
            # Nested, because a failed capture does not put the current stream back by itself.
            with torch.cuda.graph(self.graph, pool=pool, stream=stream):
                runner()
        torch.cuda.current_stream().wait_stream(stream)

    def __call__(self) -> None:
        # Left alone, the host would queue seconds of work, and its clock would lose the GPU's.
        if len(self.queued) > 2:
            self.queued.popleft().synchronize()
        self.graph.replay()
        self.queued.append(torch.cuda.current_stream().record_event())

"""A phase as CUDA graphs: recorded once, and replayed with a few launches."""

from collections import deque
from contextlib import ExitStack
from functools import cache

import torch
from torch import Tensor

from octavegan.training.step import Runner, Step

WARM_UP_CALLS = 2


@cache
def _capture_stream(device: int) -> torch.cuda.Stream:
    """One for all graphs, since a pool's memory is reused only on the stream that it came from."""
    return torch.cuda.Stream(device)


class CudaGraphRunner:
    """The recording is cut wherever gradients are exchanged, so NCCL stays outside it."""

    def __init__(self, step: Step, runner: Runner, pool: "torch.cuda._POOL_HANDLE") -> None:
        self.step, self.runner = step, runner  # they own the tensors that the graphs read
        self.graphs: list[torch.cuda.CUDAGraph] = []
        self.buckets: list[Tensor] = []  # after each graph but the last
        self.queued: deque[torch.cuda.Event] = deque()
        # Choosing kernels and allocating workspaces must be over before the recording.
        stream = _capture_stream(torch.cuda.current_device())
        stream.wait_stream(torch.cuda.current_stream())
        # The stream is set apart, because a failed capture does not put it back by itself.
        with torch.cuda.stream(stream), ExitStack() as recording:
            for _ in range(WARM_UP_CALLS):
                runner()

            def begin() -> None:
                self.graphs.append(graph := torch.cuda.CUDAGraph())
                # NCCL's own thread goes on asking about events meanwhile.
                recording.enter_context(torch.cuda.graph(graph, pool, stream, "thread_local"))

            def cut(flat: Tensor) -> None:
                recording.close()
                self.buckets.append(flat)
                begin()

            begin()
            before, step.all_reduce = step.all_reduce, cut
            try:
                runner()
            finally:
                step.all_reduce = before
        torch.cuda.current_stream().wait_stream(stream)

    def __call__(self) -> None:
        # Left alone, the host would queue seconds of work, and its clock would lose the GPU's.
        if len(self.queued) > 2:
            self.queued.popleft().synchronize()
        self.graphs[0].replay()
        for flat, graph in zip(self.buckets, self.graphs[1:], strict=True):
            self.step.all_reduce(flat)
            graph.replay()
        self.queued.append(torch.cuda.current_stream().record_event())

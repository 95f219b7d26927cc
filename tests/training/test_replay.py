"""The CUDA graph route, on a CPU stand-in that replays the same operations on the same memory.

It shows that a step keeps nothing in Python between calls. It cannot show that CUDA's own
kernels allow capture; test_cuda.py does.
"""

from contextlib import nullcontext
from unittest.mock import Mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from octavegan.distributed.group import ProcessGroup
from octavegan.training.compile import trace
from octavegan.training.compile.modes import ExecutionMode
from tests.helpers import state_of, step_of, take_steps
from tests.training.test_modes import PLANS, outcome


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        assert func is not torch.ops.aten._local_scalar_dense.default, "reads a value in Python"
        result = func(*args, **kwargs or {})
        if not func.is_view:
            self.calls.append((func, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, result in self.calls:
            again = func(*args, **kwargs)
            for old, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                if old is not None and old is not new:
                    old.copy_(new)


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    stand_ins = {
        "CUDAGraph": Recording,
        "graph": lambda graph, pool, stream, errors: graph,
        "stream": nullcontext,
        **{key: Mock() for key in ("Stream", "current_stream", "synchronize", "graph_pool_handle")},
    }
    for module in ("modes", "cuda_graph"):
        monkeypatch.setattr(
            f"octavegan.training.compile.{module}.torch", Mock(cuda=Mock(**stand_ins))
        )
    monkeypatch.setattr(trace, "inductor", lambda graph, examples: graph)


ROUTES = pytest.mark.parametrize(
    ("seconds", "label"), [(1, "CUDA graph"), (1000, "compiled, CUDA graph")]
)


@ROUTES
@pytest.mark.parametrize("name", PLANS)
def test_a_replayed_step_equals_eager(name, seconds, label):
    step = step_of(PLANS[name]())
    assert ExecutionMode("auto", torch.device("cuda"))(step, lambda one_step: seconds) == label
    take_steps(step, 4)
    _, *eager = outcome(name, "eager")
    torch.testing.assert_close([state_of(step), step.pop_stats()], eager, rtol=1e-5, atol=1e-6)


class Partner(ProcessGroup):
    """The other process's gradients change from one exchange to the next."""

    exchanges = 0

    def all_reduce_sum(self, tensor):
        self.exchanges += 1
        tensor.add_(1e-3 * self.exchanges)


@ROUTES
@pytest.mark.parametrize("name", ["lapgan", "toy"])
def test_gradients_are_exchanged_between_graphs_and_never_in_a_rehearsal(name, seconds, label):
    fast, eager = (
        step_of(PLANS[name](), ranks=Partner(world_size=2), micro_batch=2) for _ in range(2)
    )
    assert ExecutionMode("auto", torch.device("cuda"))(fast, lambda one_step: seconds) == label
    for step in (fast, eager):
        take_steps(step, 4)
    assert fast.ranks.exchanges == eager.ranks.exchanges >= 8
    torch.testing.assert_close(state_of(fast), state_of(eager), rtol=1e-5, atol=1e-6)

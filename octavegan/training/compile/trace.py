"""Records a phase's gradients as plain graphs of tensor operations, and compiles those.

`torch.compile` cannot differentiate twice, as a gradient penalty must. So `make_fx` records
the forward and backward passes together, and the compiler sees no autograd at all. These
experimental tools are used only here and in program.py.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, pairwise
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch._guards import TracingContext, tracing
from torch._inductor import standalone_compile
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import TreeSpec, tree_leaves, tree_structure, tree_unflatten

from octavegan.core.plan import Phase
from octavegan.training.accumulation import micro_batch_of
from octavegan.training.compile.program import CompiledPhase, SubgraphIO, flat, state_of
from octavegan.training.gradients import Gradients
from octavegan.training.step import Step

# Kernels are tuned when they first run. Tuning them here would take full-size tensors of the GPU.
OPTIONS = {"config_patches": {"triton.autotune_at_compile_time": False}}


def inductor(graph: fx.GraphModule, examples: Sequence[Tensor]) -> Callable[..., Any]:
    """It sees only fake tensors laid out as `examples`, and so takes no memory for activations."""
    with (mode := FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv())):
        layouts: list[Any] = [
            torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device=t.device)
            for t in examples
        ]
    with torch.no_grad(), tracing(TracingContext(mode)):
        return standalone_compile(
            graph, layouts, dynamic_shapes="from_tracing_context", options=OPTIONS
        )


def trace(step: Step, phase: Phase) -> CompiledPhase:
    """The equal of `gradients`, for inputs shaped like the step's."""
    nets, state = state_of(step.plan)
    names = {id(tensor): name for name, tensor in state.items()}
    inputs = micro_batch_of(step.inputs[phase], 0, step.accumulation_steps)
    shape, layouts = tree_structure(inputs), list[TreeSpec]()

    def flat_gradients(leaves: list[Tensor]) -> list[Tensor]:
        stand_ins = dict(zip(state, leaves, strict=False))
        groups = {
            group: [stand_ins[names[id(parameter)]] for parameter in members]
            for group, members in step.parameters.items()
        }
        work = step.gradients(phase, groups, tree_unflatten(leaves[len(state) :], shape))
        swapped = {f"nets.{name}": tensor for name, tensor in stand_ins.items()}
        updates = torch.func.functional_call(_Holder(nets), swapped, work)
        layouts[:] = map(tree_structure, updates)
        return tree_leaves(updates)

    whole = make_fx(flat_gradients, tracing_mode="fake")([*state.values(), *flat(inputs)])
    whole.graph.eliminate_dead_code()
    outputs = iter(tree_leaves(whole.graph.output_node().args))
    results = [tree_unflatten(islice(outputs, each.num_leaves), each) for each in layouts]
    signatures, subgraphs = zip(*_cut(whole, results), strict=True)
    return CompiledPhase(signatures, subgraphs)


class _Holder(nn.Module):
    """Lets `functional_call` swap the nets' tensors for as long as a generator runs."""

    def __init__(self, nets: nn.Module) -> None:
        super().__init__()
        self.nets = nets

    def forward(self, work: Iterator[Gradients]) -> list[Gradients]:
        return list(work)


def _cut(
    whole: fx.GraphModule, results: list[Any]
) -> Iterator[tuple[SubgraphIO, Callable[..., Any]]]:
    """Cuts the graph after each update's results, which are Gradients of nodes."""
    everything = list(whole.graph.nodes)[:-1]
    number = {node: index for index, node in enumerate(everything)}
    first = sum(node.op == "placeholder" for node in everything)
    ends = [max(map(number.__getitem__, tree_leaves(each))) + 1 for each in results[:-1]]
    bodies = [
        _with_views(everything[a:b], number) for a, b in pairwise([first, *ends, len(everything)])
    ]
    sources = [
        list(dict.fromkeys(s for node in body for s in node.all_input_nodes if s not in body))
        for body in bodies
    ]
    for index, (nodes, input_ids, result) in enumerate(zip(bodies, sources, results, strict=True)):
        wanted = {*tree_leaves(result), *chain(*sources[index + 1 :])}
        output_ids = [node for node in nodes if node in wanted]
        graph = fx.Graph()
        copies = {node: graph.placeholder(node.name) for node in input_ids}
        for node in nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(tuple(copies[node] for node in output_ids))
        signatures = SubgraphIO(
            [number[node] for node in input_ids],
            [number[node] for node in output_ids],
            {
                group: [(place, number[node]) for place, node in found.items()]
                for group, found in result.by_group.items()
            },
            {name: number[node] for name, node in result.stats.items()},
        )
        yield (
            signatures,
            inductor(fx.GraphModule(whole, graph), [node.meta["val"] for node in input_ids]),
        )


def _with_views(nodes: list[fx.Node], number: dict[fx.Node, int]) -> dict[fx.Node, None]:
    """`nodes`, and the earlier views that they read, in order.

    The compiler keeps the strides of its outputs only if they are not views, so each subgraph takes
    the underlying tensors and makes its own.
    """
    found, pending = set(nodes), list(nodes)
    while pending:
        for source in pending.pop().all_input_nodes:
            maker = source.all_input_nodes[0] if source.target is operator.getitem else source
            if source not in found and getattr(maker.target, "is_view", False):
                found.add(source)
                pending.append(source)
    return dict.fromkeys(sorted(found, key=number.__getitem__))

"""Records a phase's gradients as plain graphs of tensor operations, which can be compiled.

`torch.compile` cannot differentiate twice, as a gradient penalty must. So `make_fx` records
the forward and backward passes together, and the compiler sees no autograd at all. All use of
that experimental tool is in this file.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import TreeSpec, tree_flatten, tree_leaves, tree_structure, tree_unflatten

from octavegan.plan import Inputs, Phase
from octavegan.training.gradients import GradientFunction, Gradients, gradients

Compiler = Callable[[fx.GraphModule], Callable[..., Any]]


def inductor(graph: fx.GraphModule) -> Callable[..., Any]:
    return torch.compile(graph, fullgraph=True, dynamic=False)


def trace(
    nets: nn.Module,
    phase: Phase,
    parameters: Mapping[str, Sequence[Tensor]],
    example: Inputs,
    compiler: Compiler,
) -> GradientFunction:
    """The equal of `gradients`, for inputs shaped like `example`."""
    holder = _Holder(nets)
    state = dict(chain(holder.named_parameters(), holder.named_buffers()))
    names = {id(tensor): name for name, tensor in state.items()}
    layouts: list[TreeSpec] = []

    def flat_gradients(leaves: list[Tensor]) -> list[Tensor]:
        stand_ins, inputs = tree_unflatten(leaves, arguments)
        groups = {
            group: [stand_ins[names[id(parameter)]] for parameter in members]
            for group, members in parameters.items()
        }
        updates = torch.func.functional_call(holder, stand_ins, gradients(phase, groups, inputs))
        layouts[:] = map(tree_structure, updates)
        return tree_leaves(updates)

    leaves, arguments = tree_flatten((state, example))
    whole = make_fx(flat_gradients, tracing_mode="fake")(leaves)
    whole.graph.eliminate_dead_code()
    placeholders = [node for node in whole.graph.nodes if node.op == "placeholder"]
    outputs = iter(tree_leaves(whole.graph.output_node().args))
    results = [list(islice(outputs, layout.num_leaves)) for layout in layouts]
    pieces = list(_cut(whole, results, compiler))
    weights = [tensor.detach() for tensor in state.values()]

    def traced(inputs: Inputs) -> Iterator[Gradients]:
        values = dict(zip(placeholders, weights + tree_leaves(inputs), strict=True))
        for piece, layout, nodes in zip(pieces, layouts, results, strict=True):
            with torch.no_grad():
                made = piece.run(*(values[node] for node in piece.takes))
            values.update(zip(piece.gives, made, strict=True))
            yield tree_unflatten([values[node] for node in nodes], layout)

    return traced


class _Holder(nn.Module):
    """Lets `functional_call` swap the nets' tensors for as long as a generator runs."""

    def __init__(self, nets: nn.Module) -> None:
        super().__init__()
        self.nets = nets

    def forward(self, work: Iterator[Gradients]) -> list[Gradients]:
        return list(work)


@dataclass
class _Piece:
    run: Callable[..., Sequence[Tensor]]
    takes: list[fx.Node]
    gives: list[fx.Node]


def _cut(
    whole: fx.GraphModule, results: list[list[fx.Node]], compiler: Compiler
) -> Iterator[_Piece]:
    """Cuts the graph after each update's results.

    The optimiser runs between pieces and changes the weights in place, so the next piece
    reads the new ones, and a forward pass that two updates share simply crosses the cut.
    """
    work = [node for node in whole.graph.nodes if node.op not in ("placeholder", "output")]
    order = {node: index for index, node in enumerate(work)}
    ends = [max(order.get(node, 0) for node in nodes) + 1 for nodes in results[:-1]]
    for start, end in zip([0, *ends], [*ends, len(work)], strict=True):
        nodes = dict.fromkeys(work[start:end])
        sources = (source for node in nodes for source in node.all_input_nodes)
        takes = list(dict.fromkeys(source for source in sources if source not in nodes))
        gives = [node for node in nodes if any(user not in nodes for user in node.users)]
        graph = fx.Graph()
        copies = {node: graph.placeholder(node.name) for node in takes}
        for node in nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(tuple(copies[node] for node in gives))
        yield _Piece(compiler(fx.GraphModule(whole, graph)), takes, gives)

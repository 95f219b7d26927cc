"""A traced phase, as subgraphs and the numbered values that pass between them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from octavegan.core.plan import Inputs, Plan
from octavegan.training.gradients import GradientFunction, Gradients
from octavegan.utils.files import write_text


class SubgraphIO(NamedTuple):
    """Of one subgraph, which ends in one Update. Values count from the state and the inputs."""

    input_ids: list[int]
    output_ids: list[int]
    gradients: dict[str, list[tuple[int, int]]]  # by group: a parameter's index, and its value
    stats: dict[str, int]


def state_of(plan: Plan) -> tuple[nn.Module, dict[str, Tensor]]:
    """All that a phase may read besides its inputs, and a module that holds it."""
    nets = nn.ModuleList([plan.nets, plan.frozen])
    return nets, dict(chain(nets.named_parameters(), nets.named_buffers()))


def flat(inputs: Inputs) -> list[Tensor]:
    return [inputs.pixels, inputs.labels, *inputs.random.values(), *inputs.hparams.values()]


@dataclass(frozen=True)
class CompiledPhase:
    """The optimiser runs between subgraphs and changes the weights in place.

    So the next subgraph reads the new ones, and a forward pass that two updates share simply
    crosses from one subgraph to the next.
    """

    signatures: Sequence[SubgraphIO]
    subgraphs: Sequence[Any]

    def bound(self, plan: Plan) -> GradientFunction:
        weights = [tensor.detach() for tensor in state_of(plan)[1].values()]

        def run(inputs: Inputs) -> Iterator[Gradients]:
            values = dict(enumerate(weights + flat(inputs)))
            return map(partial(self._run_subgraph, values), range(len(self.subgraphs)))

        return run

    @torch.no_grad()
    def _run_subgraph(self, values: dict[int, Tensor], index: int) -> Gradients:
        signatures = self.signatures[index]
        made = self.subgraphs[index](*(values[number] for number in signatures.input_ids))
        values.update(zip(signatures.output_ids, made, strict=True))
        by_group = {
            group: {place: values[number] for place, number in pairs}
            for group, pairs in signatures.gradients.items()
        }
        stats = {name: values[number] for name, number in signatures.stats.items()}
        for spent in values.keys() - chain(
            *(later.input_ids for later in self.signatures[index + 1 :])
        ):
            del values[spent]
        return Gradients(by_group, stats)

    def save(self, path: Path) -> None:
        """`path` is written last, so it vouches for the files beside it."""
        for index, subgraph in enumerate(self.subgraphs):
            subgraph.save(path=f"{path}.{index}")
        write_text(path, json.dumps(self.signatures))

    @classmethod
    def load(cls, path: Path) -> Self:
        from torch._inductor.standalone_compile import CompiledArtifact

        signatures = [SubgraphIO(*each) for each in json.loads(path.read_text())]
        return cls(
            signatures, [CompiledArtifact.load(path=f"{path}.{i}") for i in range(len(signatures))]
        )

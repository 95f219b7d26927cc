"""A traced phase, as pieces of code and the numbered values that pass between them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from octavegan.files import write_text
from octavegan.plan import Inputs, Plan
from octavegan.training.gradients import GradientFunction, Gradients


class Ports(NamedTuple):
    """Of one piece, which ends in one Update. Values count from the state and the inputs."""

    takes: list[int]
    gives: list[int]
    gradients: dict[str, list[tuple[int, int]]]  # by group: a parameter's place, and its value
    stats: dict[str, int]


def state_of(plan: Plan) -> tuple[nn.Module, dict[str, Tensor]]:
    """All that a phase may read besides its inputs, and a module that holds it."""
    nets = nn.ModuleList([plan.nets, plan.frozen])
    return nets, dict(chain(nets.named_parameters(), nets.named_buffers()))


def flat(inputs: Inputs) -> list[Tensor]:
    return [inputs.pixels, inputs.labels, *inputs.draws.values(), *inputs.knobs.values()]


@dataclass(frozen=True)
class Program:
    """The optimiser runs between pieces and changes the weights in place.

    So the next piece reads the new ones, and a forward pass that two updates share simply crosses
    from one piece to the next.
    """

    ports: Sequence[Ports]
    pieces: Sequence[Any]

    def bound(self, plan: Plan) -> GradientFunction:
        weights = [tensor.detach() for tensor in state_of(plan)[1].values()]

        def run(inputs: Inputs) -> Iterator[Gradients]:
            values = dict(enumerate(weights + flat(inputs)))
            return map(partial(self._run_piece, values), range(len(self.pieces)))

        return run

    @torch.no_grad()
    def _run_piece(self, values: dict[int, Tensor], index: int) -> Gradients:
        ports = self.ports[index]
        made = self.pieces[index](*(values[number] for number in ports.takes))
        values.update(zip(ports.gives, made, strict=True))
        by_group = {
            group: {place: values[number] for place, number in pairs}
            for group, pairs in ports.gradients.items()
        }
        stats = {name: values[number] for name, number in ports.stats.items()}
        for spent in values.keys() - chain(*(later.takes for later in self.ports[index + 1 :])):
            del values[spent]
        return Gradients(by_group, stats)

    def save(self, path: Path) -> None:
        """`path` is written last, so it vouches for the files beside it."""
        for index, piece in enumerate(self.pieces):
            piece.save(path=f"{path}.{index}")
        write_text(path, json.dumps(self.ports))

    @classmethod
    def load(cls, path: Path) -> Self:
        from torch._inductor.standalone_compile import CompiledArtifact

        ports = [Ports(*each) for each in json.loads(path.read_text())]
        return cls(ports, [CompiledArtifact.load(path=f"{path}.{i}") for i in range(len(ports))])

"""All that a run needs in order to go on, in one file."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from octavegan.core.plan import Plan
from octavegan.errors import InputError
from octavegan.storage.tensor_files import read_tensors, write_tensors
from octavegan.training.state import TrainState

PARTS = ("nets", "sampler", "optimizers")


@dataclass(kw_only=True)
class Checkpoint:
    state: TrainState
    data: dict[str, Any]  # identifies the images trained on
    nets: dict[str, Tensor]
    sampler: dict[str, Tensor]
    optimizers: dict[str, Tensor]  # of the current stage

    @classmethod
    def of(
        cls, plan: Plan, state: TrainState, data: dict[str, Any], optimizers: dict[str, Tensor]
    ) -> Self:
        nets, sampler = (
            {name: tensor.cpu() for name, tensor in module.state_dict().items()}
            for module in (plan.nets, plan.sampler)
        )
        return cls(state=state, data=data, nets=nets, sampler=sampler, optimizers=optimizers)

    def write(self, path: Path) -> None:
        tensors = {
            f"{part}/{name}": tensor
            for part in PARTS
            for name, tensor in getattr(self, part).items()
        }
        header = {"position": asdict(self.state), "data": self.data}
        write_tensors(path, "checkpoint", header, tensors)

    @classmethod
    def read(cls, path: Path) -> Self:
        header, tensors = read_tensors(path, "checkpoint")
        parts: dict[str, dict[str, Tensor]] = {part: {} for part in PARTS}
        for key, tensor in tensors.items():
            part, _, name = key.partition("/")
            parts[part][name] = tensor
        return cls(state=TrainState(**header["position"]), data=header["data"], **parts)

    def restore(self, plan: Plan) -> None:
        try:
            plan.nets.load_state_dict(self.nets)
            plan.sampler.load_state_dict(self.sampler)
        except RuntimeError:
            raise InputError(
                "The run's config.toml no longer describes the nets in its checkpoint. "
                "Undo the edit, or start a new run with --config."
            ) from None

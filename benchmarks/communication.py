"""What a team exchanges in a step, and how long that takes here.

torchrun --standalone --nproc-per-node 2 -m benchmarks.communication
"""

import math
from functools import partial

import torch

from benchmarks.steps import plan_of
from benchmarks.timing import seconds_per_call
from octavegan.distributed import launch
from octavegan.methods.octave import auto_config
from octavegan.utils.devices import pick_device

GPU_OCTAVE = {f"method.{name}": value for name, value in auto_config.NETS["large"].items()}
RECIPES = [("octave", 256, GPU_OCTAVE), ("pggan", 256, {}), ("ssgan", 32, {})]


def messages(preset: str, side: int, changes: dict) -> list[tuple[int, float]]:
    """The values in each all-reduce, and how many of it there are per step, at most."""
    stage = plan_of(preset, side, None, changes, torch.device("cpu"))[0].stages[-1]
    d, g = (sum(p.numel() for p in stage.groups[name].parameters) for name in "dg")
    return [(d, sum(1 / phase.interval for phase in stage.phases)), (g, 1)]


def main() -> None:
    with launch.init_distributed(None, "auto") as ranks:
        lines = [
            f"the clock: {1e3 * seconds_per_call(partial(ranks.all_reduce_max, 0, 0), 200):.2f} ms"
        ]
        for recipe in RECIPES:
            sizes, seconds = messages(*recipe), 0.0
            for values, times in sizes:
                work = partial(
                    ranks.all_reduce_sum, torch.zeros(values, device=pick_device("auto"))
                )
                seconds += times * min(seconds_per_call(work, 3) for _ in range(3))
            megabytes, count = 4e-6 * sum(map(math.prod, sizes)), sum(n for _, n in sizes)
            lines += [f"{recipe[0]}: {megabytes:.0f} MB in {count:.3g}, {1e3 * seconds:.0f} ms"]
        if ranks.is_main:
            print(f"Per step, between {ranks.world_size} processes:", *lines, sep="\n")


if __name__ == "__main__":
    main()

"""Runs every benchmark that suits the device, writing build/bench.json as it goes.

One that fails does not stop the others.
"""

import json
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
import typer

from benchmarks import (
    explore,
    lapgan_step,
    metrics,
    octave_step,
    pggan_step,
    sampling,
    sources,
    ssgan_step,
    steps,
)
from octavegan.utils.devices import describe, pick_device

COSTS = {"share_of_peak": ", {:.0%} of peak FLOP/s", "peak_gib": ", {:.1f} GiB"}


def benchmarks(device: torch.device) -> Iterator[tuple[str, Callable[[], list[dict]]]]:
    cuda = device.type == "cuda"
    modes = ["compiled", "graph", "eager"] if cuda else ["eager"]
    for module in (pggan_step, ssgan_step, lapgan_step, octave_step):
        for contest in module.contests(cuda):
            yield f"{contest.preset}-{contest.side}", partial(steps.measure, contest, device, modes)
    for side in [32, 256] + [1024] * cuda:
        yield f"sample-{side}", partial(sampling.measure, side, device)
    yield "swd", partial(metrics.measure_swd, device)
    yield "inception", partial(metrics.measure_inception, device)
    yield "sources", sources.measure
    yield "explore", explore.measure


def main(device: str = "auto", out: Path = Path("build/bench.json"), only: str = "") -> None:
    """`only` picks the benchmarks whose names contain it."""
    chosen = pick_device(device)
    print(f"{describe(chosen)}, torch {torch.__version__}")
    out.parent.mkdir(parents=True, exist_ok=True)
    rows, failed = [], []
    for name, measure in benchmarks(chosen):
        try:
            measured = measure() if only in name else []
        except Exception:
            print(f"{name} failed:\n{traceback.format_exc()}", flush=True)
            failed.append(name)
            continue
        for row in measured:
            ratio = row["peer"] / row["ours"]
            rows.append(row | {"device": chosen.type, "unit": "s", "ratio": ratio})
            costs = "".join(text.format(row[key]) for key, text in COSTS.items() if key in row)
            print(
                f"{row['name']:24} {row['ours'] * 1e3:8.1f} ms, peer {row['peer'] * 1e3:8.1f} ms: "
                f"{ratio:5.2f}x  ({row['mode']}){costs}",
                flush=True,
            )
        out.write_text(json.dumps(rows, indent=2) + "\n")
    if failed:
        raise SystemExit(f"Failed: {', '.join(failed)}")


typer.run(main)

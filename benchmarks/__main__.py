"""Runs every benchmark that suits the device, writing build/bench.json as it goes."""

import json
from pathlib import Path

import torch
import typer

from benchmarks import pggan_step
from octavegan.hardware import describe, pick_device

STEPS = {  # side and batch
    "cuda": [(8, 16), (32, 16), (256, 16), (1024, 4)],
    "other": [(8, 16), (32, 16)],
}


def main(device: str = "auto", out: Path = Path("build/bench.json")) -> None:
    chosen = pick_device(device)
    on_cuda = chosen.type == "cuda"
    print(f"{describe(chosen)}, torch {torch.__version__}")
    out.parent.mkdir(parents=True, exist_ok=True)
    rows = []
    for side, batch in STEPS["cuda" if on_cuda else "other"]:
        modes = ["compiled", "graph", "eager"] if on_cuda else ["eager"]
        for row in pggan_step.measure(side, batch, chosen, modes):
            rows.append(row)
            print(
                f"{row['name']:24} {row['ours'] * 1e3:8.1f} ms, peer {row['peer'] * 1e3:8.1f} ms: "
                f"{row['ratio']:5.2f}x  ({row['mode']}; set up in {row['setup']:.0f} s)",
                flush=True,
            )
        out.write_text(json.dumps(rows, indent=2) + "\n")


typer.run(main)

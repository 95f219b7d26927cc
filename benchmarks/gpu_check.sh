#!/usr/bin/env bash
# Everything that needs a CUDA GPU: its tests, the step ratios, and a run through every stage
# to 256 px. Results land in build/.
set -euo pipefail
data=${1:?give a folder or archive of photos}
python=${PYTHON:-python3}
run=build/gpu-run-$(date +%s)

"$python" -m pytest tests/training/test_cuda.py
"$python" -m benchmarks --device cuda
"$python" -m octavegan train "$data" --preset pggan --size 256 --minutes 6 --device cuda --out "$run"
"$python" -m octavegan sample "$run" --seeds 0-15 --device cpu --out "$run.png"

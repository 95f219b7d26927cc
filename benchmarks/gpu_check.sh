#!/usr/bin/env bash
# Everything that needs a CUDA GPU, in parts that can also be run one at a time:
#   gpu_check.sh DATA [HELD_OUT [PART...]]
# The octave part scores against HELD_OUT, which by default is DATA. Results land in build/.
set -euo pipefail
data=${1:?give a folder or archive of photos}
held_out=${2:-$data}
parts=${*:3}
python=${PYTHON:-python3}
out=build/gpu-$(date +%s)
mkdir -p "$out"

for part in ${parts:-tests octave bench pggan}; do
  case $part in
    tests) "$python" -m pytest tests/training/test_cuda.py ;;
    bench) "$python" -m benchmarks --device cuda --out "$out/bench.json" ;;
    octave)
      time "$python" -m octavegan train "$data" --device cuda --out "$out/octave"
      "$python" -m octavegan sample "$out/octave" --seeds 0-15 --device cpu --out "$out/octave.png"
      "$python" -m octavegan evaluate "$out/octave" "$held_out" --features inception-tv \
        --count 2500 --json | tee "$out/scores.json"
      "$python" -m octavegan nearest "$out/octave" "$data" --out "$out/nearest.png"
      ;;
    pggan)
      "$python" -m octavegan train "$data" --preset pggan --size 256 --minutes 6 --device cuda \
        --out "$out/pggan"
      "$python" -m octavegan sample "$out/pggan" --seeds 0-15 --device cpu --out "$out/pggan.png"
      ;;
    team)
      "$python" -m torch.distributed.run --standalone --nproc-per-node gpu \
        -m benchmarks.communication | tee "$out/communication.txt"
      ;;
    experiments)
      for name in pggan-{ablation,convergence} lapgan-likelihood selfsup-{tasks,overlap,patches}; do
        "$python" -m octavegan experiment "$name" "$data" --minutes "${MINUTES:-9}" --seeds 0-1 \
          --features inception-tv --device cuda --out "$out/$name"
      done
      ;;
    *) echo "There is no part $part. Choose from: tests octave bench pggan team experiments" >&2; exit 2 ;;
  esac
done

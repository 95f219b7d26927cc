#!/usr/bin/env bash
# Everything that needs a CUDA GPU, in parts that can also be run one at a time:
#   gpu_check.sh DATA [HELD_OUT [PART...]]
# The octave part scores against HELD_OUT, which by default is DATA. Every command runs, whatever
# fails. Results, a log for each part and summary.txt land in build/ as they come.
set -uo pipefail
data=${1:?give a folder or archive of photos}
held_out=${2:-$data}
parts=${*:3}
known="doctor tests octave bench pggan team experiments"
for part in $parts; do
  [[ " $known " == *" $part "* ]] || { echo "There is no part $part. Choose from: $known" >&2; exit 2; }
done
out=build/gpu-$(date +%s)
mkdir -p "$out"
trap 'exit 130' INT

run() {
  local began=$SECONDS verdict=ok
  "${PYTHON:-python3}" -u -m "$@" 2>&1 | tee -a "$out/$part.log" || verdict=FAILED
  echo "$verdict, $((SECONDS - began)) s: $*" >> "$out/summary.txt"
}

for part in ${parts:-doctor tests octave bench pggan}; do
  case $part in
    doctor) run octavegan doctor --device cuda ;;
    tests) run pytest tests/training/test_cuda.py ;;
    bench) run benchmarks --device cuda --out "$out/bench.json" ;;
    octave)
      run octavegan train "$data" --device cuda --out "$out/octave"
      run octavegan sample "$out/octave" --seeds 0-15 --device cpu --out "$out/octave.png"
      run octavegan evaluate "$out/octave" "$held_out" --features inception-tv --count 2500 --json
      run octavegan nearest "$out/octave" "$data" --out "$out/nearest.png"
      ;;
    pggan)
      run octavegan train "$data" --preset pggan --size 256 --minutes 6 --device cuda \
        --out "$out/pggan"
      run octavegan sample "$out/pggan" --seeds 0-15 --device cpu --out "$out/pggan.png"
      ;;
    team) run torch.distributed.run --standalone --nproc-per-node gpu -m benchmarks.communication ;;
    experiments)
      for name in pggan-{ablation,convergence} lapgan-likelihood selfsup-{tasks,overlap,patches}; do
        run octavegan experiment "$name" "$data" --minutes "${MINUTES:-9}" --seeds 0-1 \
          --features inception-tv --device cuda --out "$out/$name"
      done
      ;;
  esac
done
cat "$out/summary.txt"
! grep -q '^FAILED' "$out/summary.txt"

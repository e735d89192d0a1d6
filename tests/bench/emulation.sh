#!/bin/bash
# Emulated batches and extended polling, beside rxe's native versions, in the 6.1 guest. Those of rdma-core 44 are
# faulty, so the library would not use them.
set -euo pipefail

script=$(realpath "$0")
[[ -v RDMASHIM_CELL_KERNEL ]] || exec "${script%/*}/../../ci/matrix" --kernel 6.1 --rdma-core newest -- "$script"

program=$RDMASHIM_BUILD/bin/bench_on_device
scratch=$(mktemp -d)

"$program" emulation >"$scratch/times"
valgrind --quiet --tool=callgrind --combine-dumps=yes --compress-strings=no --compress-pos=no \
  --callgrind-out-file="$scratch/counts" "$program" emulation >/dev/null

echo "per request: native, emulated and their ratio (goal: at most 1.5x); the instructions inside librdmashim"
# A later dump replaces the first, which includes binding symbols. The line after "calls=" repeats the callee.
awk '
  /^desc: Trigger: Client Request/ { label = $5 " " $6 " " $7 }
  /^ob=/ { in_shim = /librdmashim/ }
  /^calls=/ { getline; next }
  /^[0-9]/ && in_shim { sum += $2 }
  /^totals:/ { cost[label] = $2 / 256; own[label] = sum / 256; label = ""; sum = 0 }
  FILENAME ~ /times$/ {
    native = cost[$1 " " $2 " native"]; emulated = cost[$1 " " $2 " emulated"]
    printf "  %s, batch %3d   instructions %6.1f %6.1f %5.2fx (%4.1f)   ns %7.0f %7.0f %5.2fx\n", $1, $2,
      native, emulated, emulated / native, own[$1 " " $2 " emulated"], $3, $4, $4 / $3
    measured += native > 0 && emulated > 0; ++rows
  }
  END { if (!rows || measured < rows) { print "a time or a count is missing" > "/dev/stderr"; exit 1 } }' "$scratch/counts" "$scratch/times"

#!/bin/bash
# Opening a device through the shim, beside raw verbs, in the 6.1 guest.
set -euo pipefail
shopt -s inherit_errexit

script=$(realpath "$0")
[[ -v RDMASHIM_CELL_KERNEL ]] || exec "${script%/*}/../../ci/matrix" --kernel 6.1 -- "$script"

PATH=$RDMASHIM_BUILD/bin:$PATH
rounds=41

# The shim loads libibverbs when it opens the first device, and the other program before main(), so the first
# opening is timed as a whole command. The two take turns, so that a change in the machine's load falls on both.
time_commands() {
  local round way start
  for ((round = 0; round < rounds; ++round)); do
    for way in verbs shim; do
      start=${EPOCHREALTIME/[.,]/}
      "bench_open_$way"
      echo "$way $((${EPOCHREALTIME/[.,]/} - start))"
    done
  done
}

median_of() { awk -v way="$1" '$1 == way { print $2 / 1000 }' | sort -g | sed -n "$(((rounds + 1) / 2))p"; }

report() {
  awk -v what="$1" '
    NF == 2 { printf "%-28s verbs %6.2f ms   shim %6.2f ms   %4.2fx (goal: at most 1.1x)\n", what, $1, $2, $2 / $1; ++rows }
    END { if (!rows) { print what ": nothing was measured" > "/dev/stderr"; exit 1 } }'
}

times=$(time_commands)
echo "$(median_of verbs <<<"$times") $(median_of shim <<<"$times")" | report "first, as a whole command"
bench_on_device reopen | report "repeated"

#!/bin/bash
# The time of `rdmashim mad` beside `smpquery nodeinfo`, as whole commands against ibsim and OpenSM. Run it with
# `ci/bench mad`.
set -euo pipefail
shopt -s inherit_errexit

topology=$(realpath "$(dirname "$(realpath "$0")")/../mad/fabric.net")
PATH=$(realpath "$RDMASHIM_BUILD")/bin:/usr/sbin:$PATH
# Without it the commands would go to this machine's own adapters.
preload=$(realpath -e /usr/lib/*/umad2sim/libumad2sim.so)
rounds=20
runs_per_round=15
servers=()

# Each client writes a sysfs of some sixty files here, and a disk would add more noise than the commands differ by.
scratch=$(mktemp -d -p /dev/shm)
trap 'kill -KILL "${servers[@]}" || true; rm -rf "$scratch"' EXIT
cd "$scratch"
export IBSIM_SOCKNAME=rdmashim-${scratch##*/} SIM_HOST=client

await() {
  local try
  for ((try = 0; try < 300; ++try)); do
    "$@" &>/dev/null && return
    sleep 0.1
  done
  echo "gave up waiting for: $*" >&2 && return 1
}

start_fabric() {
  ibsim -s -n "$topology" &>ibsim.log </dev/null &
  servers+=($!) && disown
  await grep -q "$IBSIM_SOCKNAME:out9" /proc/net/unix
  SIM_HOST=manager OSM_TMP_DIR=. OSM_CACHE_DIR=. LD_PRELOAD=$preload opensm --config /dev/null --log_file opensm.log \
    &>opensm.out &
  servers+=($!) && disown
  await env LD_PRELOAD="$preload" saquery ClassPortInfo
}

median_of() {
  awk -F , -v name="$1" '$1 == name { print $4 * 1000 }' times.csv | sort -g |
    awk '{ value[NR] = $1 } END { if (!NR) exit 1; print (value[int((NR + 1) / 2)] + value[int(NR / 2) + 1]) / 2 }'
}

# compare OURS THEIRS. They take turns, so that a change in the machine's load falls on both. `env` keeps the
# preload out of hyperfine, and costs both the same.
compare() {
  local round ours theirs
  : >times.csv
  for ((round = 0; round < rounds; ++round)); do
    hyperfine --shell=none --style=none --warmup 1 --runs "$runs_per_round" --export-csv round.csv \
      -n ours "env LD_PRELOAD=$preload $1" -n theirs "env LD_PRELOAD=$preload $2" 2>errors ||
      { cat errors >&2 && return 1; }
    cat round.csv >>times.csv
  done
  ours=$(median_of ours)
  theirs=$(median_of theirs)
  printf '%-40s %5.2f ms   %-28s %5.2f ms   %4.2fx as fast\n' "$1" "$ours" "$2" "$theirs" \
    "$(awk "BEGIN { print $theirs / $ours }")"
}

start_fabric
echo "median of $rounds medians of $runs_per_round runs (goal: one query no slower than smpquery)"
compare 'rdmashim mad --class smp --lid 1' 'smpquery nodeinfo 1'
compare 'rdmashim mad --class smp --route 0,1,3' 'smpquery -D nodeinfo 0,1,3'
echo "all six classes:"
compare 'rdmashim mad' 'smpquery -D nodeinfo 0'

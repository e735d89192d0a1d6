#!/bin/bash
# The time and memory of `rdmashim probe`, as a whole command in the 6.1 guest, beside the tools that people use
# for the same questions. Run it with `ci/bench probe`.
set -euo pipefail
shopt -s inherit_errexit

script=$(realpath "$0")
[[ -v RDMASHIM_CELL_KERNEL ]] || exec "${script%/*}/../../ci/matrix" --kernel 6.1 -- "$script"

PATH=$RDMASHIM_BUILD/bin:$PATH
rounds=5
runs_per_round=5
scratch=$(mktemp -d)

median() { sort -g | awk '{ value[NR] = $1 } END { print (value[int((NR + 1) / 2)] + value[int(NR / 2) + 1]) / 2 }'; }

# The two commands take turns, so that a change in the machine's load falls on both. Prints "COMMAND,SECONDS" for
# each round's median.
time_in_turns() {
  local round
  for ((round = 0; round < rounds; ++round)); do
    hyperfine --shell=none --style=none --warmup 1 --runs "$runs_per_round" --export-csv "$scratch/round.csv" "$@" \
      2>"$scratch/errors" || { cat "$scratch/errors" >&2 && return 1; }
    tail -n +2 "$scratch/round.csv" | cut -d , -f 1,4
  done
}

median_of() { awk -F , -v command="$1" '$1 == command { print $2 * 1000 }' | median; }

# compare OURS THEIRS GOAL
compare() {
  local times ours theirs
  times=$(time_in_turns "$1" "$2")
  ours=$(median_of "$1" <<<"$times")
  theirs=$(median_of "$2" <<<"$times")
  printf '%-30s %6.1f ms   %-15s %6.1f ms   %4.1fx as fast (goal: %sx)\n' "$1" "$ours" "$2" "$theirs" \
    "$(awk "BEGIN { print $theirs / $ours }")" "$3"
}

print_memory() { printf '%-62s %5.1f MiB\n' "$1" "$(awk "BEGIN { print $2 / 1048576 }")"; }

# The resident set counts shared libraries, but only of one process. The cgroup adds up the probe, its child and
# their kernel memory, but leaves out files that were already in the page cache.
peak_memory() {
  local group=/sys/fs/cgroup/probe
  /usr/bin/time --format %M --output "$scratch/kib" rdmashim probe >/dev/null
  echo +memory >/sys/fs/cgroup/cgroup.subtree_control
  mkdir "$group"
  (echo "$BASHPID" >"$group/cgroup.procs" && exec rdmashim probe >/dev/null)
  echo "peak memory of rdmashim probe (goal: under 16 MiB)"
  print_memory "  resident set of the larger of the probe and its child" $(($(<"$scratch/kib") * 1024))
  print_memory "  both together, with kernel memory, without cached files" "$(<"$group/memory.peak")"
}

echo "kernel $(uname -r), rdma-core $RDMASHIM_CELL_RDMA_CORE; median of $rounds medians of $runs_per_round runs"
# QEMU translates a program afresh each time it is loaded at a new address, a cost that no real machine has.
for randomise in 2 0; do
  echo "$randomise" >/proc/sys/kernel/randomize_va_space
  echo "randomize_va_space = $randomise"
  compare 'rdmashim probe' 'ucx_info -d' 3
  compare 'rdmashim probe --level kernel' 'ibv_devinfo -v' 2
done

peak_memory

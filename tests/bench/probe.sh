#!/bin/bash
# The time and memory of `rdmashim probe`, as a whole command in the 6.1 guest, beside the tools that people use
# for the same questions. Run it with `ci/bench probe`.
set -euo pipefail
shopt -s inherit_errexit

script=$(realpath "$0")
[[ -v RDMASHIM_CELL_KERNEL ]] || exec "${script%/*}/../../ci/matrix" --kernel 6.1 -- "$script"

source "${script%/*}/commands.bash"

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

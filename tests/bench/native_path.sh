#!/bin/bash
# Instructions and allocations per request, on a provider that does nothing. The counts are exact, so this is a
# test too: it fails when the shim adds to a classic call or to polling, when it adds more than a few instructions to
# a batch, or when the emulation allocates.
set -euo pipefail

program=$RDMASHIM_BUILD/bin/bench_idle_provider
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

valgrind --quiet --tool=callgrind --combine-dumps=yes --callgrind-out-file="$scratch/counts" "$program"
allocations=$("$program" allocations)
echo "allocations in 1536 emulated posts and polls: $allocations (goal: 0)"

# Each loop has two dumps, of 256 and of 512 requests. A C++ owner is an object in memory, so its pointer is loaded
# again after each call into the provider, where the other loops keep theirs in a register.
awk '
  /^desc: Trigger: Client Request/ { path = $5; way = $6; if (!(path in seen)) { seen[path]; order[++paths] = path } }
  /^totals:/ && path != "" { cost[path, way] = $2 - cost[path, way]; path = "" }
  END {
    printf "%-28s %7s %7s %7s\n", "instructions per request", "verbs", "C", "C++"
    for (i = 1; i <= paths; ++i) {
      raw = cost[order[i], "raw"] / 256; c = cost[order[i], "c"] / 256; cxx = cost[order[i], "cxx"] / 256
      checks = order[i] ~ /^wr_batch/ ? 16 : 0
      over = raw <= 0 || c > raw + checks || cxx > raw + checks + 1
      printf "  %-26s %7.2f %7.2f %7.2f%s\n", order[i], raw, c, cxx, over ? "   over" : ""
      failed += over
    }
    exit failed || !paths
  }' "$scratch/counts"
[[ $allocations == 0 ]]

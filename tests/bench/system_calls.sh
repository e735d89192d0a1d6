#!/bin/bash
# The system calls of each successful control call, through the verbs and through the shim, in the 6.1 guest or,
# with --here, on this host's device. It is a test too: it fails when the two differ.
set -euo pipefail
shopt -s inherit_errexit

script=$(realpath "$0")
[[ -v RDMASHIM_CELL_KERNEL || ${1-} == --here ]] || exec "${script%/*}/../../ci/matrix" --kernel 6.1 -- "$script"

# Prints "STEP SYSTEM_CALL" for each. When the heap grows is the allocator's business.
trace() {
  strace --trace='!brk' --output=/dev/stdout "$RDMASHIM_BUILD/bin/bench_on_device" control "$1" |
    awk -F '[("]' '/^write\(-1, / { step = $3 == "-" ? "" : $3; if (step) print step, "begins"; next } step { print step, $1 }'
}

summarise() { awk -v way="$1" '{ ++count[$2 == "begins"] } END { printf "%-6s %d control calls, %d system calls\n", way, count[1], count[0] }'; }

raw=$(trace raw)
shim=$(trace shim)
summarise verbs <<<"$raw"
summarise shim <<<"$shim"
[[ $raw == *"dealloc_pd begins"* ]]
diff <(echo "$raw") <(echo "$shim")

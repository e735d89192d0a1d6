#!/bin/bash
# The rate that rate_limit.pace achieves with RDMA writes in the 6.1 guest. It fails if one is more than 5% off
# its limit. Run it with `ci/bench pace`.
set -euo pipefail

checkout=$(realpath "$(dirname "$(realpath "$0")")/../..")
cmake --build "$RDMASHIM_BUILD" --target guest_tests >/dev/null

echo "kernel 6.1, rxe; two seconds each (goal: within 5% of the limit)"
"$checkout/ci/matrix" --kernel 6.1 -- "$RDMASHIM_BUILD/bin/guest_tests" --gtest_also_run_disabled_tests \
  --gtest_filter='ShimPacing.DISABLED_*' | grep '^limit'

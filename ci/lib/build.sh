# shellcheck shell=bash disable=SC2154 # common.sh provides $checkout.
# Builds with the tests, and runs those that need no guest.

# build_in FOLDER TARGET [CMAKE_OPTION...]
build_in() {
  local generator=(-G Ninja)
  # CMake refuses to change the generator of a folder, and ci/quickstart may have chosen another.
  [[ ! -e $1/CMakeCache.txt ]] || generator=()
  cmake -S "$checkout" -B "$1" "${generator[@]}" -DRDMASHIM_TESTS=ON -DRDMASHIM_WERROR=ON -DRDMASHIM_UNITY=ON "${@:3}" &&
    cmake --build "$1" --target "$2" --parallel "$(nproc)"
}

# run_host_tests FOLDER [CTEST_OPTION...]
# Many of the tests wait for a time-out, so more run at once than there are cores. Only failures are listed.
run_host_tests() {
  ctest --test-dir "$1" --output-on-failure --no-tests=error --parallel $(($(nproc) + 1)) "${@:2}" |
    grep -avE '^ +Start +[0-9]+: |\.\.\. +Passed '
}

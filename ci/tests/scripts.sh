# shellcheck shell=bash disable=SC2154 # ci/selftest provides the variables.
# The tests of ci/selftest that no script passes without having run.

test_host_a_script_works_through_a_symbolic_link() {
  local script
  for script in matrix test selftest bench compatibility coverage fuzz lint quickstart; do
    ln -s "$ci/$script" link
    run ./link --no-such option
    expect_outcome 2 'error: '
    rm link
  done
}

test_host_a_script_that_cannot_find_its_library_stops_there() {
  local script scripts
  scripts=$(grep -rlE '^source .*/common\.sh"$' "$ci")
  mkdir alone
  while IFS= read -r script; do
    # Only as far as that line, so that a script which fails this test does nothing.
    { sed -E '/^source .*\/common\.sh"$/q' "$script" && echo 'echo went on'; } >alone/script
    run bash alone/script
    [[ $status != 0 && ! -s stdout ]] || die "$script goes on without common.sh"
  done <<<"$scripts"
}

# Leaves a copy of ci/ in the sandbox, with no project around it.
copy_ci() { cp -r "$ci" ci; }

test_host_a_selftest_with_no_tests_fails() {
  copy_ci
  truncate --size 0 ci/tests/{host,scripts}.sh
  run ci/selftest --no-guests
  expect_outcome 1 'there is no function named test_host_'
}

test_host_lint_with_nothing_to_check_fails() {
  run "$ci/lint" "$checkout/README.md"
  expect_outcome 1 'no C, C++, Python or shell file'
  copy_ci
  RDMASHIM_BUILD=$sandbox/build run ci/lint
  expect_outcome 1 'no translation unit'
}

test_host_lint_checks_python() {
  echo 'def untyped(value): return value' >"$sandbox/bad.py"
  run "$ci/lint" "$sandbox/bad.py"
  expect_outcome 1 'no-untyped-def'
}

test_host_reasons_are_not_provoked_by_nothing() {
  run "$ci/tests/reasons"
  expect_outcome 2 usage
  run "$ci/tests/reasons" /dev/null
  expect_outcome 1 'no test provokes'
  run "$ci/tests/reasons" absent
  expect_outcome 2 absent
}

test_host_an_empty_report_makes_no_compatibility_page() {
  mkdir one two
  cp "$checkout/tests/report/reports/rxe-6.1.json" one/report.json
  touch two/report.json
  run "$ci/compatibility" .
  expect_outcome 1 'two/report.json is empty'
}

# program NAME SHELL_CODE
program() {
  mkdir -p bin
  printf '#!/bin/bash\n%s\n' "$2" >"bin/$1"
  chmod +x "bin/$1"
}

# Runs a benchmark as if in a guest, with the sandbox's programs in place of the real ones.
benchmark() {
  run env PATH="$sandbox/bin:$PATH" TMPDIR="$sandbox" RDMASHIM_BUILD="$sandbox" RDMASHIM_CELL_KERNEL=6.1 \
    timeout 20 "$checkout/tests/bench/$1.sh"
}

# shellcheck disable=SC2016 # The programs expand these.
test_host_a_benchmark_that_measures_nothing_fails() {
  local name
  for name in bench_{on_device,open_verbs,open_shim,idle_provider,scale} rdmashim; do program "$name" ''; done
  program valgrind 'for word; do [[ $word != --callgrind-out-file=* ]] || cp counts "${word#*=}"; done'
  printf 'desc: Trigger: Client Request: post %s\ntotals: 256\n' raw c cxx >counts
  benchmark emulation
  expect_outcome 1 'a time or a count is missing'
  benchmark open
  expect_outcome 1 'repeated: nothing was measured'
  benchmark scale
  expect_outcome 1 'nothing was measured'
  RDMASHIM_FLEET_SIZES=' ' benchmark fleet
  expect_outcome 2 'whole numbers above 0'

  benchmark native_path
  expect_equal "$status" 1
  program bench_idle_provider 'echo 0'
  benchmark native_path
  expect_equal "$status" 0

  program ib_write_bw ''
  benchmark preload
  expect_equal "$status" 1
  program grep ''
  benchmark preload
  expect_equal "$status" 1
}

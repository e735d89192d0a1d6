# shellcheck shell=bash disable=SC2154,SC2016 # ci/selftest provides the variables; the guest expands the quotes.
# The tests of ci/selftest that start QEMU.

# One boot checks the whole contract with the command, from a folder under /tmp that only its owner can enter.
test_guest_a_failing_command_keeps_its_arguments_streams_and_status() {
  local awkward=$' a "b" $HOME \'c\' \\\n*'
  mkdir -m 700 'a b, c:d'
  cd 'a b, c:d' || return
  cat >program <<'END'
#!/bin/sh
printf '[%s]' "$@" "$(id -u)" "$(pwd)" "$RDMASHIM_CELL_KERNEL $RDMASHIM_CELL_DEVICE"
printf '\r\n\0\377' >/dev/stdout
echo on stderr >/dev/stderr
mkdir "$RDMASHIM_JOB/folder" && echo kept >"$RDMASHIM_JOB/folder/file"
sleep 1000 &
exit 7
END
  chmod 755 program
  matrix --kernel 6.1 --user --keep kept -- ./program "$awkward" ''
  expect_outcome 7 'on stderr'
  printf '[%s][][65534][%s][6.1 rxe0]\r\n\0\377' "$awkward" "$PWD" | cmp - "$sandbox/stdout"
  expect_equal "$(<kept/6.1+44+rxe/job/folder/file)" kept
}

test_guest_a_kernel_warning_fails_a_command_that_succeeds() {
  matrix --kernel 6.1 -- sh -c 'echo "WARNING: planted by ci/selftest" >/dev/kmsg'
  expect_outcome 125 'failed: the kernel logged'
}

test_guest_the_deadline_ends_a_command_that_hangs() {
  matrix --kernel 6.1 --timeout 12 -- sleep 1000
  expect_outcome 124 'failed: the deadline passed'
}

test_guest_a_kernel_that_cannot_boot_fails() {
  local entry=$sandbox/${cache##*/}/kernel-6.1-rxe
  mkdir -p "$entry"
  touch "$entry"/{vmlinuz,modules.cpio,complete}
  echo 6.1.0 >"$entry/release"
  RDMASHIM_CACHE=$sandbox matrix --kernel 6.1 -- true
  expect_outcome 125 'failed: the guest did not boot'
}

qemu_runs_in_group() { pgrep --pgroup "$1" qemu-system >/dev/null; }

# A terminal sends Ctrl-C to the whole process group, which job control gives this run.
test_guest_an_interrupt_leaves_no_qemu_and_no_files() {
  local run
  mkdir temporary
  set -m
  TMPDIR=$PWD/temporary env --default-signal=INT "$ci/matrix" --kernel 6.1 -- sleep 1000 2>stderr &
  run=$!
  set +m
  until qemu_runs_in_group "$run"; do
    kill -0 "$run"
    sleep 0.1
  done
  kill -INT -- "-$run"
  wait "$run" && die 'an interrupted run succeeded'
  ! qemu_runs_in_group "$run" || die 'QEMU is still running'
  expect_equal "$(ls temporary)" ''
}

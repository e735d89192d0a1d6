# shellcheck shell=bash
# What every script on the host starts with: strict mode, the project's folders, and messages. A script
# runs `set -e` before it sources this, or a failure to find this file would go unnoticed.

set -euo pipefail
shopt -s inherit_errexit

ci=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
checkout=${ci%/*}
# shellcheck disable=SC2034 # For the scripts that source this file.
build=$(realpath -m "${RDMASHIM_BUILD:-$checkout/build}")

# Debian leaves these off an ordinary user's PATH, and modinfo lives there.
PATH=$PATH:/usr/sbin:/sbin

say() { printf '%s\n' "$*" >&2; }

die() {
  say "error: $*"
  exit 1
}

refuse_usage() {
  say "error: $*"
  exit 2
}

have() { command -v "$1" >/dev/null; }

# is_one_of WORD CHOICE...
is_one_of() {
  local choice
  for choice in "${@:2}"; do
    [[ $1 != "$choice" ]] || return 0
  done
  return 1
}

comma_list() {
  local list
  printf -v list '%s, ' "$@"
  echo "${list%, }"
}

# Runs a command, and shows its output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) && return
  say "$output"
  return 1
}

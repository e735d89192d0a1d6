# shellcheck shell=bash
# Completion for rdmashim. Commands and options come from the program's own help, so they cannot fall behind.

# The words that the program lists when it is given a wrong one.
_rdmashim_valid() { "$@" 2>&1 | sed -n 's/^ *use one of: //p' | tr -d ,; }

_rdmashim_words() {
  local program=$1 command=$2 previous=$3 current=$4
  case $command:$previous in
    :*) "$program" --help | sed -n 's/^  \([a-z]\+\)  .*/\1/p' ;;
    *:--device) ls "${SYSFS_PATH:-/sys}/class/infiniband" ;;
    *:--level | *:--format) _rdmashim_valid "$program" "$command" "$previous" '?' </dev/null ;;
    *:--allow | *:--forbid) _rdmashim_valid "$program" run "$previous" '?' true ;;
    explain:explain) echo attr-mask wc-status mad-status ;;
    *) [[ $current != -* ]] || "$program" "$command" --help | sed -n 's/^  \(--[a-z-]\+\).*/\1/p' ;;
  esac
}

_rdmashim() {
  local command=${COMP_WORDS[1]} word
  COMPREPLY=()
  ((COMP_CWORD > 1)) || command=
  # What follows -- is another program's.
  for word in "${COMP_WORDS[@]:0:COMP_CWORD}"; do [[ $word != -- ]] || return 0; done
  # Not compgen -W, which would expand a device's name.
  while read -r word; do
    [[ -z $word || $word != "$2"* ]] || COMPREPLY+=("$(printf %q "$word")")
  done < <(_rdmashim_words "${1/#\~/$HOME}" "$command" "$3" "$2" 2>/dev/null | tr ' ' '\n')
}

complete -o default -F _rdmashim rdmashim

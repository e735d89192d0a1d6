// Notices when the program installs a seccomp filter. Any system call that the program does not make itself
// could then kill it, including one that asks whether there is a filter.
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "shim/preload/interposer/interposer.hpp"

namespace rdmashim::preload {
namespace {

std::atomic<bool> uses_verbs;
std::atomic<bool> filtered;
std::atomic<bool> sandboxed;

// libseccomp looks for kernel features with calls that fail, so only a success counts.
long note_filter(long result) {
  if (result < 0) return result;
  filtered = true;
  if (uses_verbs) sandboxed = true;
  return result;
}

// Each takes an int, and so the upper half of its register is undefined.
bool is(Word argument, int value) { return static_cast<int>(argument) == value; }

}  // namespace

void note_first_verbs_call() { uses_verbs = true; }

bool has_installed_filter() { return filtered; }

[[gnu::visibility("default")]] int watch_prctl(Word option, Word a, Word b, Word c, Word d) asm("prctl");
int watch_prctl(Word option, Word a, Word b, Word c, Word d) {
  static std::atomic<void*> known;
  const auto next = reinterpret_cast<int (*)(Word, ...)>(next_definition(known, "prctl"));
  if (!is(option, PR_SET_SECCOMP)) return next(option, a, b, c, d);
  return static_cast<int>(note_filter(next(option, a, b, c, d)));
}

// The C library has no wrapper for seccomp().
[[gnu::visibility("default")]] long watch_syscall(Word number, Word a, Word b, Word c, Word d, Word e,
                                                  Word f) asm("syscall");
long watch_syscall(Word number, Word a, Word b, Word c, Word d, Word e, Word f) {
  static std::atomic<void*> known;
  const auto next = reinterpret_cast<long (*)(Word, ...)>(next_definition(known, "syscall"));
  const bool installs = is(number, SYS_seccomp)
                            ? is(a, SECCOMP_SET_MODE_STRICT) || is(a, SECCOMP_SET_MODE_FILTER)
                            : is(number, SYS_prctl) && is(a, PR_SET_SECCOMP);
  return installs ? note_filter(next(number, a, b, c, d, e, f)) : next(number, a, b, c, d, e, f);
}

}  // namespace rdmashim::preload

bool rdmashim_preload_is_sandboxed() { return rdmashim::preload::sandboxed; }

bool rdmashim_preload_has_filter() { return rdmashim::preload::has_installed_filter(); }

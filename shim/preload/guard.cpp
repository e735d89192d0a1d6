#include "shim/preload/guard.hpp"

#include <csignal>

#include "shim/entry.hpp"

namespace rdmashim::preload {
namespace {

thread_local constinit sigset_t programs_mask{};

// The kernel kills a process that has a fault's signal blocked.
void hold_signals() {
  on_refusal = nullptr;
  sigset_t held;
  sigfillset(&held);
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS}) sigdelset(&held, fault);
  pthread_sigmask(SIG_BLOCK, &held, &programs_mask);
}

}  // namespace

bool run_guarded(HoldSignals when, void (*work)(void*), void* argument) {
  bool finished = false;
  bool held = false;
  {
    const Inside inside;
    on_refusal = hold_signals;
    if (when == HoldSignals::throughout) hold_signals();
    with_stack([&] {
      try {
        work(argument);
        finished = true;
      } catch (...) {
        publish_exception();
      }
    });
    held = std::exchange(on_refusal, nullptr) == nullptr;
  }
  // Last, so that a handler runs on the program's own stack.
  if (held) pthread_sigmask(SIG_SETMASK, &programs_mask, nullptr);
  return finished;
}

}  // namespace rdmashim::preload

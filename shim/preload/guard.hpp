// Running the shim's code in a thread of a program that does not know of it.
#pragma once

#include "shim/inside.hpp"
#include "shim/preload/services.hpp"

namespace rdmashim::preload {

// If not, the call goes straight to libibverbs. Ask before using any thread-local variable. Keeps errno.
inline bool may_enter() {
  return !rdmashim_preload_is_sandboxed() && rdmashim_preload_thread_is_ready() && !Inside::now();
}

// An explanation allocates where the program alone would not, and a signal handler that calls exit() would
// find the heap locked or half changed. So signals wait until it is done, at the cost of two system calls.
enum class HoldSignals : bool { after_a_failure, throughout };

bool run_guarded(HoldSignals when, void (*work)(void*), void* argument);

// Runs `work` inside the shim, on a stack with room for it. False if it could not be run, or threw.
template <class Work>
bool guarded(HoldSignals when, Work work) {
  return run_guarded(
      when, [](void* given) { (*static_cast<Work*>(given))(); }, &work);
}

}  // namespace rdmashim::preload

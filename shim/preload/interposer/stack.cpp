// Room for librdmashim to work in a thread that it did not make. A thread can have a stack of 16 KiB, and
// explaining a failure or loading a library takes more than that.
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdlib>

#include "shim/preload/interposer/interposer.hpp"

namespace rdmashim::preload {
namespace {

constexpr std::size_t kRoom = 128 << 10;

struct Range {
  Word bottom;
  Word top;
};

struct Spare;

struct ThreadState {
  bool ready;
  Range stack;   // its bottom is 0 until it has been looked up
  Spare* spare;  // the last one that it switched to
};

// A preloaded library's thread-local variables come with the thread, and need no heap.
[[gnu::tls_model("initial-exec")]] thread_local constinit ThreadState thread{};

// For the main thread, pthread_getattr_np() would read all of /proc/self/maps.
[[gnu::constructor]] void note_main_stack() {
  thread.stack.top = reinterpret_cast<Word>(__builtin_frame_address(0));
}

// Empty when it is not known.
Range own_stack() {
  if (const Word top = thread.stack.top) {
    rlimit limit{};
    getrlimit(RLIMIT_STACK, &limit);
    // The arguments and the environment lie above `top`, and count against the limit too.
    return {top - std::min<Word>(limit.rlim_cur, 64 << 20) / 2, top};
  }
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
  void* bottom = nullptr;
  std::size_t size = 0;
  pthread_attr_getstack(&attributes, &bottom, &size);
  pthread_attr_destroy(&attributes);
  return {reinterpret_cast<Word>(bottom), reinterpret_cast<Word>(bottom) + size};
}

// One mapping. A context is several KiB on some machines, so the two are kept off the caller's stack.
struct Spare {
  char guard[64 << 10];  // whole pages of any size
  char stack[4 * kRoom];
  ucontext_t caller;
  ucontext_t callee;
  void (*work)(void*);
  void* argument;
};

std::atomic<Spare*> idle_spares[16];

Spare* take_spare() {
  for (std::atomic<Spare*>& place : idle_spares) {
    if (Spare* idle = place.exchange(nullptr)) return idle;
  }
  void* memory =
      mmap(nullptr, sizeof(Spare), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  mprotect(memory, sizeof Spare::guard, PROT_NONE);
  return static_cast<Spare*>(memory);
}

void give_back(Spare* spare) {
  for (std::atomic<Spare*>& place : idle_spares) {
    Spare* none = nullptr;
    if (place.compare_exchange_strong(none, spare)) return;
  }
  munmap(spare, sizeof *spare);
}

[[gnu::noinline]] void switch_to(Spare& spare) {
  getcontext(&spare.callee);
  spare.callee.uc_stack = {.ss_sp = spare.stack, .ss_size = sizeof spare.stack};
  spare.callee.uc_link = &spare.caller;
  const auto start = [] { thread.spare->work(thread.spare->argument); };
  makecontext(&spare.callee, start, 0);
  swapcontext(&spare.caller, &spare.callee);
}

bool run_on_spare(void (*work)(void*), void* argument) {
  Spare* spare = take_spare();
  if (spare == nullptr) return false;
  spare->work = work;
  spare->argument = argument;
  const ThreadState before = thread;
  const auto bottom = reinterpret_cast<Word>(spare->stack);
  thread.stack = {bottom, bottom + sizeof spare->stack};
  thread.spare = spare;
  switch_to(*spare);
  thread = before;
  give_back(spare);
  return true;
}

}  // namespace

// Several times what the loader asks for a thread's variables. Volatile, or both calls would be left out.
bool has_heap() {
  const int callers_errno = errno;
  void* volatile trial = std::malloc(32 << 10);
  const bool given = trial != nullptr;
  std::free(trial);
  errno = callers_errno;
  return given;
}

}  // namespace rdmashim::preload

using namespace rdmashim::preload;

bool rdmashim_preload_thread_is_ready() {
  if (!thread.ready) thread.ready = has_heap();
  return thread.ready;
}

// A coroutine or a signal handler may be on a stack of unknown size, and gets a spare too.
bool rdmashim_preload_with_stack(void (*work)(void*), void* argument) {
  if (thread.stack.bottom == 0) thread.stack = own_stack();
  const auto here = reinterpret_cast<Word>(__builtin_frame_address(0));
  if (here < thread.stack.bottom + kRoom || here > thread.stack.top) return run_on_spare(work, argument);
  work(argument);
  return true;
}

// The lock of an emulated queue. Like a provider's, it is held briefly and costs one atomic when it is free.
#pragma once

#include <sched.h>

#include <atomic>

namespace rdmashim {

class SpinLock {
 public:
  void lock() {
    if (held_.exchange(true, std::memory_order_acquire)) [[unlikely]]
      wait();
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  [[gnu::noinline, gnu::cold]] void wait() {
    while (held_.exchange(true, std::memory_order_acquire)) sched_yield();
  }

  std::atomic<bool> held_ = false;
};

}  // namespace rdmashim

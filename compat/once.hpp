// A process-wide value that is made at first use. A function-local static would do it under a lock, and a
// child that is forked at that moment would wait on the lock for ever.
#pragma once

#include <atomic>
#include <memory>

namespace rdmashim {

// Declare it `constinit`. The value is never destroyed, so it can be used during exit.
template <class T>
class Once {
 public:
  // Threads that race each call `make`, and all get the same value.
  template <class Make>
  const T& get(Make make) {
    const T* known = peek();
    if (known != nullptr) return *known;
    std::unique_ptr<const T> made(new T(make()));
    return value_.compare_exchange_strong(known, made.get()) ? *made.release() : *known;
  }

  // Null until it has been made.
  const T* peek() const { return value_.load(std::memory_order_acquire); }

 private:
  std::atomic<const T*> value_ = nullptr;
};

}  // namespace rdmashim

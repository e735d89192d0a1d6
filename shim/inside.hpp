// The state of a thread while it works in the shim.
#pragma once

#include <pthread.h>

#include <utility>

namespace rdmashim {

// The preload passes the thread's verbs straight on, and the thread cannot be cancelled: glibc would unwind
// with its own copy of libgcc, which aborts the process in a frame that belongs to this library's copy.
class Inside {
 public:
  Inside() : was_(std::exchange(inside_, true)) {
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_);
  }
  Inside(const Inside&) = delete;
  Inside& operator=(const Inside&) = delete;
  ~Inside() {
    inside_ = was_;
    pthread_setcancelstate(cancel_state_, nullptr);
  }

  static bool now() { return inside_; }

 private:
  static inline thread_local constinit bool inside_ = false;
  bool was_;
  int cancel_state_ = PTHREAD_CANCEL_ENABLE;
};

}  // namespace rdmashim

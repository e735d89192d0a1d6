// The state of a thread while it works in the shim.
#pragma once

#include <pthread.h>

#include <utility>

namespace rdmashim {

// A thread that is cancelled finishes the call first, so that no object is left half made.
class Uncancellable {
 public:
  Uncancellable() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &was_); }
  Uncancellable(const Uncancellable&) = delete;
  Uncancellable& operator=(const Uncancellable&) = delete;
  ~Uncancellable() { pthread_setcancelstate(was_, nullptr); }

 private:
  int was_ = PTHREAD_CANCEL_ENABLE;
};

// The preload passes the thread's verbs straight on.
class Inside : Uncancellable {
 public:
  Inside() : was_inside_(std::exchange(inside_, true)) {}
  ~Inside() { inside_ = was_inside_; }

  static bool now() { return inside_; }

 private:
  static inline thread_local constinit bool inside_ = false;
  bool was_inside_;
};

}  // namespace rdmashim

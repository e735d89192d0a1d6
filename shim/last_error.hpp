// An Error as the C ABI shows it.
#pragma once

#include <rdmashim/error.h>

#include <array>

#include "compat/error.hpp"
#include "shim/explain/attempt.hpp"

namespace rdmashim {

// It owns its strings and has no destructor, so that a thread can keep one with nothing to run at its exit.
class CError {
 public:
  void assign(const Error& error);
  const rdmashim_error* get() const { return &view_; }

 private:
  rdmashim_error view_{.size = sizeof view_,
                       .reason = "",
                       .call = "",
                       .device = "",
                       .field = "",
                       .message = "",
                       .remedy = "",
                       .text = ""};
  std::array<char, 4096> strings_{};
};

// Makes it this thread's last error, and returns its class.
rdmashim_status set_last_error(const Error& error);

NativeFailure last_native_failure();

// The post that this thread's last error is about, if that is a full queue. Any other error clears it.
FullQueueMemo<>& last_full_queue();

// For a call that an exception has ended. The second needs no heap.
rdmashim_status set_caught_error(const Error& error);
rdmashim_status set_out_of_memory();

// Whether this thread's last error is one of those two.
bool last_error_was_thrown();

// Copies as much as fits, and ends it with a NUL.
template <std::size_t kSize>
void copy_text(char (&target)[kSize], std::string_view words) {
  target[words.copy(target, kSize - 1)] = '\0';
}

}  // namespace rdmashim

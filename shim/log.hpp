// Where failures and fallbacks are told: the caller's callback, and what RDMASHIM_LOG names. By default,
// nowhere.
#pragma once

#include <rdmashim/device.h>

#include <string>

#include "compat/error.hpp"

namespace rdmashim {

// "rdmashim: WORDS" and a newline. A reader that has gone does not raise SIGPIPE.
void write_to_stderr(std::string_view words);

// What RDMASHIM_LOG names.
struct LogTargets {
  static Result<LogTargets> from_environment();

  // One JSON line, if there is a file. `count` is for the summary of a repeated failure.
  void to_file(const Error& error, std::string_view fallback, std::uint64_t count = 0) const;

  bool standard_error = false;
  std::string path;
};

class Log {
 public:
  static Result<Log> open(const rdmashim_options& options);

  // `fallback` is empty for a call that failed.
  void write(const Error& error, std::string_view fallback = "") const;

 private:
  rdmashim_log_fn callback_ = nullptr;
  void* context_ = nullptr;
  LogTargets targets_;
};

}  // namespace rdmashim

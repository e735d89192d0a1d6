// Where failures and fallbacks are told: the caller's callback, and what RDMASHIM_LOG names. By default,
// nowhere.
#pragma once

#include <rdmashim/device.h>

#include <string>

#include "compat/error.hpp"

namespace rdmashim {

class Log {
 public:
  static Result<Log> open(const rdmashim_options& options);

  // `fallback` is empty for a call that failed.
  void write(const Error& error, std::string_view fallback = "") const;

 private:
  rdmashim_log_fn callback_ = nullptr;
  void* context_ = nullptr;
  bool to_stderr_ = false;
  std::string path_;
};

}  // namespace rdmashim

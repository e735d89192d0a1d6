// Reads a user's file or standard input, with a size limit.
#pragma once

#include <string>

#include "compat/handles.hpp"

namespace rdmashim {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

class Input {
 public:
  // "-" is standard input.
  static Result<Input> open(const std::string& path);

  // The name to use in messages.
  const std::string& name() const { return name_; }

  // Appends the next block to `content`. False at the end.
  Result<bool> read_more(std::string& content);
  Result<std::string> read_all(std::size_t most);

 private:
  Input(Descriptor file, std::string name) : file_(std::move(file)), name_(std::move(name)) {}

  Descriptor file_;
  std::string name_;
};

Error unreadable(std::string_view name, const Refusal& refusal);
Error too_large(std::string_view place, std::size_t most);

}  // namespace rdmashim

// Checks whether LD_PRELOAD works on a program.
#pragma once

#include <optional>
#include <string>

namespace rdmashim::cli {

// Returns why it does not, such as "PATH is statically linked". `program` is looked up in PATH. For a script,
// its interpreter is checked.
std::optional<std::string> why_preload_fails(const std::string& program);

}  // namespace rdmashim::cli

// Whether LD_PRELOAD can reach a program.
#pragma once

#include <optional>
#include <string>

namespace rdmashim::cli {

// "PATH is statically linked", and the like. `program` is looked up in PATH, and a script stands for its
// interpreter.
std::optional<std::string> why_preload_fails(const std::string& program);

}  // namespace rdmashim::cli

// A subcommand, described as data. Only main.cpp includes the parser, which is slow to compile.
#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "compat/error.hpp"

namespace rdmashim::cli {

enum class Exit : int { yes = 0, no = 1, usage = 2, could_not_tell = 3 };

struct Option {
  std::string name;  // "--level"
  std::string_view value_name;
  std::string help;
  std::variant<bool*, std::string*, std::vector<std::string>*> target;
};

struct Command {
  std::string name;
  std::string help;
  std::vector<Option> options;
  // An error is wrong usage or unreadable input.
  std::function<Result<Exit>()> run;
};

Command probe_command();

// The position of `word` among `valid`, in any letter case.
Result<std::size_t> choose(std::string_view kind, std::string_view word,
                           const std::vector<std::string_view>& valid);

}  // namespace rdmashim::cli

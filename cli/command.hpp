// A subcommand, described as data, and the reading of its options.
#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "compat/error.hpp"

namespace rdmashim::cli {

enum class Exit : int { yes = 0, no = 1, usage = 2, could_not_tell = 3 };

struct Option {
  const char* name;  // without its dashes
  std::string_view value_name;
  std::string_view help;
  // A list may be repeated, and takes commas.
  std::variant<bool*, std::string*, std::vector<std::string>*> target;
};

struct Command {
  std::string_view name;
  std::string_view help;
  std::vector<Option> options;
  // An error is wrong usage or unreadable input.
  std::function<Result<Exit>()> run;
};

Command probe_command();

// Reads the options after the command's name, and then runs it or prints its help.
Result<Exit> execute(const Command& command, int argc, char** argv);

// The position of `word` among `valid`, in any letter case.
Result<std::size_t> choose(std::string_view kind, std::string_view word,
                           const std::vector<std::string_view>& valid);

}  // namespace rdmashim::cli

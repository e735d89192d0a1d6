// Declares subcommands, and parses their options.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "compat/error.hpp"

namespace rdmashim::cli {

enum class Exit : int { yes = 0, no = 1, usage = 2, could_not_tell = 3 };

// The target of an option that names a file.
struct FileName {
  std::string* path;
};

struct Option {
  const char* name;  // without its dashes
  std::string_view value_name;
  std::string_view help;
  // A list may be repeated, and takes commas.
  std::variant<bool*, FileName, std::string*, std::vector<std::string>*> target;
};

struct Command {
  std::vector<Option> options;
  // An error is wrong usage or unreadable input.
  std::function<Result<Exit>()> run;
  std::vector<std::string>* operands = nullptr;  // the positional arguments, if the command takes any
  std::string_view operand_names = {};
  bool operands_end_options = false;  // for a command line to run
};

// Registers a subcommand; each has one in its file. Only the command that is run is constructed.
struct Registration {
  Registration(std::string_view command_name, std::string_view command_help,
               Command (*make_command)()) noexcept;

  // In alphabetical order.
  static std::vector<const Registration*> all();

  std::string_view name;
  std::string_view help;
  Command (*make)();
  const Registration* next;
};

// Reads the options after the command's name, and then runs it or prints its help.
Result<Exit> execute(const Registration& entry, int argc, char** argv);

Result<std::chrono::milliseconds> parse_seconds(std::string_view option, const std::string& word);

// Returns the index of `word` in `valid`, ignoring case.
Result<std::size_t> choose(std::string_view kind, std::string_view word,
                           const std::vector<std::string_view>& valid);

}  // namespace rdmashim::cli

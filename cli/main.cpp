#include <cstdio>

#include "cli/command.hpp"
#include "cli/output.hpp"

namespace rdmashim::cli {
namespace {

Result<Exit> print(std::string_view words) {
  RDMASHIM_CHECK(Destination().write(words));
  return Exit::yes;
}

std::string overview() {
  std::string help =
      "Usage: rdmashim COMMAND [OPTION]...\n"
      "Finds what really works in this host's RDMA stack, and why the rest does not.\n\n";
  for (const Registration* command : Registration::all())
    help += text("  {:10}{}\n", command->name, command->help);
  return help +
         "\n`rdmashim COMMAND --help` lists a command's options. `rdmashim --version` prints the version.\n";
}

Result<Exit> run(int argc, char** argv) {
  const std::string_view word = argc > 1 ? argv[1] : "";
  if (word == "--help" || word == "-h" || word == "help") return print(overview());
  if (word == "--version") return print("rdmashim " RDMASHIM_VERSION "\n");

  std::vector<std::string_view> names;
  for (const Registration* command : Registration::all()) {
    if (command->name == word) return execute(*command, argc - 1, argv + 1);
    names.push_back(command->name);
  }
  names.insert(names.end(), {"--help", "--version"});
  Error wrong = unknown_name("command", word, names);
  if (argc < 2) wrong.message = "a command is needed";
  return fail(std::move(wrong));
}

}  // namespace
}  // namespace rdmashim::cli

int main(int argc, char** argv) {
  using namespace rdmashim;
  try {
    const Result<cli::Exit> outcome = cli::run(argc, argv);
    if (outcome) return static_cast<int>(*outcome);
    std::fprintf(stderr, "rdmashim: %s\n  %s\n", printable(outcome.error().message).c_str(),
                 printable(outcome.error().remedy).c_str());
    return static_cast<int>(cli::Exit::usage);
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "rdmashim: %s\n", failure.what());
    return static_cast<int>(cli::Exit::could_not_tell);
  }
}

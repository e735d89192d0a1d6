#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cstdio>

#include "cli/command.hpp"

namespace rdmashim::cli {
namespace {

void declare(CLI::App& app, const Option& option) {
  if (bool* const* flag = std::get_if<bool*>(&option.target)) {
    app.add_flag(option.name, **flag, option.help);
  } else if (std::string* const* word = std::get_if<std::string*>(&option.target)) {
    app.add_option(option.name, **word, option.help)->type_name(std::string(option.value_name));
  } else {
    app.add_option(option.name, *std::get<std::vector<std::string>*>(option.target), option.help)
        ->type_name(std::string(option.value_name))
        ->delimiter(',');
  }
}

int complain(std::string_view message, std::string_view remedy) {
  std::fputs(text("rdmashim: {}\n  {}\n", printable(message), printable(remedy)).c_str(), stderr);
  return static_cast<int>(Exit::usage);
}

std::string valid_words(const std::vector<Command>& commands, const CLI::App& app) {
  std::vector<std::string_view> words;
  for (const Command& command : commands) {
    words.push_back(command.name);
    if (!app.got_subcommand(command.name)) continue;
    words.clear();
    for (const Option& option : command.options) words.push_back(option.name);
    return text("the options of {} are: {}, --help", command.name, join(words));
  }
  return text("the commands are: {}; the options are: --help, --version", join(words));
}

int run(int argc, char** argv) {
  CLI::App app("Finds what really works in this host's RDMA stack, and why the rest does not.", "rdmashim");
  app.set_version_flag("--version", "rdmashim " RDMASHIM_VERSION);
  app.require_subcommand(0, 1);
  const std::vector<Command> commands{probe_command()};
  for (const Command& command : commands) {
    CLI::App* subcommand = app.add_subcommand(command.name, command.help);
    for (const Option& option : command.options) declare(*subcommand, option);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& wrong) {
    return complain(wrong.what(), valid_words(commands, app));
  }
  for (const Command& command : commands) {
    if (!app.got_subcommand(command.name)) continue;
    const Result<Exit> outcome = command.run();
    return outcome ? static_cast<int>(*outcome) : complain(outcome.error().message, outcome.error().remedy);
  }
  return complain("a command is needed", valid_words(commands, app));
}

}  // namespace
}  // namespace rdmashim::cli

int main(int argc, char** argv) {
  try {
    return rdmashim::cli::run(argc, argv);
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "rdmashim: %s\n", failure.what());
    return static_cast<int>(rdmashim::cli::Exit::could_not_tell);
  }
}

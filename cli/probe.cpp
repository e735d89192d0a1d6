// rdmashim probe
#include <charconv>
#include <memory>

#include "cli/command.hpp"
#include "cli/format_table.hpp"
#include "cli/output.hpp"
#include "probes/report_json.hpp"

namespace rdmashim::cli {
namespace {

struct Arguments {
  std::vector<std::string> devices;
  std::string level = "objects";
  std::string format = "table";
  std::string timeout = "5";
  Destination output;
  bool all = false;
};

Result<std::chrono::milliseconds> parse_timeout(const std::string& word) {
  char* end = nullptr;
  const double seconds = std::strtod(word.c_str(), &end);
  if (*end == '\0' && seconds >= 0.001 && seconds <= 3600) {
    return std::chrono::milliseconds(static_cast<std::int64_t>(seconds * 1000));
  }
  return fail(
      Error("bad_argument", text("--timeout is \"{}\"", word)).fix("give seconds, from 0.001 to 3600"));
}

Result<Exit> run(const Arguments& arguments) {
  RDMASHIM_TRY(level, choose("level", arguments.level, {std::begin(kLevelNames), std::end(kLevelNames)}));
  RDMASHIM_TRY(format, choose("format", arguments.format, {"table", "json"}));
  RDMASHIM_TRY(timeout, parse_timeout(arguments.timeout));
  RDMASHIM_TRY(report, probe_host({static_cast<Level>(level), arguments.devices, timeout}));

  const Destination& output = arguments.output;
  RDMASHIM_CHECK(
      output.write(format == 0 ? to_table(report, Page(output.width(), output.wants_colour()), arguments.all)
                               : to_json(report, output.is_terminal())));
  return Exit::yes;
}

}  // namespace

Command probe_command() {
  const auto arguments = std::make_shared<Arguments>();
  return {"probe",
          "Report what works on each device of this host",
          {{"device", "NAME", "Only this device; may be repeated", &arguments->devices},
           {"level", "LEVEL", "How deep: kernel, context, objects (default) or traffic", &arguments->level},
           {"format", "FORMAT", "table (default) or json", &arguments->format},
           {"output", "FILE", "Replace this file instead of printing", &arguments->output.path},
           {"all", "", "Give every feature a row of the table", &arguments->all},
           {"timeout", "SECONDS", "How long one step may take (default 5)", &arguments->timeout}},
          [arguments] { return run(*arguments); }};
}

}  // namespace rdmashim::cli

// rdmashim probe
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

Result<Exit> run(const Arguments& arguments) {
  RDMASHIM_TRY(level, choose("level", arguments.level, {std::begin(kLevelNames), std::end(kLevelNames)}));
  RDMASHIM_TRY(format, choose("format", arguments.format, {"table", "json"}));
  RDMASHIM_TRY(timeout, parse_seconds("--timeout", arguments.timeout));
  RDMASHIM_TRY(report, probe_host({static_cast<Level>(level), arguments.devices, timeout}));

  const Destination& output = arguments.output;
  RDMASHIM_CHECK(
      output.write(format == 0 ? to_table(report, Page(output.width(), output.wants_colour()), arguments.all)
                               : to_json(report, output.is_terminal())));
  return Exit::yes;
}

const Registration kProbe("probe", "Report what works on each device of this host", []() -> Command {
  const auto arguments = std::make_shared<Arguments>();
  return {{{"device", "NAME", "Only this device; may be repeated", &arguments->devices},
           {"level", "LEVEL", "How deep: kernel, context, objects (default) or traffic", &arguments->level},
           {"format", "FORMAT", "table (default) or json", &arguments->format},
           {"output", "FILE", "Replace this file instead of printing", &arguments->output.path},
           {"all", "", "Give every feature a row of the table", &arguments->all},
           {"timeout", "SECONDS", "How long one step may take (default 5)", &arguments->timeout}},
          [arguments] { return run(*arguments); }};
});

}  // namespace
}  // namespace rdmashim::cli

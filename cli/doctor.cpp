// rdmashim doctor
#include <algorithm>
#include <memory>

#include "cli/command.hpp"
#include "cli/format_table.hpp"
#include "cli/output.hpp"
#include "report/lookup.hpp"
#include "report/writer.hpp"

namespace rdmashim::cli {
namespace {

struct DoctorArguments {
  std::vector<std::string> devices;
  std::string format = "text";
  std::string timeout = "5";
};

Exit outcome(const Report& report) {
  Exit status = Exit::yes;
  for (const Finding& finding : all_findings(report)) {
    if (finding.severity != Severity::error) continue;
    if (!stopped_the_probe(finding)) return Exit::no;
    status = Exit::could_not_tell;
  }
  return status;
}

Result<Exit> run_doctor(const DoctorArguments& arguments) {
  RDMASHIM_TRY(format, choose("format", arguments.format, {"text", "json"}));
  RDMASHIM_TRY(timeout, parse_seconds("--timeout", arguments.timeout));
  // It creates no object, but for the loopback trials on a software device.
  RDMASHIM_TRY(report, probe_host({Level::context, arguments.devices, timeout, Questions::only_faults()}));

  const Destination output;
  const std::vector<Finding> findings = all_findings(report);
  std::string printed = format == 1 ? findings_to_json(report, output.is_terminal())
                                    : findings_to_text(findings, Page(output.width(), output.wants_colour()));
  if (printed.empty() && output.is_terminal()) printed = "No fault found.\n";
  RDMASHIM_CHECK(output.write(printed));
  return outcome(report);
}

const Registration kDoctor("doctor", "Say why RDMA does not work here, and how to fix it", []() -> Command {
  const auto arguments = std::make_shared<DoctorArguments>();
  return {{{"device", "NAME", "Only this device; may be repeated", &arguments->devices},
           {"format", "FORMAT", "text (default) or json", &arguments->format},
           {"timeout", "SECONDS", "How long one step may take (default 5)", &arguments->timeout}},
          [arguments] { return run_doctor(*arguments); }};
});

}  // namespace
}  // namespace rdmashim::cli
